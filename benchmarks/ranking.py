"""How long it takes to read and rank a PRESTO run table. The `features` benchmark runs this."""

import itertools
import statistics
import time
from pathlib import Path

import numpy as np

import stallmap
from benchmarks.harness import Scoreboard, workspace
from stallmap.topics.strategies.layout import RUN_COLUMNS

PRESTO_CPU_S = 121
"""For 1,050 rows. Its analysis runs only on pandas 1.1, so it cannot be timed in the same run."""


def write_grid(path: Path, strategies: int) -> None:
    """21 rows for each strategy, every one a combination of its own: the most work a row."""
    random = np.random.default_rng(strategies)
    lines = [",".join(RUN_COLUMNS)]
    grid = itertools.product(range(strategies), (1, 4, 8), (500 * 2**n for n in range(7)))
    for row, (split, threads, samples) in enumerate(grid):
        name = f"{split}-step" if split else "0-fully-online"
        offline, size, online = samples * random.uniform(0.001, 0.01, 3) * (split > 0, split > 0, 1)
        lines.append(
            f"{offline},{threads},{threads},{size},{samples},{online},{samples / online},0,1,"
            f"{row:06x},{name},2024-01-01-00:00:00"
        )
    path.write_text("\n".join(lines) + "\n")


def cpu_seconds(rows: int) -> float:
    """The median of five, from the file to the ranked table and its finding, on all threads."""
    path = workspace("ranking") / f"{rows}.csv"
    write_grid(path, rows // 21)
    spent = []
    for _ in range(5):
        start = time.process_time()
        profile = stallmap.load(path, cache=False, jobs=1)
        ranked = stallmap.strategies(profile, weights=(1, 1, 1), dataset_gb=150, sample_kb=110)
        spent.append(time.process_time() - start)
        assert ranked.table.height == rows
    return statistics.median(spent)


def run(board: Scoreboard) -> None:
    seconds = cpu_seconds(1050)
    board.at_most("reading and ranking 1,050 rows", seconds, 1, " CPU s")
    board.note("against PRESTO's recorded 121 CPU s", f"{PRESTO_CPU_S / seconds:,.0f} times faster")
    board.note("reading and ranking 10,500 rows", f"{cpu_seconds(10_500):.3f} CPU s")


if __name__ == "__main__":
    scoreboard = Scoreboard()
    run(scoreboard)
    scoreboard.finish()
