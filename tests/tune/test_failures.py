"""A failure is an error that says where, never a hang, and it leaves nothing behind."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import psutil
import pytest

from stallmap import Pipeline, StallmapError, StepError, UsageError
from tests.tune import steps
from tests.tune.values import ids


def failing(how):
    source = Pipeline(range(20)).step(steps.expand, deterministic=True)
    return source.step(partial(steps.misbehave, how=how), "check")


def workers_of(process):
    found = []
    for child in process.children():
        with contextlib.suppress(psutil.Error):
            found += [child] * ("stallmap.tune.loading.worker" in " ".join(child.cmdline()))
    return found


def shared_memory():
    gc.collect()
    links = []
    for link in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):
            links.append(os.readlink(link))
    return sum("memfd:stallmap" in link for link in links)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("raise", r"ValueError: bad pixel \(steps.py, line \d+\)"),
        ("kill", "its worker died of signal 9"),
        ("exit", "its worker exited with code 3"),
        ("hang", "its worker made no progress for 2 s"),
    ],
)
def test_the_error_names_step_and_sample_and_nothing_leaks(how, cause):
    memory, workers = shared_memory(), workers_of(psutil.Process())
    loader = failing(how).loader(workers=2, batch_size=3, timeout=2)
    with pytest.raises(StepError, match=f"step 'check' failed on sample 7: {cause}") as caught:
        list(loader)
    assert (caught.value.step, caught.value.sample) == ("check", 7)
    assert workers_of(psutil.Process()) == workers
    del caught, loader
    assert shared_memory() == memory


@pytest.mark.parametrize("workers", [0, 1])
def test_every_batch_before_the_failure_arrives(workers, monkeypatch):
    monkeypatch.setattr("stallmap.tune.loading.pace.TASK_NS", 1e12)
    arrived = []
    with pytest.raises(StepError, match="on sample 7"):
        arrived.extend(failing("raise").loader(workers=workers, batch_size=1, shuffle=False))
    assert ids(arrived) == list(range(7))


def test_the_error_names_the_file_and_carries_the_traceback(tmp_path):
    (tmp_path / "a.txt").write_text("1")
    (tmp_path / "b.TXT").write_text("one")
    pipeline = Pipeline.from_files(tmp_path, "*.txt").step(Path.read_text).step(int)
    with pytest.raises(StepError, match=r"step 'int' failed on sample 1 \(.*b.TXT\)") as caught:
        list(pipeline.loader(workers=1))
    assert "Traceback" in str(caught.value.__cause__)


def test_a_loader_works_again_after_its_worker_was_killed(pipeline):
    with pipeline.loader(workers=1) as loader:
        others = workers_of(psutil.Process())
        list(loader)
        [worker] = set(workers_of(psutil.Process())) - set(others)
        worker.kill()
        with pytest.raises(StallmapError, match=r"died of signal 9 .* in no step"):
            list(loader)
        assert sorted(ids(loader)) == list(range(40))


def test_workers_stop_when_the_loader_is_dropped(pipeline):
    others = workers_of(psutil.Process())
    next(iter(pipeline.loader(workers=1)))
    gc.collect()
    assert workers_of(psutil.Process()) == others


def test_a_stuck_worker_does_not_outlive_a_killed_trainer():
    program = (
        "import os, time, stallmap\n"
        "def stuck(_): print(os.getpid(), flush=True); time.sleep(600)\n"
        "list(stallmap.Pipeline([0]).step(stuck).loader(workers=1))"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as trainer:
        assert int(trainer.stdout.readline()) != trainer.pid
        trainer.kill()
        # The worker holds the other end of this pipe for as long as it lives.
        assert trainer.communicate(timeout=30)[0] == b""
    assert trainer.returncode == -signal.SIGKILL


@pytest.mark.parametrize("workers", [0, 1])
def test_skipped_samples_are_counted(workers):
    with failing("raise").loader(workers=workers, skip_errors=True) as loader:
        with pytest.warns(UserWarning, match="skipped 1 sample; the first: step 'check'"):
            assert sorted(ids(loader)) == [n for n in range(20) if n != 7]
        assert loader.skipped == 1
        assert [error.sample for error in loader.errors] == [7]


def test_a_step_that_cannot_be_sent_is_explained():
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to a worker process"):
        list(Pipeline([1]).step(lambda n: lock.locked()).loader(workers=1))


def test_a_sample_that_cannot_come_back_is_explained():
    with pytest.raises(StepError, match=r"step 'lock' .* cannot leave a worker"):
        list(Pipeline([1]).step(lambda n: threading.Lock(), "lock").loader(workers=1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pipeline([]), "the source is empty"),
        (lambda: Pipeline("photos"), "use Pipeline.from_files"),
        (lambda: Pipeline(iter([1])), "must be a sequence"),
        (lambda: Pipeline.from_files("no-such-folder"), "no such folder"),
        (lambda: Pipeline.from_files(Path(__file__).parent, "*.flac"), "no file in it matches"),
        (lambda: Pipeline([1]).step(3), "must be a function"),
        (lambda: Pipeline([1]).step(int, "a").step(str, "a"), "two steps are named 'a'"),
        (lambda: Pipeline([1]).step(steps.jitter, deterministic=True), "takes `rng`"),
    ],
)
def test_a_wrong_pipeline_is_refused(make, message):
    with pytest.raises(StallmapError, match=message):
        make()


def test_a_worker_that_falls_behind_gets_no_task_while_another_has_less_to_do():
    with Pipeline(range(64)).loader(workers=2, batch_size=1) as loader:
        list(loader)
        pool, feed, _ = loader._running
        slow, quick = pool.first(2)
        os.kill(slow.process.pid, signal.SIGSTOP)
        slow.send("leave")
        assert [feed._least_busy()[0] for _ in range(3)] == [quick] * 3
