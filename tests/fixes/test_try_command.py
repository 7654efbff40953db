"""`stallmap try` from end to end. No verdict here depends on the machine's speed."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch

import stallmap
from tests.replay.test_causes import gpu_job

TRAIN = """
    import os, torch

    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.1))
    optimizer = torch.optim.Adam(model.parameters(), 0.02, fused=True)
    assert open("last.pt").read() == "a week of training" and not os.path.exists("new")
    torch.autograd.set_detect_anomaly(True)
    for step in range(10**6):
        optimizer.zero_grad()
        model(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()
        if step == 3:
            os.makedirs("new/3")
            torch.save(step, "new/3/model.pt")
            torch.save(step, "last.pt")
            assert torch.load("last.pt") == torch.load("new/3/model.pt") == 3
"""
OWN = """
def faster_learning(optimizer):
    for group in optimizer.param_groups:
        group["lr"] *= 1.2

def broken(model):
    raise MemoryError("CUDA out of memory")

def bad(x):
    pass
"""


@pytest.fixture
def train(script, home):
    (home / "last.pt").write_text("a week of training")
    (home.parent / "own.py").write_text(OWN)
    return script(TRAIN)


def stallmap_try(*words):
    command = [sys.executable, "-m", "stallmap", "try", "--steps=12", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_fixes_are_judged_and_the_checkpoint_is_untouched(train, home, open_report):
    own = ["--fix=../own.py:broken", "--fix=../own.py:faster_learning", "--only=anomaly_mode"]
    process = stallmap_try("--json", "--budget=1", "-o", "../out", *own, *train)
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert "the command will run several times" in err.splitlines()[0]
    result = json.loads(out)
    ours, changed, broken = result["fixes"]
    assert (ours["cause"], ours["same_loss"]) == ("anomaly_mode", True)
    assert ours["gain_low"] < ours["gain_high"]
    assert "set_detect_anomaly(False)" in ours["code"]
    assert (changed["status"], changed["same_loss"]) == ("changes_loss", False)
    assert changed["code"].endswith("1.2\n\nfaster_learning(optimizer)")
    assert (broken["status"], broken["gain"]) == ("out_of_memory", None)
    assert result["together"] in (None, ours)
    assert result["step_ns"] > 0
    assert {path.name: path.read_text() for path in home.iterdir()} == {
        "last.pt": "a week of training"
    }
    assert sorted(os.listdir("../out")) == ["logs", "recording", "stallmap-report.html"]
    rows = open_report(home.parent / "out/stallmap-report.html").locator(
        "table", has_text="as it is"
    )
    assert "CHANGED" in rows.locator("tr", has_text="faster_learning").inner_text()


def test_ctrl_c_keeps_the_results_so_far(train, home):
    with stallmap_try("--only=anomaly_mode", *train) as process:
        next(line for line in process.stderr if "run 2, " in line)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert process.returncode == 130
    assert "results so far" in err
    row = next(line for line in out.splitlines() if line.startswith("anomaly detection off  "))
    assert ("%" in row, "same" in row) == (True, True)
    assert sorted(os.listdir()) == ["last.pt", "stallmap-report.html"]


def test_a_function_is_a_fix_and_a_script_may_end_by_itself(script):
    def frozen(model):
        model.weight.register_hook(torch.zeros_like)

    body = """
        import torch
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(16):
            optimizer.zero_grad()
            model(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()
    """
    result = stallmap.try_fixes(script(body), fixes=[frozen], only=[], budget=1)
    assert [(own.name, own.status) for own in result.fixes] == [("frozen", "changes_loss")]
    assert (result.together, result.verdict) == (None, "No fix gained beyond the noise.")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--fix=own.py", "true"], "name a fix as FILE.py:FUNCTION"),
        (["--fix=none.py:f", "true"], "none.py: No such file"),
        (["--fix=own.py:f", "true"], "own.py: it has no `def f`"),
        (["--fix=own.py:bad", "true"], "must take `model`, `optimizer` or nothing"),
        (["--only=wishes", "true"], "no fix is named wishes; there are workers,"),
        (["--budget=0", "true"], "a budget above 0"),
        (["no-such-program"], "cannot run no-such-program"),
        (["true"], "no Python process of the command was seen to import torch"),
        ([sys.executable, "-c", "1/0"], "failed without any fix: ZeroDivisionError"),
    ],
)
def test_bad_usage_is_named(words, said, cli, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    outcome = cli("try", *words)
    assert outcome.code == 2
    assert said in outcome.err


def test_a_function_that_needs_its_surroundings_is_refused():
    def fix():
        print(TRAIN)

    with pytest.raises(stallmap.UsageError, match="lacks `TRAIN`"):
        stallmap.try_fixes(["true"], fixes=[fix])


def test_a_report_points_to_try_only_where_it_can_test_the_advice(cli, fixtures):
    recordings = fixtures.parent / "replay" / "recordings"
    assert "`stallmap try -- COMMAND`" in cli("report", recordings / "plain+heap").out
    assert "stallmap try" not in cli("report", recordings / "plain+metrics").out


@pytest.mark.parametrize(("fault", "points"), [({"load": 30}, True), ({"host": 80}, False)])
def test_so_does_one_of_a_plain_trace(fault, points, cli, tmp_path):
    out = cli("report", gpu_job(**fault).save(tmp_path / "trace")).out
    assert ("stallmap try" in out) is points
