"""The charts of the section on repeated timers."""

import polars as pl

from stallmap.model import units
from stallmap.report.blocks import Axis, Chart, Series
from stallmap.report.thinning import binned_means
from stallmap.topics.timings.analysis import Scaling
from stallmap.topics.timings.analysis.amdahl import GOOD_FIT
from stallmap.topics.timings.analysis.shares import MEAN
from stallmap.topics.timings.section.view import View

MOST_TESTS = 120
MOST_LINES = 6
MOST_BARS = 12


def phases(view: View) -> Chart:
    rows = view.side_by_side(view.analysis.phases)
    series = [
        Series(str(name), part["share"], part["name"], hover=_times(part))
        for (name,), part in rows.group_by("phase", maintain_order=True)
    ]
    x, y = Axis("Share of the time", "share"), Axis(unit="text")
    return Chart("Time by phase", series[: 2 * MOST_BARS], x, y, stacked=True, horizontal=True)


def objects(view: View) -> Chart:
    rows = view.side_by_side(view.analysis.objects)
    ranked = rows.group_by("object").agg(pl.col("share").max()).sort(-pl.col("share"), "object")
    top = (
        ranked.head(MOST_BARS).select("object").join(rows, on="object", maintain_order="left_right")
    )
    series = [
        Series(str(name), part["share"], part["object"], hover=_times(part))
        for (name,), part in top.group_by("name", maintain_order=True)
    ]
    note = f"The largest {MOST_BARS} of {ranked.height:,}." if ranked.height > MOST_BARS else ""
    x, y = Axis("Share of the time", "share"), Axis(unit="text")
    return Chart("Time by object", series, x, y, horizontal=True, note=note)


def means_by_test(tests: pl.DataFrame) -> pl.DataFrame:
    """`test`, `mean` and `std`, with neighbouring tests averaged if there are many."""
    std = pl.when(pl.col("kept") > 0).then("trimmed_std_ns").otherwise("std_ns")
    points = binned_means(tests.select("test", mean=MEAN, std=std), MOST_TESTS)
    return points.with_columns(pl.col("test").round().cast(pl.Int64))


def over_tests(view: View) -> Chart:
    """The longest timers of one configuration, or each one's longest."""
    timers, several = view.timers, view.shown.height > 1
    if several:
        timers = timers.unique("name", keep="first", maintain_order=True)
    timers = timers.head(view.shown.height if several else MOST_LINES)
    series = []
    for timer in timers.iter_rows(named=True):
        points = means_by_test(view.tests_of(timer))
        name = timer["name"] if several else timer["timer"]
        thing = timer["phase"] if timer["role"] == "phase" and not several else name
        series.append(
            Series(name, points["test"], points["mean"], "line+points", thing, error=points["std"])
        )
    note = "Error bars are one deviation."
    if (timers["tests"] > MOST_TESTS).any():
        note += f" Neighbouring tests are averaged into {MOST_TESTS} points."
    what = units.listed(timers["timer"].unique(maintain_order=True), 2) if several else "Mean time"
    return Chart(
        "Timings over tests", series, Axis("Test", "id"), Axis(what, "ns"), note=note, wide=True
    )


def speedup(scaling: Scaling) -> Chart:
    points = scaling.points
    threads = points["threads"].unique(maintain_order=True)
    series = [
        Series("perfect", threads, threads / threads[0], "dashed", "other"),
        Series("whole step", points["threads"], points["speedup"], "line+points", "network step"),
    ]
    if (law := scaling.amdahl) and law.error <= GOOD_FIT:
        fitted = [points["mean_ns"][0] / law.time_ns(count) for count in threads]
        series.append(Series("Amdahl fit", threads, fitted, "dashed", "network step"))
    groups = [part for _, part in scaling.phases.group_by("phase", maintain_order=True)]
    for part in sorted(groups, key=lambda rows: -rows["mean_ns"][-1])[: MOST_LINES - 2]:
        series.append(Series(part["phase"][0], part["threads"], part["speedup"], "line+points"))
    return Chart("Speed-up", series, Axis("Threads", "id"), Axis("Speed-up", "ratio"))


def speedup_over_tests(scaling: Scaling) -> Chart:
    steps = scaling.tests.filter(pl.col("role") == "total")
    series = []
    for _, rows in steps.group_by("run", "config", maintain_order=True):
        points = binned_means(rows.select("test", "speedup"), MOST_TESTS)
        name = units.counted(rows["threads"][0], "thread")
        series.append(Series(name, points["test"].round(), points["speedup"], "line+points"))
    x, y = Axis("Test", "id"), Axis("Speed-up", "ratio")
    return Chart("Speed-up of the step in each test", series[: 2 * MOST_LINES], x, y)


def _times(rows: pl.DataFrame) -> list[str]:
    return [units.duration(time) for time in rows["mean_ns"]]
