"""One timer's tests, distribution and raw samples, for `assets/timers.js`."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from stallmap.report.blocks import Widget
from stallmap.topics.timings.analysis import Trim
from stallmap.topics.timings.analysis.statistics import Floats, flat_samples, kept_mask
from stallmap.topics.timings.section.charts import means_by_test
from stallmap.topics.timings.section.view import View

MOST_TIMERS = 48
MOST_SAMPLES = 20_000
"""Of a timer, in its distribution. Beyond that, whole tests are passed over at even intervals."""
MOST_POINTS = 400
"""Of ordinary samples, and again of outliers."""
_BINS = 40
_MARKED = Trim(3)
_Timer = dict[str, Any]


def explorer(view: View) -> Widget:
    trim = view.analysis.trim or _MARKED
    each = max(1, MOST_TIMERS // max(1, view.shown.height))
    timers = view.timers.filter(pl.int_range(pl.len()).over("name") < each)
    rows = timers.to_dicts()
    data = [
        {"config": timer["name"], "name": timer["timer"], **_timer(view, timer, some, trim)}
        for timer, some in zip(rows, _examined(view.tests, rows), strict=True)
    ]
    note = f"An outlier is beyond {trim} of its test."
    if timers.height < view.timers.height:
        note += f" These are the longest {timers.height} of {view.timers.height:,} timers."
    return Widget(
        "Samples",
        Path(__file__).with_name("timers.js"),
        {"timers": data},
        note,
        colours=["compute", "outlier"],
    )


def _stride(timer: _Timer) -> int:
    return math.ceil(int(timer["samples"]) / MOST_SAMPLES)


def _examined(tests: pl.DataFrame, timers: list[_Timer]) -> list[pl.DataFrame]:
    """Each timer's evenly spaced tests. One filter finds them all, because gathering is slow."""
    owners = np.full(tests.height, -1)
    for place, timer in enumerate(timers):
        owners[timer["rows"][:: _stride(timer)]] = place
    some = tests.with_columns(owner=owners).filter(pl.col("owner") >= 0).rechunk()
    parts = some.partition_by("owner", as_dict=True)
    return [parts[(place,)] for place in range(len(timers))]


def _timer(view: View, timer: _Timer, some: pl.DataFrame, trim: Trim) -> dict[str, object]:
    tests, count = view.tests_of(timer), timer["samples"]
    means = means_by_test(tests)
    values, inside = flat_samples(some), kept_mask(some, trim)
    # Each sample keeps its place in the whole recording.
    firsts = (tests["samples"].cum_sum() - tests["samples"]).gather_every(_stride(timer))
    sizes = some["samples"].to_numpy()
    places = np.arange(len(values)) + np.repeat(firsts.to_numpy() - (sizes.cumsum() - sizes), sizes)
    ordinary, outliers = np.flatnonzero(inside), np.flatnonzero(~inside)
    ordinary = ordinary[:: math.ceil(len(ordinary) / MOST_POINTS) or 1]
    outliers = outliers[np.argsort(-values[outliers], kind="stable")[:MOST_POINTS]]
    return {
        "tests": means.with_columns(pl.col("mean", "std").round_sig_figs(5)).to_dict(),
        "count": count,
        "examined": len(values),
        "linear": _histogram(values, inside, log=False),
        "log": _histogram(values, inside, log=True),
        "ordinary": _points(places[ordinary], values[ordinary]),
        "outliers": _points(places[outliers], values[outliers]),
    }


def _histogram(values: Floats, inside: npt.NDArray[np.bool_], log: bool) -> dict[str, object]:
    """A logarithmic scale has no place for zero, so its first bin takes those in."""
    low, high = float(values.min()), float(values.max())
    if log:
        low = float(values.min(where=values > 0, initial=max(high, 1)))
    edges = (np.geomspace if log else np.linspace)(low, max(high, low * 1.01, low + 1), _BINS + 1)
    bins = np.searchsorted(edges[1:-1], values, side="right")
    return {
        "edges": pl.Series(edges).round_sig_figs(6),
        "ordinary": np.bincount(bins[inside], minlength=_BINS),
        "outliers": np.bincount(bins[~inside], minlength=_BINS),
    }


def _points(places: npt.NDArray[np.int64], values: Floats) -> dict[str, object]:
    return {"x": places, "y": pl.Series(values).round_sig_figs(5)}
