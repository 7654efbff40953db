"""Measure what `record` costs real trainings, and how true its samples are."""

import argparse
import re
import statistics
from pathlib import Path

from benchmarks.frameworks import frameworks_python
from benchmarks.harness import Scoreboard
from benchmarks.record.overhead import STACKS, judge_outside, judge_stack
from benchmarks.record.sampling import judge_sampling


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.record", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="stacks, `outside` or `sampling`")
    parser.add_argument("--python", type=Path, help="one that has the frameworks and py-spy")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    python, board = options.python or frameworks_python(), Scoreboard()
    chosen = [name for name in STACKS if re.search(options.only, name)]
    slower = [judge_stack(board, python, name, options.rounds) for name in chosen]
    if slower:
        board.at_most("captured steps, in the median stack", statistics.median(slower), 10, "%")
    if re.search(options.only, "outside"):
        judge_outside(board, python, options.rounds)
    if re.search(options.only, "sampling"):
        judge_sampling(board, python)
    board.finish()


if __name__ == "__main__":
    main()
