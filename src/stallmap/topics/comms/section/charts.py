"""The charts of the communication section."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from stallmap.model import units
from stallmap.report.blocks import Axis, Chart, Series
from stallmap.topics.comms.analysis import Communication

MOST_POINTS = 600
MOST_SERIES = 12
MOST_BARS = 200

_SIZE = Axis("Message size", "bytes", log=True)


def shares(result: Communication) -> Chart:
    by_op = result.by_operation.group_by("op", maintain_order=True).agg(pl.col("^.*_share$").sum())
    measures = {
        label: column
        for label, column in (
            ("time", "time_share"),
            ("bytes", "byte_share"),
            ("calls", "call_share"),
        )
        if by_op[column].sum()
    }
    series = [
        Series(row["op"], [row[column] for column in measures.values()], list(measures))
        for row in by_op.head(MOST_SERIES).to_dicts()
    ]
    return Chart(
        "Share of each operation",
        series,
        Axis("Share", "share"),
        Axis("", "text"),
        stacked=True,
        horizontal=True,
        note=_cut(by_op.height, MOST_SERIES, "operation"),
    )


def sizes(result: Communication, key: str, label: str) -> Chart:
    """Each size that an operation or a group sends, coloured by operation."""
    points = result.by_size.filter(pl.col("bytes") > 0).drop_nulls(key)
    note = "A point's area is its number of calls."
    if points.height > MOST_POINTS:
        points = points.with_columns(bytes=2 ** pl.col("bytes").log(2).round())
        note += " Sizes are rounded to powers of two."
    keys = dict.fromkeys(["op", key, "bytes"])
    points = points.group_by(*keys, maintain_order=True).agg(pl.col("calls").sum())
    series = [
        Series(
            op,
            rows["bytes"],
            rows[key],
            "points",
            size=rows["calls"],
            hover=[units.counted(calls, "call") for calls in rows["calls"]],
        )
        for (op,), rows in points.head(MOST_POINTS).group_by("op", maintain_order=True)
    ]
    note = f"{note} {_cut(points.height, MOST_POINTS, 'point')}"
    return Chart(f"Message sizes by {label}", series, _SIZE, Axis("", "text"), note=note)


def size_distribution(result: Communication) -> Chart:
    series, thinned = [], False
    for (op,), rows in result.size_distribution.group_by("op", maintain_order=True):
        stride = math.ceil(rows.height / (MOST_POINTS // 4))
        thinned |= stride > 1
        kept = rows.reverse().gather_every(stride).reverse()
        x, y = [rows["bytes"][0], *kept["bytes"]], [0, *kept["cumulative_share"]]
        series.append(Series(op, x, y, "step"))
    note = "Drawn from a sample of the sizes." if thinned else ""
    return Chart(
        "Size distribution",
        series[:MOST_SERIES],
        _SIZE,
        Axis("Calls up to this size", "share"),
        note=f"{note} {_cut(len(series), MOST_SERIES, 'operation')}".strip(),
    )


def best_bandwidth(by_size: pl.DataFrame) -> tuple[str, str]:
    """The column to show and its name. Bus bandwidth needs a known operation and group size."""
    has_bus = by_size["median_busbw"].sum() > 0
    return ("median_busbw", "bus") if has_bus else ("median_algbw", "algorithm")


def bandwidth(result: Communication) -> Chart:
    column, kind = best_bandwidth(result.by_size)
    series, note = _curves(result, column)
    unknown = result.by_size.filter(pl.col(column).is_null(), pl.col("median_algbw").is_not_null())
    if unknown.height:
        names = units.listed(dict.fromkeys(map(_name, unknown.to_dicts())), 3)
        note += f" Left out, without a known group size or bus factor: {names}."
    y = Axis(f"Median {kind} bandwidth", "bytes/s")
    return Chart(
        "Bandwidth against size", series, _SIZE, y, note=note.strip(), evidence_for=("slow_link",)
    )


def time_against_size(result: Communication) -> Chart:
    series, note = _curves(result, "typical_ns")
    note = f"Where a curve is flat, latency decides the time. {note}"
    return Chart("Time against size", series, _SIZE, Axis("Median time", "ns", log=True), note=note)


def balance(result: Communication) -> Iterator[Chart]:
    """Computation against communication, for each step and each iteration."""
    if result.steps["comm_ns"].is_null().all():
        return
    warmup = result.step_times.warmup_steps if result.step_times else ()
    if result.steps["step"].n_unique() > 1:
        yield _stack("step", result.steps, ["step"], warmup)
    if result.iterations.height > result.steps.height:
        yield _stack("iteration", result.iterations, ["step", "iteration"], warmup)


def _stack(noun: str, table: pl.DataFrame, keys: list[str], warmup: tuple[int, ...]) -> Chart:
    times = pl.col("^.*_ns$")
    rows = table.group_by(keys).agg(times.mean()).sort(keys)
    label = pl.concat_str(keys, separator=".")
    warm = pl.when(pl.col("step").is_in(warmup)).then(pl.lit("warm-up"))
    stride = math.ceil(rows.height / MOST_BARS)
    bars = rows.group_by(pl.int_range(pl.len()).alias("bar") // stride, maintain_order=True).agg(
        times.mean(), label=label.first(), hover=warm.first()
    )
    compute, exposed = bars["compute_ns"], bars["comm_exposed_ns"]
    parts = [
        ("computation", "compute", compute),
        ("communication", "comm", exposed),
    ]
    if "wall_ns" in bars:
        parts.append(("other", "other", (bars["wall_ns"] - compute.fill_null(0) - exposed).clip(0)))
    notes = [
        f"Each bar is the mean of {stride} {noun}s." if stride > 1 else "",
        f"Mean of {table['rank'].n_unique():,} ranks." if table["rank"].n_unique() > 1 else "",
        "Only communication that computation does not hide is drawn."
        if (bars["comm_ns"] > exposed).any()
        else "",
    ]
    return Chart(
        f"Computation against communication, by {noun}",
        [
            Series(name, bars["label"], values, colour=colour, hover=bars["hover"])
            for name, colour, values in parts
            if values.sum()
        ],
        Axis(".".join(keys).capitalize(), "text"),
        Axis("Time", "ns"),
        stacked=True,
        note=" ".join(filter(None, notes)),
    )


def _curves(result: Communication, column: str) -> tuple[list[Series], str]:
    """One curve for each operation and group, the costliest first."""
    known = result.by_size.filter(pl.col("bytes") > 0).drop_nulls(column)
    groups = known.head(MOST_POINTS).partition_by("op", "group_name", "group_size")
    series = []
    for group in groups[:MOST_SERIES]:
        rows = group.sort("bytes")
        first = rows.row(0, named=True)
        calls = [units.counted(count, "call") for count in rows["calls"]]
        series.append(
            Series(_name(first), rows["bytes"], rows[column], "line+points", first["op"], calls)
        )
    cuts = _cut(known.height, MOST_POINTS, "size"), _cut(len(groups), MOST_SERIES, "curve")
    return series, " ".join(filter(None, cuts))


def _name(row: Mapping[str, Any]) -> str:
    return ", ".join(filter(None, (row["op"], row["group_name"])))


def _cut(count: int, most: int, noun: str) -> str:
    return f"Only {most} of {units.counted(count, noun)} are drawn." if count > most else ""
