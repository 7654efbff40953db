"""Training logs: how surely a shift is found, and the time and memory that 1 GB takes.

`python -m benchmarks.logs NAME...` runs only `shifts`, or the logs of those names.
"""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import STALLMAP, Scoreboard, measure, workspace
from stallmap.topics.history.analysis.trend import trend
from tests.history.simulation import LINES, START, Log, Step, noise

TRIALS, STEPS = 300, 2000
NOISES = ((0.02, 0.0), (0.02, 0.8), (0.05, 0.0), (0.05, 0.5), (0.05, 0.8))
"""The deviation of a step's time, and its correlation with the previous step's."""
SIZE = 10**9
LOOP = """
import re, sys
pattern = re.compile(sys.argv[2])
with open(sys.argv[1], errors="replace") as lines:
    print(sum(1 for line in lines if pattern.search(line)))
"""


def with_timers(step: Step) -> str:
    """One step line among six others, as NeoX and DeepSpeed print them."""
    stamp = f"[{step.stamp}] [INFO] [logging.py:96:log_dist] [Rank 0]"
    return "\n".join(
        [
            f"{stamp} rank=0 time (ms) | optimizer_allgather: 1.20 | optimizer_step: 0.37",
            LINES["DeepSpeed"](step),
            f"{stamp} rank=0 time (ms) | batch_input: 1.26 | forward_microstep: 103.25",
            f"{stamp} rank=0 time (ms) | forward: 603.24 | backward: 1317.85 | step: 4.31",
            f"steps: {step.number} loss: 3.9605 iter time (s): {step.seconds:.3f}",
            LINES["Megatron"](step),
            "time (ms) | forward: 603.35 | backward: 1317.92 | optimizer: 4.65",
        ]
    )


KEYWORD = "loss"
MEGATRON = r"iteration +(\d+)/.*?elapsed time per iteration \(ms\): ([\d.]+)"
LOGS: dict[str, tuple[Callable[[Step], str], str]] = {
    "NeoX": (with_timers, MEGATRON),
    "Megatron": (LINES["Megatron"], MEGATRON),
    "torchtitan": (LINES["torchtitan"], r"\] (\S+ \S+) - .*?step: +(\d+)"),
    "nanoGPT": (LINES["nanoGPT"], r"iter (\d+): .*?time ([\d.]+)ms"),
}


def shifts(board: Scoreboard) -> None:
    random = np.random.default_rng(2000)
    for spread, correlation in NOISES:
        false = found = 0
        for _ in range(TRIALS):
            false += bool(trend(noise(random, STEPS, spread, correlation)).shifts)
            times = noise(random, STEPS, spread, correlation)
            times[random.integers(STEPS // 5, STEPS * 4 // 5) :] *= 1.05
            found += any(times[new].mean() > times[old].mean() for old, new in trend(times).shifts)
        name = f"noise of {spread:.0%}, correlation {correlation}"
        board.at_least(f"{name}, found", 100 * found / TRIALS, 95, "%")
        board.at_most(f"{name}, false alarms", 100 * false / TRIALS, 2, "%")


def lines(show: Callable[[Step], str], count: int) -> Iterator[str]:
    """Steps become a fifth slower at two thirds of the run, and pause every 5,000."""
    job, factors = Log(), noise(np.random.default_rng(0), 100_003, 0.02, 0.5).tolist()
    for number in range(1, count + 1):
        seconds = 2 * factors[number % len(factors)] * (1.2 if number > count * 2 // 3 else 1)
        seconds += 60 * (number % 5000 == 0)
        yield show(Step(number, seconds, 0, job.wait(seconds).now, count)) + "\n"


def long_log(board: Scoreboard, folder: Path, name: str) -> None:
    show, pattern = LOGS[name]
    count = SIZE // (len(show(Step(10**6, 2.0, 0, START, 10**6)).encode()) + 1)
    if not (log := folder / f"{name}.log").exists():
        with (partial := folder / "partial").open("w") as out:
            out.writelines(lines(show, count))
        partial.rename(log)
    page = folder / "report.html"
    loop = measure([sys.executable, "-c", LOOP, log, pattern], repeats=3)
    ours = measure([*STALLMAP, "report", "--no-cache", "--json", "-o", page, log], repeats=3)
    board.note(name, f"{count:,} steps in {ours.wall_s:.1f} s, and the loop {loop.wall_s:.1f} s")
    board.at_most(f"{name}, time over the loop's", ours.wall_s / loop.wall_s, 2, "×")
    bare = measure([sys.executable, "-c", LOOP, log, KEYWORD], repeats=3)
    board.note(
        f"{name}, over a loop that only looks for a word", f"{ours.wall_s / bare.wall_s:.1f}×"
    )
    board.at_most(f"{name}, memory", ours.peak_mb, 500, " MB")
    board.at_most(f"{name}, page", page.stat().st_size / 1e6, 6, " MB")
    (history,) = json.loads(ours.stdout)["histories"]
    said = [round(point["step"] / count, 3) for point in history["change_points"]]
    said += [beat["every"] for beat in history["periodic"]]
    board.check(f"{name}, shift and period", str(said), "[0.667, 5000]", said == [0.667, 5000])


def main() -> None:
    board = Scoreboard()
    for name in sys.argv[1:] or ["shifts", *LOGS]:
        shifts(board) if name == "shifts" else long_log(board, workspace("logs"), name)
    board.finish()


if __name__ == "__main__":
    main()
