"""Run `try` on real faults and healthy jobs, and hold its gains against longer measurements."""

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import chdir
from functools import cache
from pathlib import Path
from statistics import mean

import stallmap
from benchmarks.faults import running
from benchmarks.faults.cases import CASES
from benchmarks.faults.turns import gain_in_turns
from benchmarks.frameworks import frameworks_python
from benchmarks.harness import ROOT, Scoreboard
from stallmap.topics.fixes.api import Trials

CURABLE = {
    "plain+images": "num_workers",
    "plain+short-epochs": "persistent_workers",
    "plain+deep+unfused": "fused",
    "plain+deep+anomaly": "anomaly",
    "plain+heap": "gc.freeze",
    "plain+compile+varying": "dynamic",
    "text+trainer+by-token": "num_workers",
    "lit+images": "num_workers",
    "parallel+threads": "set_num_threads",
    "parallel+accumulate": "no_sync",
    "parallel+fsdp+accumulate": "set_requires_gradient_sync",
}
"""A word in the name of the fix that each twin has."""
HEALTHY = (
    *("plain", "plain+deep", "plain+images+workers", "plain+compile", "text", "text+by-length"),
    *("text+trainer", "lit", "parallel", "parallel+fsdp"),
)
STEPS, HEALTHY_BUDGET_S, MOST_ERROR = 600, 50, 0.05


def placebo() -> None:
    """So that every healthy job has a fix to be wrong about."""


def tried(command: Sequence[str], **options: object) -> Trials:
    os.environ.update(running.OFFLINE)
    with chdir(ROOT):
        return stallmap.try_fixes(command, **options)


def listed(result: Trials) -> str:
    return "; ".join(
        f"{own.name} {own.gain:.3f} ({own.gain_low:.3f} to {own.gain_high:.3f}, {own.runs} runs, "
        f"same loss: {own.same_loss})"
        if own.gain is not None
        else f"{own.name} {own.status}: {own.note}"
        for own in result.fixes
    )


def judge_faults(board: Scoreboard, python: Path, jobs: list[str]) -> None:
    """Where the twin itself gains nothing, no gain is the right answer."""
    right, near = [], []
    for case in (case for case in CASES if case.job in jobs):
        real = running.kept_gain(python, case)
        result = tried(running.command(python, STEPS, case.job))
        board.note(case.job, f"the twin gains {real:.3f}; {listed(result)}")
        best = result.fixes[0] if result.fixes else None
        right.append(bool(best and CURABLE[case.job] in best.name and best.same_loss is not False))
        near.append(bool(best and abs((best.gain or 0) - real) <= MOST_ERROR))
    board.at_least(f"the best fix is the twin's, of {len(right)}", mean(right), 1)
    board.at_least(f"its gain is within {MOST_ERROR} of the twin's", mean(near), 0.9)


def judge_healthy(board: Scoreboard, python: Path, jobs: list[str]) -> None:
    @cache
    def confirmed(job: str) -> set[str]:
        result = tried(running.command(python, STEPS, job))
        board.note(f"{job}, longer", listed(result))
        return {own.name for own in result.fixes if own.status == "faster"}

    false = 0
    for job in jobs:
        result = tried(
            running.command(python, STEPS, job), fixes=[placebo], budget=HEALTHY_BUDGET_S
        )
        board.note(f"healthy {job}", listed(result))
        called = [own.name for own in result.fixes if own.status == "faster"]
        false += sum(name == "placebo" or name not in confirmed(job) for name in called)
    board.at_most(f"gains that do not hold, in {len(jobs)} healthy jobs", false, 1)


def judge_pasting(board: Scoreboard) -> None:
    source = Path(__file__).with_name("script.py").read_text()
    began = time.monotonic()
    result = tried([sys.executable, "-m", "benchmarks.fixes.script"])
    board.at_most(
        f"seconds, with steps of {result.step_ns / 1e6:.0f} ms", time.monotonic() - began, 180
    )
    board.note("the script", listed(result))
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "before.py"), Path(folder, "after.py")
        before.write_text(source)
        after.write_text(pasted(result.together.code, source))
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        commands = ([sys.executable, str(path)] for path in (before, after))
        real = gain_in_turns(*commands, environment, running.WARMUP, 100)
    figure = f"{result.together.name} {result.together.gain:.3f}, pasted {real:.3f}"
    near = abs(result.together.gain - real) <= MOST_ERROR
    board.check("the printed code", figure, f"within {MOST_ERROR}", near)


def pasted(code: str, source: str) -> str:
    """Each line is a call, in which `...` stands for the arguments that the script has."""
    for line in code.splitlines():
        call = re.search(rf"= ({re.escape(line.partition('...')[0])}(.*)\))", source)
        source = source.replace(call[1], line.replace("...", call[2]))
    return source


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fixes", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="jobs, `healthy JOB` or `pasting`")
    parser.add_argument("--python", type=Path, help="one that has Transformers and Lightning")
    options = parser.parse_args()
    python, board = options.python or frameworks_python(), Scoreboard()
    if faulty := [job for job in CURABLE if re.match(options.only, job)]:
        judge_faults(board, python, faulty)
    if healthy := [job for job in HEALTHY if re.match(options.only, f"healthy {job}")]:
        judge_healthy(board, python, healthy)
    if re.match(options.only, "pasting"):
        judge_pasting(board)
    board.finish()


if __name__ == "__main__":
    main()
