"""The quick search against the exhaustive one, on the same items."""

import time
from contextlib import ExitStack
from typing import Any

import polars as pl

from benchmarks.harness import Scoreboard, workspace
from benchmarks.tune.data import Example
from benchmarks.tune.timing import race
from stallmap.tune.pipeline import tune_pipeline
from stallmap.tune.search.tables import KEY
from stallmap.tune.tuning import Tuning


def run(example: Example, board: Scoreboard) -> None:
    quick, quick_s = _timed(example, exhaustive=False)
    grid, grid_s = _timed(example, exhaustive=True)
    board.note("quick", f"{quick.best['label']}; {_runs(quick)} in {quick_s:.1f} s")
    board.note("exhaustive", f"{grid.best['label']}; {_runs(grid)} in {grid_s:.1f} s")
    board.at_most("quick time over exhaustive time", quick_s / grid_s, 0.2)

    measured = grid.predictions.drop_nulls("measured_sps")
    best = measured.sort("measured_sps").row(-1, named=True)
    picked = quick.best
    # On a busy machine, only one of the searches may have tried more workers than cores.
    for sps in measured.filter(pl.col(name) == picked[name] for name in KEY)["measured_sps"]:
        board.note("quick pick over the best, in the grid", f"{sps / best['measured_sps']:.3f}")
    # The highest of 200 noisy figures is partly luck, so the two are run again.
    rates = _rematch(example, {"picked": picked, "best": best})
    board.at_least("the same, run again on all the data", rates["picked"] / rates["best"], 0.9)

    errors = measured.group_by("cache").agg(pl.col("error").abs()).sort("cache")
    for cache, values in errors.iter_rows():
        error = pl.Series(values)
        figure = f"median {error.median():.0%}, 90th percentile {error.quantile(0.9):.0%}"
        board.note(f"prediction error, {len(error)} {cache} strategies", figure)


def _timed(example: Example, *, exhaustive: bool) -> tuple[Tuning, float]:
    pipeline, start = example.pipeline(), time.perf_counter()
    options = {"samples": example.searched_items, "repeats": 2, "scratch": workspace("tune")}
    return tune_pipeline(pipeline, exhaustive=exhaustive, **options), time.perf_counter() - start


def _runs(tuning: Tuning) -> str:
    return f"{tuning.profile.trials.height} runs"


def _rematch(example: Example, rows: dict[str, dict[str, Any]]) -> dict[str, float]:
    pipeline, epochs = example.pipeline(), {}
    with ExitStack() as stack:
        for label, row in rows.items():
            layout = {"compression": row["compression"], "shards": row["shards"] or None}
            shards = pipeline.build(example.shards(label), split=row["strategy"], **layout)
            in_memory = row["cache"] == "application"
            loader = pipeline.loader(shards, workers=row["threads"], in_memory=in_memory)
            epochs[label] = lambda loader=stack.enter_context(loader): sum(map(len, loader))  # noqa: B008
            epochs[label]()
        return race(epochs, rounds=5)
