"""Timers, as `compare` times them."""

from functools import partial

import numpy as np
import polars as pl

from stallmap.model.measure import InputKind, Measure, Series, as_parts
from stallmap.model.profile import Profile


def timer_series(name: str, run: Profile, per: str) -> list[Series]:
    """For each configuration: the total's samples through all tests, and the other timers'."""
    found = []
    timers = run.timers().filter(pl.col("per").fill_null("step") == per)
    count = pl.col("samples_ns").list.len().cast(pl.Int64)
    for own in timers.partition_by("config"):
        totals = own.filter(pl.col("role") == "total").unique("test", keep="first").sort("test")
        times = totals["samples_ns"].explode().drop_nulls().to_numpy()
        # Where the file's digits round most samples to 0, their mean says nothing.
        if not len(times) or np.median(times) <= 0:
            continue
        tests = totals.select("test", start=count.cum_sum() - count, length=count)
        parts = (
            own.filter(pl.col("role").is_in(["phase", "part"]))
            .join(tests, on="test", nulls_equal=True)
            .filter(count == pl.col("length"))
            .select(
                kind=pl.col("role").replace("part", "timer").cast(pl.Categorical),
                name=pl.format("{} - {}", "object", "function").cast(pl.Categorical),
                position=pl.int_ranges("start", pl.col("start") + count),
                time_ns="samples_ns",
            )
            .explode("position", "time_ns")
        )
        found.append(Series(name, times, as_parts(parts), (("config", own["config"][0]),)))
    return found


def timer_totals(name: str, run: Profile) -> list[Series]:
    """The whole simulation as one time, for when one side timed steps and the other only calls."""
    timed = timer_series(name, run, "step") or timer_series(name, run, "call")
    return [Series.once(name, series.times.sum(), **dict(series.case)) for series in timed]


KIND = InputKind(
    "set of timers",
    lambda run: not run.timers().is_empty(),
    [
        Measure("step time", "step", partial(timer_series, per="step"), warms_up=True),
        Measure("time of a call", "call", partial(timer_series, per="call")),
        Measure(
            "total time",
            "recording",
            timer_totals,
            caveat="only one side timed each step, so whole recordings are compared",
        ),
    ],
)
