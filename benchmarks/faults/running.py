"""Record the lab's jobs, and time them without a profiler."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from statistics import fmean

import stallmap
from benchmarks.faults.cases import Case
from benchmarks.faults.turns import gain_in_turns
from benchmarks.harness import ROOT, workspace

WARMUP, CAPTURED, AFTER = 6, 20, 6
MEASUREMENTS = 2
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}


def command(python: Path, steps: int, job: str) -> list[str]:
    return [str(python), "-m", "benchmarks.faults.jobs", str(steps), job]


def record(python: Path, job: str, folder: Path) -> None:
    os.environ.update(OFFLINE)
    with chdir(ROOT):
        done = stallmap.record_command(
            command(python, WARMUP + CAPTURED + AFTER, job),
            folder,
            warmup=WARMUP,
            steps=CAPTURED,
            overwrite=True,
        )
    if done.exit_code or not done.traces:
        raise RuntimeError(f"recording {job} failed: {done}")


def kept_gain(python: Path, case: Case, anew: bool = False) -> float:
    """The true gain: the mean of several measurements, with those that earlier runs left."""
    file = workspace("faults") / f"{case.job}.gain"
    gains = [] if anew or not file.exists() else [*map(float, file.read_text().split())]
    slow, fixed = (command(python, 2 * case.timed, job) for job in (case.job, case.twin))
    while len(gains) < MEASUREMENTS:
        gains.append(gain_in_turns(slow, fixed, os.environ | OFFLINE, WARMUP, case.timed))
        file.write_text(" ".join(map(str, gains)))
    return fmean(gains)


@contextmanager
def loaded_machine() -> Iterator[None]:
    """Another program that computes in bursts."""
    bursts = (
        "import random, time\n"
        "while True:\n"
        "    sum(range(random.randrange(10**7))); time.sleep(random.random() / 5)"
    )
    with subprocess.Popen([sys.executable, "-c", bursts]) as other:
        try:
            yield
        finally:
            other.kill()
