"""python -m benchmarks.features"""

import json
import statistics
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd

import stallmap
from benchmarks import ranking
from benchmarks.features import generate
from benchmarks.harness import STALLMAP, Scoreboard, measure, workspace
from stallmap.topics.features.names import split_column

T = TypeVar("T")

LABELS = 10
MOST_GROWTH = 12
"""For ten times the profiles: linear, with a fifth for noise."""


def cpu_seconds(work: Callable[[], T], repeats: int = 5) -> tuple[float, T]:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return statistics.median(times), result


def fill_with_pandas(frame: pd.DataFrame) -> pd.DataFrame:
    """The same result by pandas' own whole-table operations, as a careful user would get it."""
    gappy = frame.columns[frame.isna().any() & frame.notna().any()]
    first = {f"indicator_{split_column(column)[1]}": column for column in gappy}
    flags = frame[list(first.values())].notna().set_axis(list(first), axis=1).astype(float)
    return pd.concat([frame.fillna(frame.mean()).dropna(axis=1), flags], axis=1)


def filling(board: Scoreboard) -> None:
    raw = generate.table_with_gaps(200, 6000)
    ours, result = cpu_seconds(lambda: stallmap.features(raw))
    board.at_most("validate and fill 200 x 6,000 cells", ours, 1, " CPU s")
    frame = pd.DataFrame(raw.values, columns=list(raw.columns))
    theirs, expected = cpu_seconds(lambda: fill_with_pandas(frame), repeats=3)
    board.note("pandas, filling only", f"{theirs:.3f} CPU s, {theirs / ours:.1f} times as long")
    same = expected.shape == result.table.values.shape and np.allclose(
        expected[list(result.table.columns)], result.table.values
    )
    board.check("cells equal to pandas'", str(same), "True", same)
    seconds, _ = cpu_seconds(lambda: result.align(raw.take([0])))
    board.note("align one profile to it", f"{seconds:.3f} CPU s")
    tall = generate.table_with_gaps(2000, 6000)
    seconds, _ = cpu_seconds(lambda: stallmap.features(tall), repeats=3)
    board.at_most(
        f"2,000 rows ({seconds:.3f} CPU s) over 200", seconds / ours, MOST_GROWTH, " times"
    )


def growth(board: Scoreboard) -> None:
    """The whole command, from files to a CSV. A small folder gives the cost of starting it."""
    cpu = {}
    for profiles in (20, 200, 2000):
        folder = workspace("features") / str(profiles)
        generate.write_folders(folder, generate.random_workloads(LABELS), profiles // LABELS)
        out = folder.with_suffix(".csv")
        command = [*STALLMAP, "features", folder, "-o", out, "--json", "--no-cache", "--jobs", "1"]
        run = measure(command, repeats=3)
        rows, columns = json.loads(run.stdout)["shape"]
        assert rows == profiles
        cpu[profiles] = run.cpu_s
        board.note(
            f"{rows:,} profiles, {columns} columns", f"{run.cpu_s:.2f} CPU s, {run.peak_mb:.0f} MB"
        )
    board.at_most("2,000 profiles over 200", cpu[2000] / cpu[200], MOST_GROWTH, " times")
    early, late = (cpu[200] - cpu[20]) / 180, (cpu[2000] - cpu[200]) / 1800
    board.note(
        "each further profile", f"{early * 1e3:.1f} ms up to 200, {late * 1e3:.1f} ms beyond"
    )


def main() -> None:
    board = Scoreboard()
    ranking.run(board)
    filling(board)
    growth(board)
    board.finish()


if __name__ == "__main__":
    main()
