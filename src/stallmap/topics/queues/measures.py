"""Batches, as `compare` times them."""

import numpy as np
import polars as pl

from stallmap.model.measure import InputKind, Measure, Series, as_parts
from stallmap.model.profile import Profile

_WAITS = ("batch_fetch", "device_wait")


def batch_series(name: str, run: Profile) -> list[Series]:
    """The time from one batch to the next, on the slowest rank, split at the wait for it."""
    waits = run.counters.filter(pl.col("name").is_in(_WAITS)).drop_nulls("time_ns")
    if waits.is_empty():
        return []
    # With a device queue, the host's wait overlaps training, and only the device's is a loss.
    waits = waits.filter(pl.col("name") == max(set(waits["name"]), key=_WAITS.index))
    batches = (
        waits.with_columns(
            batch_ns=pl.col("time_ns").diff().over("rank", "source"),
            number=pl.int_range(pl.len()).over("rank", "source"),
        )
        .filter(pl.col("batch_ns") >= 0)
        .group_by("number")
        .agg(pl.col("batch_ns").max(), wait=pl.col("value").sort_by("batch_ns").last())
        .sort("number")
    )
    if not batches["batch_ns"].sum():
        return []
    wait = pl.min_horizontal("wait", "batch_ns")
    shares = (
        ("input", "waiting for the batch", wait),
        ("range", "using the batch", pl.col("batch_ns") - wait),
    )
    parts = pl.concat(
        batches.select(
            kind=pl.lit(kind), name=pl.lit(words), position=pl.int_range(pl.len()), time_ns=time
        )
        for kind, words, time in shares
    )
    return [Series(name, batches["batch_ns"].to_numpy().astype(np.float64), as_parts(parts))]


KIND = InputKind(
    "pipeline profile",
    lambda run: run.counters["name"].is_in(_WAITS).any(),
    [Measure("batch time", "batch", batch_series, warms_up=True)],
)
