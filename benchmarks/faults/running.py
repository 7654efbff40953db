"""Record the lab's jobs, and time them without a profiler."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np

import stallmap
from benchmarks.faults.cases import Case
from benchmarks.harness import ROOT

WARMUP, CAPTURED, AFTER = 6, 20, 6
TIMED, ROUNDS = 50, 2
"""Steps in a timed run, which is a whole period of the rarest work, and runs of each side."""
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}


def _command(python: Path, steps: int, *jobs: str) -> list[str]:
    return [str(python), "-m", "benchmarks.faults.jobs", str(steps), *jobs]


def record(python: Path, job: str, folder: Path) -> None:
    os.environ.update(OFFLINE)
    with chdir(ROOT):
        done = stallmap.record_command(
            _command(python, WARMUP + CAPTURED + AFTER, job),
            folder,
            warmup=WARMUP,
            steps=CAPTURED,
            overwrite=True,
        )
    if done.exit_code or not done.traces:
        raise RuntimeError(f"recording {job} failed: {done}")


def true_gain(python: Path, case: Case) -> float:
    """The job and its twin take turns, so that a drift of the machine favours neither."""
    command = _command(python, WARMUP + TIMED, *[case.job, case.twin] * ROUNDS)
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | OFFLINE, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"timing {case.job} failed: {done.stderr[-2000:]}")
    runs = [json.loads(line[5:]) for line in done.stdout.splitlines() if line.startswith("STEPS")]
    steps = np.diff([ends[WARMUP - 1 : WARMUP + TIMED] for ends in runs])
    # Each step counts with its quicker run. That keeps periodic work, and drops disturbances.
    faulty, fixed = (steps[side::2].min(axis=0).sum() for side in (0, 1))
    return float(1 - fixed / faulty)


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
