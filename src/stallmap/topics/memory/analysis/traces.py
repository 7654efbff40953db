"""Memory from a trace's counters, with each allocation charged to the operator that made it."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from stallmap.model.profile import Profile
from stallmap.model.tables import conform
from stallmap.timeline.sites import is_own_code
from stallmap.topics.memory.analysis.usage import ORIGIN, Usage
from stallmap.topics.memory.lives import lives

_GAUGES = {
    "memory_allocated": "live_bytes",
    "memory_reserved": "reserved_bytes",
    "memory_address": "address",
}
_FRAME = re.compile(r"(?P<file>.*)\((?P<line>\d{1,9})\): (?P<function>.*)")


def usages(profile: Profile) -> Iterator[Usage]:
    readings = profile.counters.filter(pl.col("name").is_in(list(_GAUGES))).drop_nulls("time_ns")
    steps = profile.steps.partition_by("run", "rank", as_dict=True) if readings.height else {}
    for key, rows in readings.group_by("run", "source", "rank", "device", maintain_order=True):
        run, source, rank, device = key
        events = _events(rows, steps.get((run, rank), profile.steps.clear()))
        if events.height:
            table = conform("memory_events", events.drop("address"))
            find = partial(_allocations, profile, run, rank, events)
            yield Usage(run, source, rank, device, table, find)


def _events(readings: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Each event gave one reading of each gauge, in order."""
    value = pl.col("value").cast(pl.Int64, strict=False)
    events = readings.filter(name="memory_allocated").select("time_ns")
    for gauge, column in _GAUGES.items():
        values = readings.filter(name=gauge).select(value).to_series()
        whole = len(values) == events.height
        events = events.with_columns((values if whole else pl.lit(None, pl.Int64)).alias(column))
    events = events.drop_nulls("live_bytes").sort("time_ns", maintain_order=True)
    ends = (steps["start_ns"] + steps["duration_ns"]).drop_nulls().sort()
    step = np.searchsorted(ends.to_numpy(), events["time_ns"].to_numpy())
    change = pl.col("live_bytes").diff()
    return events.with_columns(
        event=pl.int_range(pl.len(), dtype=pl.Int64),
        step=pl.Series(step) if len(ends) else None,
        ends_step=pl.Series(np.diff(step, append=len(ends)) > 0),
        action=pl.when(change > 0).then(pl.lit("alloc")).when(change < 0).then(pl.lit("free")),
        bytes=change.abs(),
    )


def _allocations(
    profile: Profile, run: str, rank: int | None, events: pl.DataFrame
) -> pl.DataFrame:
    """Without addresses, no free can be paired with its allocation."""
    changes = events.with_columns(change=pl.col("live_bytes").diff())
    changes = changes.filter(pl.col("change") != 0).drop_nulls("address")
    part = next((p for p in profile.ranks if (p.run, p.rank) == (run, rank)), None)
    if part is None or changes.is_empty():
        return conform("allocations", pl.DataFrame())
    spans, name = part.load().filter(pl.col("device").is_null()), pl.col("name").cast(pl.String)
    names = spans.select(name.unique().drop_nulls()).to_series()
    own = {text: found for text in names if is_own_code(text) and (found := _FRAME.match(text))}
    times = changes["time_ns"].to_numpy()
    operators = spans.filter(name.str.starts_with("aten::")).sort("duration_ns")
    frames = spans.filter(name.is_in(list(own))).sort("duration_ns", descending=True)
    frame = pl.lit(_covering(frames, times)).str.extract_groups(_FRAME.pattern).struct.unnest()
    placed = changes.with_columns(frame, site=_covering(operators, times))
    paired = conform("allocations", lives(placed, ORIGIN))
    older = events["live_bytes"][0] - paired.filter(pl.col("start_event").is_null())["bytes"].sum()
    rest = conform("allocations", pl.DataFrame({"bytes": [older]}).filter(pl.col("bytes") > 0))
    return pl.concat([rest, paired])


def _covering(spans: pl.DataFrame, times: np.ndarray) -> pl.Series:
    """For each of the sorted times, the name of the last of the spans that holds it."""
    spans = spans.drop_nulls(["start_ns", "duration_ns"])
    starts = spans["start_ns"].to_numpy()
    firsts = np.searchsorted(times, starts)
    lasts = np.searchsorted(times, starts + spans["duration_ns"].to_numpy(), "right")
    holder = np.full(len(times), spans.height)
    for row in np.flatnonzero(lasts > firsts):
        holder[firsts[row] : lasts[row]] = row
    return spans["name"].cast(pl.String).extend_constant(None, 1).gather(holder)
