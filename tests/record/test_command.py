"""The command behaves as it would without `record`. These scripts do not need torch."""

import os
import signal
import socket
import sys
from contextlib import suppress

import pytest

import stallmap

PATIENCE_S = 120
COUNT_SIGNALS = """
import signal, time
seen = []
signal.signal({number}, lambda *_: seen.append(1))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.3)
print(len(seen))
"""


def test_streams_arguments_and_exit_code_pass_through(script, start_record):
    path = script("import sys; print(input(), sys.argv[1:]); sys.stderr.write('own'); sys.exit(7)")
    process = start_record(sys.executable, path, "--steps", "a b", "--help")
    out, err = process.communicate("typed\n", PATIENCE_S)
    assert (process.returncode, out) == (7, "typed ['--steps', 'a b', '--help']\n")
    assert err.startswith("own")
    assert "no trace was recorded" in err


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)], ids=["group", "us"]
)
def test_a_signal_reaches_the_command_exactly_once(script, start_record, number, send):
    process = start_record("--", sys.executable, script(COUNT_SIGNALS.format(number=int(number))))
    assert process.stdout.readline() == "ready\n"
    send(process.pid, number)
    assert process.communicate(timeout=PATIENCE_S)[0] == "1\n"
    assert process.returncode == 0


def test_it_dies_of_the_signal_that_killed_the_command(start_record):
    process = start_record("--", "sh", "-c", "kill -KILL $$")
    process.communicate(timeout=PATIENCE_S)
    assert process.returncode == -signal.SIGKILL


def test_the_users_sitecustomize_and_search_path_are_kept(script, tmp_path, monkeypatch, capfd):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MARK = 'theirs'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    path = script("import sys, sitecustomize; print(sitecustomize.MARK, sys.path[1])")
    stallmap.record_command([sys.executable, path], tmp_path / "out")
    assert capfd.readouterr() == (f"theirs {tmp_path / 'site'}\n", "")


def test_a_missing_torch_is_named_with_its_install_command(script, tmp_path):
    path = script("import sys; sys.path[1:] = []; import torch")
    recorded = stallmap.record_command([sys.executable, path], tmp_path / "out")
    assert (recorded.exit_code, recorded.traces) == (1, ())
    assert f"{sys.executable} -m pip install torch" in recorded.warnings[0]


def test_the_context_manager_names_a_missing_torch(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(stallmap.MissingExtraError, match=r"pip install .*\[torch\]"):
        stallmap.recording(tmp_path).__enter__()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-o", "out", "--", "absent.py"], "try `python absent.py`"),
        (["-o", "file", "--", "true"], "it is a file"),
        (["-o", "file/below", "--", "true"], "cannot record into"),
        (["-o", "old", "--", "true"], "--overwrite"),
        (["-o", "out", "--steps", "0", "--", "true"], "--steps"),
        (["-o", "out"], "COMMAND"),
    ],
)
def test_bad_usage_is_refused(cli, tmp_path, words, cause):
    (tmp_path / "file").touch()
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "rank0.trace.json.gz").touch()
    outcome = cli("record", *words)
    assert outcome.code == 2
    assert cause in outcome.err


def test_overwriting_removes_only_the_earlier_recording(tmp_path):
    for name in ("rank3.trace.json.gz", "counters.other.jsonl", "notes.txt"):
        (tmp_path / name).touch()
    stallmap.record_command(["true"], tmp_path, overwrite=True)
    kept = {file.name for file in tmp_path.iterdir()}
    assert len(kept) == 2
    assert kept & {"notes.txt", "counters.other.jsonl"} == {"notes.txt"}


def test_a_command_in_one_string_is_refused(tmp_path):
    with pytest.raises(stallmap.UsageError, match="list of words"):
        stallmap.record_command("python train.py", tmp_path)


def test_a_command_that_runs_on_after_the_capture_is_announced_once(tmp_path, monkeypatch):
    monkeypatch.setattr("stallmap.record.launch._POLL_S", 0.01)
    monkeypatch.setattr("stallmap.api.record.all_saved", lambda _: True)
    flag, calls = tmp_path / "announced", []
    wait = ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.01; done; sleep 0.1', flag]
    stallmap.record_command(wait, tmp_path, on_saved=lambda: calls.append(flag.touch()))
    assert len(calls) == 1


@pytest.mark.parametrize("command", [["absent-program"], [sys.executable, "absent.py"]])
def test_overwriting_keeps_the_earlier_recording_if_the_command_never_trains(tmp_path, command):
    earlier = {"rank0.trace.json.gz": "trace", f"counters.{socket.gethostname()}.jsonl": "counters"}
    for name, text in earlier.items():
        (tmp_path / name).write_text(text)
    with suppress(stallmap.UsageError):
        assert stallmap.record_command(command, tmp_path, overwrite=True).traces == ()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == earlier


def test_a_torch_that_is_too_old_is_refused_untouched(script, tmp_path, capfd):
    (tmp_path / "torch.py").write_text("__version__ = '2.0.1+cu117'")
    path = script("import torch; print([name for name in vars(torch) if name[0] != '_'])")
    recorded = stallmap.record_command([sys.executable, path], tmp_path / "out")
    assert (recorded.exit_code, capfd.readouterr().out) == (0, "[]\n")
    assert "needs torch 2.1 or newer, and this is 2.0.1" in recorded.warnings[0]
