"""Measure what `record` costs real trainings, and how true its samples are."""

import argparse
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Scoreboard, workspace
from benchmarks.record.overhead import STACKS, judge_outside, judge_stack
from benchmarks.record.sampling import judge_sampling

_INSTALLS = (
    ["torch==2.13.0", "setuptools", "wheel", "ninja"],
    ["transformers", "accelerate", "lightning", "py-spy"],
    ["--no-build-isolation", "deepspeed"],
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.record", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="stacks, `outside` or `sampling`")
    parser.add_argument("--python", type=Path, help="one that has the frameworks and py-spy")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    python, board = options.python or _own_environment(), Scoreboard()
    chosen = [name for name in STACKS if re.search(options.only, name)]
    slower = [judge_stack(board, python, name, options.rounds) for name in chosen]
    if slower:
        board.at_most("captured steps, in the median stack", statistics.median(slower), 10, "%")
    if re.search(options.only, "outside"):
        judge_outside(board, python, options.rounds)
    if re.search(options.only, "sampling"):
        judge_sampling(board, python)
    board.finish()


def _own_environment() -> Path:
    folder = workspace("record") / "venv"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for words in _INSTALLS:
            pip = [python, "-m", "pip", "install", "--quiet", *words]
            subprocess.run(pip, check=True, env=os.environ | {"DS_BUILD_OPS": "0"})
        (folder / "ready").touch()
    return python


if __name__ == "__main__":
    main()
