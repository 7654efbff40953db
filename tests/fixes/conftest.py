import sys
import textwrap

import pytest

from stallmap.record.brief import Entry, Runner


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The user's folder, in which the script runs."""
    (folder := tmp_path / "home").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return folder


@pytest.fixture
def script(tmp_path, home):
    def write(body):
        (path := tmp_path / "train.py").write_text(textwrap.dedent(body))
        return [sys.executable, "-u", str(path)]

    return write


@pytest.fixture
def run_briefly(tmp_path, home):
    """Gives the run and what the command printed."""

    def run(command, writable=(), steps=8, limit_s=300, **order):
        log = tmp_path / "log.txt"
        runner = Runner(command, tmp_path, writable)
        (done,) = runner.run([Entry(log, limit_s, **order)], warmup=2, steps=steps)
        return done, log.read_text()

    return run
