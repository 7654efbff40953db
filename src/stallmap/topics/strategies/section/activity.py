"""What the machine did while each strategy ran."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from stallmap.report.blocks import Axis, Block, Chart, Column, Series, Table
from stallmap.report.columns import filled
from stallmap.report.thinning import binned_means
from stallmap.topics.strategies.analysis import Ranking, wording
from stallmap.topics.strategies.analysis.summary import SETTINGS

_MOST_TRIALS = 4
_MOST_POINTS = 400
_TRAFFIC = {
    "disk_read": "disk read",
    "disk_write": "disk write",
    "network_read": "network read",
    "network_write": "network write",
}
_CPU = {"cpu_busy": "CPU busy", "cpu_iowait": "waiting for I/O"}


def blocks(ranking: Ranking) -> Iterator[Block]:
    """The verdicts, then the first pass of each of the best strategies over time."""
    if ranking.readings.is_empty():
        return
    yield _bounds(ranking.measured)
    watched = ranking.passes.filter(
        pl.col("trial").is_in(ranking.readings["trial"].unique().implode())
    )
    passes = (
        ranking.measured.select(*SETTINGS, "label")
        .join(watched, on=SETTINGS, nulls_equal=True, maintain_order="left_right")
        .unique("strategy", keep="first", maintain_order=True)
    )
    for row in passes.head(_MOST_TRIALS).to_dicts():
        seconds = row["online_ns"] / 1e9
        note = f"Run {row['repeat'] or 0}, which ends with an online pass of {seconds:,.1f} s."
        yield from _over_time(ranking.readings, row["trial"], row["label"], note)


def unranked(readings: pl.DataFrame) -> Iterator[Chart]:
    trials = readings["trial"].unique(maintain_order=True)
    note = f"One of {len(trials):,} runs." if len(trials) > _MOST_TRIALS else ""
    for trial in trials.head(_MOST_TRIALS):
        yield from _over_time(readings, trial, trial, note)


def _bounds(measured: pl.DataFrame) -> Table:
    columns = [
        Column("cpu_busy", "CPU busy", "percent"),
        Column("cpu_iowait", "I/O wait", "percent"),
        Column("disk_read", "Disk read", "bytes/s"),
        Column("network_read", "Network read", "bytes/s"),
    ]
    rows = measured.filter(pl.any_horizontal(pl.col(c.key).is_not_null() for c in columns))
    verdicts = pl.Series([_verdict(row) for row in rows.to_dicts()], dtype=pl.String)
    return Table(
        "Bottlenecks",
        rows.with_columns(verdict=verdicts),
        [Column("label", "Strategy"), Column("verdict", "Bound by"), *filled(rows, columns)],
        "Means over the online passes, for the whole machine.",
    )


def _verdict(row: Mapping[str, Any]) -> str:
    return wording.bound(row) or (
        "unclear: no CPU readings" if row["cpu_busy"] is None else "unclear"
    )


def _over_time(readings: pl.DataFrame, trial: str, name: str, note: str) -> Iterator[Chart]:
    own = readings.filter(pl.col("trial") == trial).sort("time_ns")
    if own["time_ns"].n_unique() > _MOST_POINTS:
        note += f" Readings are averaged into {_MOST_POINTS} points."
    for title, gauges, axis in (
        ("Disk and network", _TRAFFIC, Axis("Traffic", "bytes/s")),
        ("CPU", _CPU, Axis("Share of the machine", "percent")),
    ):
        lines = {
            words: binned_means(own.filter(name=gauge)["time_ns", "value"], _MOST_POINTS)
            for gauge, words in gauges.items()
        }
        series = [
            Series(words, line["time_ns"], line["value"], "line")
            for words, line in lines.items()
            if line.height
        ]
        if series:
            yield Chart(f"{title}: {name}", series, Axis("Time", "ns"), axis, note=note.strip())
