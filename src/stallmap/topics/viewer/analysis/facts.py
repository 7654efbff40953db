"""What is known of a span beyond its name and time, as labelled lines of text."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.model.tables.collectives import bus_factor
from stallmap.model.tables.samples import TRAINING
from stallmap.timeline.run import run_timeline
from stallmap.timeline.sites import is_own_code, location_of
from stallmap.timeline.span_arrays import NONE, Rows, SpanArrays

Fact = tuple[str, str]
_MEETING = ("meeting", "wait_ns", "transfer_ns", "ranks", "latecomer")


def collectives_of(run: Profile, rank: int | None) -> pl.DataFrame:
    """By `span_id`: each collective as it is described, and its part in a `meeting`."""
    own = pl.col("rank").eq_missing(rank)
    rows = run.collectives.filter(own).drop_nulls("span_id").unique("span_id", keep="first")
    if (meetings := run.memo(_meetings)) is None:
        return rows.with_columns(pl.lit(None, pl.Int64).alias(name) for name in _MEETING)
    met = meetings.filter(own).select("span_id", *_MEETING).unique("span_id", keep="first")
    return rows.join(met, on="span_id", how="left")


def _meetings(run: Profile) -> pl.DataFrame | None:
    if (timeline := run.memo(run_timeline)) is None:
        return None
    return timeline.calls.filter("met").with_columns(
        ranks=pl.len().over("meeting"),
        latecomer=pl.when("last").then("rank").max().over("meeting"),
    )


def facts_of(
    run: Profile, rank: int | None, spans: pl.DataFrame, collectives: pl.DataFrame
) -> Iterator[tuple[int, Fact]]:
    """Each fact about some spans, with the `bar` of the span that it is about."""
    ids = spans.select("bar", span_id="id")
    work = run.stored("work").filter(pl.col("rank").eq_missing(rank)).join(ids, on="span_id")
    sized = spans.drop_nulls("bytes").join(
        collectives, left_on="id", right_on="span_id", how="anti"
    )
    calls = collectives.join(ids, on="span_id").with_columns(factor=bus_factor())
    work = work.sort("device_ns", descending=True, nulls_last=True)
    for rows, describe in ((calls, _of_collective), (sized, _of_copy), (work, _of_work)):
        for row in rows.iter_rows(named=True):
            yield from ((row["bar"], fact) for fact in describe(row))


def _of_work(row: Mapping[str, Any]) -> Iterator[Fact]:
    flops, time = row["flops"], row["device_ns"]
    for label in ("Shapes", "Precision", "Scope"):
        if text := row[label.lower()]:
            yield label, units.shorten(text, 300)
    if flops:
        rate = f", at {flops / time / 1e3:,.3g} TFLOP/s" if time else ""
        yield "Arithmetic", f"{flops / 1e9:,.4g} GFLOP{rate}"
    if row["bytes"]:
        rate = f", at {units.bandwidth(row['bytes'] / time * 1e9)}" if time else ""
        yield "Memory traffic", f"{units.size(row['bytes'])}{rate}"
    if time and (floor := row["floor_ns"]):
        times = f"good kernels would take {units.duration(floor)}, not {units.duration(time)}"
        yield "Efficiency", units.share(floor / time) + f": {times}" * (floor < time)


def _of_copy(row: Mapping[str, Any]) -> Iterator[Fact]:
    yield "Size", units.size(row["bytes"])
    if row["duration_ns"] and row["device"] is not None:
        yield "Bandwidth", units.bandwidth(row["bytes"] / row["duration_ns"] * 1e9)


def _of_collective(row: Mapping[str, Any]) -> Iterator[Fact]:
    size, met = row["group_size"], row["meeting"] is not None
    group = [row["group_name"], size and units.counted(size, "rank")]
    yield "Collective", row["op"] or "unknown"
    if any(group):
        yield "Group", units.shorten(", ".join(filter(None, group)), 120)
    if (row["count"] or 1) > 1:
        yield "Calls", f"{row['count']:,}"
    if row["bytes"] is not None:
        yield "Size", units.size(row["bytes"])
    if row["bytes"] and (time := row["transfer_ns"] if met else row["duration_ns"]):
        rate = row["bytes"] / time * 1e9
        bus = f"; bus {units.bandwidth(rate * row['factor'])}" if row["factor"] else ""
        yield "Bandwidth" + " of the transfer" * met, units.bandwidth(rate) + bus
    if met:
        yield "Waiting for ranks", units.duration(row["wait_ns"])
        yield "Transfer", units.duration(row["transfer_ns"])
        last = "" if row["latecomer"] is None else f"; rank {row['latecomer']} arrived last"
        yield "Met", units.counted(row["ranks"], "rank") + last


def source_lines(run: Profile, rank: int | None, spans: SpanArrays, rows: Rows) -> dict[int, Fact]:
    """By place in `rows`, the user's code that a host span ran in, from samples or from stacks."""
    lines: dict[int, Fact] = {}
    if (own := spans.named(spans.is_frame, is_own_code)).any():
        frames = spans.enclosing(rows, own)
        found = np.flatnonzero(frames != NONE)
        names = spans.frame["name"].gather(frames[found]).to_list()
        places = {name: location_of(name) for name in set(names)}
        for at, name in zip(found.tolist(), names, strict=True):
            if place := places[name]:
                lines[at] = ("In the function", place_text(place.file, place.line, place.function))
    for at, fact in _sampled(run, rank, spans.start[rows], spans.end[rows]):
        if spans.on_host[rows[at]]:
            lines[at] = fact
    return lines


def _sampled(run: Profile, rank: int | None, starts: Any, ends: Any) -> Iterator[tuple[int, Fact]]:
    own = pl.col("rank").eq_missing(rank) & (pl.col("thread") == TRAINING)
    samples = run.stored("samples").filter(own).drop_nulls(["time_ns", "file"]).sort("time_ns")
    if samples.is_empty():
        return
    places = [place_text(*row) for row in samples.select("file", "line", "function").iter_rows()]
    texts, codes = np.unique(places, return_inverse=True)
    times, lasts = samples["time_ns"].to_numpy(), samples["duration_ns"].fill_null(0).to_numpy()
    bounds = zip(np.searchsorted(times, starts), np.searchsorted(times, ends), strict=True)
    for at, (first, last) in enumerate(bounds):
        if last > first:
            yield at, ("Most sampled line", str(texts[np.bincount(codes[first:last]).argmax()]))
        elif first and starts[at] < times[first - 1] + lasts[first - 1]:
            yield at, ("Line sampled just before", places[first - 1])


def place_text(file: str, line: int | None, function: str | None) -> str:
    where = file if line is None else f"{file}:{line}"
    return units.shorten(f"{where} in {function}" if function else where, 300)
