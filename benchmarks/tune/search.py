"""The quick search against the exhaustive one, on the same items."""

import shutil
import time
from contextlib import ExitStack
from functools import partial
from typing import Any

import polars as pl

from benchmarks.harness import Scoreboard, workspace
from benchmarks.tune.data import Example
from benchmarks.tune.timing import count, race
from stallmap.tune.pipeline import tune_pipeline
from stallmap.tune.search.tables import KEY
from stallmap.tune.tuning import Tuning

LEADERS = 5
Key = tuple[Any, ...]


def run(example: Example, board: Scoreboard) -> None:
    quick, quick_s = _timed(example, exhaustive=False)
    grid, grid_s = _timed(example, exhaustive=True)
    board.note("quick", f"{quick.best['label']}; {_runs(quick)} in {quick_s:.1f} s")
    board.note("exhaustive", f"{grid.best['label']}; {_runs(grid)} in {grid_s:.1f} s")
    # The target is a fifth of the whole grid, which has two numbers of shards.
    board.at_most("quick time over that of half the grid", quick_s / grid_s, 0.4)

    measured = grid.predictions.drop_nulls("measured_sps")
    # The highest of 100 noisy figures is partly luck, so the leaders are run afresh.
    leaders = measured.sort("measured_sps", descending=True).head(LEADERS).select(KEY).rows()
    picked = _as_run(tuple(quick.best[name] for name in KEY))
    rates = _rematch(example, [picked, *map(_as_run, leaders)])
    for key, rate in rates.items():
        board.note(", ".join(map(str, key)), f"{rate:,.0f} samples/s")
    name = f"quick pick over the best of the grid's top {LEADERS}, on all the data"
    board.at_least(name, rates[picked] / max(rates.values()), 0.9)

    errors = measured.with_columns(pl.col("error").abs())
    for (cache,), own in errors.sort("cache").group_by("cache", maintain_order=True):
        figure = (
            f"median {own['error'].median():.0%}, 90th percentile {own['error'].quantile(0.9):.0%}"
        )
        board.note(f"prediction error, {len(own)} {cache} strategies", figure)
    times = pl.col("online_ns")
    noise = grid.profile.trials.group_by(KEY).agg(times.max() / times.min() - 1)["online_ns"]
    board.note("two runs of one strategy differ by", f"median {noise.median():.0%}")
    both = measured.join(quick.predictions.drop_nulls("measured_sps"), KEY, suffix="_earlier")
    apart = (both["measured_sps_earlier"] / both["measured_sps"] - 1).abs()
    board.note(f"the {len(both)} that both searches ran differ by", f"median {apart.median():.0%}")
    own = quick.predictions["error"].drop_nulls().abs()
    board.note(f"prediction error, the quick search's {len(own)}", f"median {own.median():.0%}")
    board.at_most("median prediction error", 100 * errors["error"].median(), 15, "%")


def _timed(example: Example, *, exhaustive: bool) -> tuple[Tuning, float]:
    pipeline, start = example.pipeline(), time.perf_counter()
    # The number of shards hardly matters, and would fill the top five with twins.
    options = {"samples": example.searched_items, "shards": 16, "scratch": workspace("tune")}
    options |= {"repeats": 2} if exhaustive else {}
    return tune_pipeline(pipeline, exhaustive=exhaustive, **options), time.perf_counter() - start


def _runs(tuning: Tuning) -> str:
    return f"{tuning.profile.trials.height} runs"


def _as_run(key: Key) -> Key:
    """Shards that are kept in memory are not compressed there, so those strategies are one."""
    split, compression, workers, shards, cache = key
    return split, "none" if cache == "application" else compression, workers, shards, cache


def _rematch(example: Example, keys: list[Key]) -> dict[Key, float]:
    pipeline, epochs = example.pipeline(), {}
    with ExitStack() as stack:
        for key in dict.fromkeys(keys):
            split, compression, workers, shards, cache = key
            folder = example.shards(f"{split}-{compression}-{shards}")
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            pipeline.build(folder, split=split, compression=compression, shards=shards or None)
            in_memory = cache == "application"
            loader = pipeline.loader(folder, workers=workers, assist=True, in_memory=in_memory)
            epochs[key] = partial(count, stack.enter_context(loader))
            epochs[key]()
        return race(epochs)
