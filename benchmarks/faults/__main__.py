"""Record real faults and healthy jobs, and hold each diagnosis against the fixed twin."""

import argparse
import re
from contextlib import nullcontext
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import stallmap
from benchmarks.faults import running
from benchmarks.faults.cases import CASES, HEALTHY, Case
from benchmarks.frameworks import frameworks_python
from benchmarks.harness import Scoreboard, workspace


class Score(NamedTuple):
    cause: bool
    function: bool | None
    error: float
    held: bool
    width: float


def score(case: Case, recording: Path, real: float, board: Scoreboard) -> Score:
    top = next(iter(stallmap.diagnose(recording)), None)
    if top is None or top.gain is None or top.gain_low is None or top.gain_high is None:
        board.note(case.job, f"no gain predicted; measured {real:.3f}")
        return Score(False, case.function and False, abs(real), False, 1)
    function = top.location and (top.location.function or "").rpartition(".")[2]
    board.note(
        case.job,
        f"{top.cause}{f' in {function}' if function else ''}, {top.gain:.3f} "
        f"({top.gain_low:.3f} to {top.gain_high:.3f}); measured {real:.3f}",
    )
    return Score(
        top.cause == case.cause and case.rank in (None, top.rank),
        case.function and function == case.function,
        abs(top.gain - real),
        bool(top.gain_low <= real <= top.gain_high),
        top.gain_high - top.gain_low,
    )


def judge_faults(board: Scoreboard, scores: list[Score]) -> None:
    named = [one.function for one in scores if one.function is not None]
    board.at_least(f"right cause, of {len(scores)}", mean(one.cause for one in scores), 0.9)
    if named:
        board.at_least(f"right function, of {len(named)}", mean(named), 1)
    board.at_most("median error of the gain", median(one.error for one in scores), 0.05)
    board.at_least("ranges that hold the gain", mean(one.held for one in scores), 0.8)
    board.at_most("median width of the range", median(one.width for one in scores), 0.15)


def judge_healthy(board: Scoreboard, recordings: list[Path]) -> None:
    accused = 0
    for recording in recordings:
        found = stallmap.diagnose(recording)
        accused += any(finding.kind in ("straggler", "pause") for finding in found)
        said = ", ".join(f"{finding.cause} {finding.gain or 0:.2f}" for finding in found)
        board.note(recording.name, said or "nothing stands out")
    board.at_most(f"stragglers or pauses in {len(recordings)} healthy runs", accused, 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for jobs, or `healthy`")
    parser.add_argument("--kept", action="store_true", help="use what earlier runs left")
    parser.add_argument("--python", type=Path, help="one that has Transformers and Lightning")
    options = parser.parse_args()
    lab, board, python = workspace("faults"), Scoreboard(), options.python or frameworks_python()
    scores, healthy = [], []
    for case in (case for case in CASES if re.search(options.only, case.job)):
        recording = lab / case.job
        if not (options.kept and recording.exists()):
            running.record(python, case.job, recording)
        real = running.kept_gain(python, case, anew=not options.kept)
        scores.append(score(case, recording, real, board))
    jobs = [job for job, times in HEALTHY.items() for _ in range(times)]
    for number, job in enumerate(jobs):
        loaded = number % 3 == 2
        recording = lab / f"healthy {number} {job}{' loaded' * loaded}"
        if re.search(options.only, recording.name.replace(job, "")):
            if not (options.kept and recording.exists()):
                with running.loaded_machine() if loaded else nullcontext():
                    running.record(python, job, recording)
            healthy.append(recording)
    if scores:
        judge_faults(board, scores)
    if healthy:
        judge_healthy(board, healthy)
    board.finish()


if __name__ == "__main__":
    main()
