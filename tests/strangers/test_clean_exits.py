import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from benchmarks.traces.generate import write_rank


@pytest.fixture
def start(tmp_path):
    """Start a command in an empty folder, with a temporary folder of its own."""
    for name in ("work", "tmp"):
        (tmp_path / name).mkdir()

    def run(*words, stdout=subprocess.DEVNULL, **options):
        return psutil.Popen(
            [sys.executable, "-m", "stallmap", *map(str, words)],
            cwd=tmp_path / "work",
            env=os.environ | {"TMPDIR": str(tmp_path / "tmp"), "PYTHONDONTWRITEBYTECODE": "1"},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    yield run
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.fixture(scope="module")
def big_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("big")
    for rank in range(12):
        write_rank(folder / f"{rank}.json", rank, 12, 8_000_000)
    return folder


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_leaves_no_file_and_no_process(start, big_job, tmp_path, number):
    run = start("report", big_job, "--jobs", 2, "--no-cache", start_new_session=True)
    while not list((tmp_path / "tmp").rglob("spans-*")):
        assert run.poll() is None
        time.sleep(0.005)
    workers = run.children(recursive=True)
    # A terminal signals the whole group, and a scheduler only the command.
    (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)
    assert (run.communicate()[1].strip(), run.returncode) == ("", 128 + number)
    assert len(workers) >= 2
    alive = psutil.wait_procs(workers, timeout=5)[1]
    assert [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE] == []
    assert list((tmp_path / "work").iterdir()) == []


@pytest.mark.parametrize(
    "words",
    [("report", "-o", "out"), ("export", "--to", "csv", "-o", "new"), ("export", "-o", "new")],
)
def test_a_write_that_runs_out_of_room_leaves_what_was_there(start, fixtures, tmp_path, words):
    (tmp_path / "work" / "out").write_text("the last report")
    run = start(
        *words,
        fixtures / "aicb" / "pipeline_workload.csv",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    error = run.communicate()[1].splitlines()[-1]
    assert run.returncode == 2
    assert error.startswith("error: cannot write")
    assert f"{words[-1]}: " in error
    assert "File too large" in error
    assert [path.read_text() for path in (tmp_path / "work").iterdir()] == ["the last report"]


def test_a_full_disk_under_standard_output(start, fixtures):
    with open("/dev/full", "w") as full:
        run = start("report", fixtures / "aicb", "--json", stdout=full)
        assert run.communicate()[1] == "error: cannot write: No space left on device\n"
    assert run.returncode == 2


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_a_closed_pipe_is_silent_and_the_report_is_whole(start, fixtures, tmp_path, options):
    run = start("report", fixtures / "aicb", "-o", "r.html", *options, stdout=subprocess.PIPE)
    run.stdout.close()
    assert (run.stderr.read(), run.wait()) == ("", 141)
    assert (tmp_path / "work" / "r.html").read_text().endswith("</html>")


def test_a_folder_that_cannot_be_written_still_shows_the_findings(cli, fixtures):
    # Permissions do not bind root, but nobody can make a file in /proc.
    outcome = cli("report", fixtures / "aicb", "-o", "/proc/report.html")
    assert outcome.code == 2
    assert "Communication takes" in outcome.out
    assert "error: cannot write /proc/report.html" in outcome.err


def test_a_named_pipe_is_written_to_and_not_replaced(cli, fixtures, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with (tmp_path / "copy").open("wb") as copy:
        reader = subprocess.Popen(["cat", pipe], stdout=copy)
    try:
        assert cli("report", fixtures / "aicb", "-o", pipe).code == 0
        assert reader.wait(30) == 0
    finally:
        reader.kill()
    assert pipe.is_fifo()
    assert (tmp_path / "copy").read_text().endswith("</html>")


def test_a_later_run_sweeps_what_a_kill_left_and_spares_what_is_in_use(
    start, big_job, fixtures, tmp_path
):
    killed = start("export", big_job, "-o", "out", "--jobs", 1, "--no-cache")
    while not list((tmp_path / "work").glob(".*/lock")):
        assert killed.poll() is None
        time.sleep(0.005)
    killed.suspend()
    other = ("report", fixtures / "aicb" / "timed_log.csv")
    assert start(*other).wait() == 0
    assert all(list((tmp_path / name).glob(".*/lock")) for name in ("work", "tmp"))
    killed.kill()
    killed.wait()
    assert start(*other).wait() == 0
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["stallmap-report.html"]


def test_unbuffered_json_that_does_not_fit_is_an_error(start, fixtures, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    with (tmp_path / "out").open("w") as out:
        run = start(
            *("sql", fixtures / "aicb" / "timed_log.csv", "-q", "select * from spans", "--json"),
            stdout=out,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
        )
    assert "File too large" in run.communicate()[1]
    assert run.returncode == 2


def test_a_closed_standard_output_is_not_the_gates_exit_code(start, fixtures):
    log = fixtures / "aicb" / "timed_log.csv"
    run = start("compare", log, log, "--json", preexec_fn=lambda: os.close(1))
    assert (run.communicate()[1].strip(), run.returncode) == ("error: standard output is closed", 2)
