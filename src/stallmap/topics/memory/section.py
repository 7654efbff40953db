"""Memory over time, and what is alive at the peak."""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from stallmap.api.runs import sections_of_runs
from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import (
    Axis,
    Block,
    Chart,
    Column,
    Section,
    Series,
    Stat,
    Stats,
    Table,
    Text,
)
from stallmap.topics.memory import wording
from stallmap.topics.memory.analysis import by_run
from stallmap.topics.memory.analysis.failures import Failure
from stallmap.topics.memory.analysis.growth import leak, live_after
from stallmap.topics.memory.analysis.usage import ORIGIN, Usage, shares

_MOST_STRETCHES = 250
_MOST_IN_DETAIL = 2
_WORTH_DETAIL = 0.1
"""Of the largest peak. A trace of a GPU job also has a few bytes on the host."""
_OF_TRACES = "A trace gives operators, and with stacks the line at which a function starts."
_UNKNOWN = "not known"
_ROLES = ("weights", "optimizer state", _UNKNOWN, "gradients", "backward pass", "activations")
"""From the bottom of the chart. Any other comes on top."""


def sections(profile: Profile) -> list[Section]:
    runs = profile.memo(by_run)
    return sections_of_runs(
        profile, runs, lambda run: Section("memory", "Memory", list(_blocks(*runs[run])))
    )


def _most(usage: Usage) -> int:
    return int(
        (usage.peak["live_bytes"] if usage.peak else usage.end_state()["allocated_bytes"]) or 0
    )


def _blocks(devices: list[Usage], failed: list[Failure]) -> Iterator[Block]:
    if failed:
        yield _failures(failed)
    troubled = {f.usage for f in failed} | {usage for usage in devices if leak(usage)}
    devices = sorted(devices, key=lambda usage: (usage not in troubled, -_most(usage)))
    if len(devices) > 1:
        yield _overview(devices)
    for usage in devices[:_MOST_IN_DETAIL]:
        if usage in troubled or _most(usage) >= _WORTH_DETAIL * _most(devices[0]):
            yield from _detail(usage)


def _failures(failed: list[Failure]) -> Table:
    sizes = {
        "requested": "Requested",
        "free": "Free",
        "allocated": "In tensors",
        "idle": "Reserved, idle",
        "outside": "Outside PyTorch",
        "total": "Capacity",
    }
    columns = [Column("rank", "Rank", "id"), Column("device", "GPU", "id")]
    columns += [Column(key, label, "bytes") for key, label in sizes.items()]
    rows = {c.key: pl.Series([getattr(f, c.key) for f in failed], dtype=pl.Int64) for c in columns}
    claims = ("fragmentation", "outside_memory", "full")
    return Table("Failed allocations", pl.DataFrame(rows), columns, evidence_for=claims)


def _overview(devices: list[Usage]) -> Table:
    columns = [Column("file", "File"), Column("where", "Where"), Column("most", "Peak", "bytes")]
    columns += [
        Column(f"{key}_bytes", f"{key.title()} at the end", "bytes")
        for key in ("allocated", "reserved")
    ]
    rows = [
        {"file": os.path.basename(u.source), "where": u.label, **u.end_state()}
        | {"most": u.peak and u.peak["live_bytes"]}
        for u in devices
    ]
    schema = {column.key: pl.Int64 if column.unit == "bytes" else pl.String for column in columns}
    return Table("Each device", pl.DataFrame(rows, schema), columns)


def _detail(usage: Usage) -> Iterator[Block]:
    yield Text(f"{usage.label.capitalize()}, from {os.path.basename(usage.source)}:")
    yield Stats(list(_stats(usage)))
    if usage.blocks is None and usage.end_state()["reserved_bytes"] is None:
        yield Text("What was allocated before the trace began is not counted.", "note")
    if usage.peak:
        yield _over_time(usage)
    else:
        yield Text("It has no history. `stallmap record --memory` takes one.", "note")
    alive = usage.alive(usage.peak["event"] if usage.peak else None)
    moment = "peak" if usage.peak else "end"
    amounts = [Column("bytes", "Size", "bytes"), Column("share", "Share", "share")]
    amounts.append(Column("count", "Tensors", "count"))
    role = pl.col("role").cast(pl.String).fill_null(_UNKNOWN)
    if has_roles := alive["role"].is_not_null().any():
        roles = shares(alive, "role").with_columns(role)
        columns = [Column("role", "Kind"), *amounts]
        yield Table(f"Alive at the {moment}, by kind", roles, columns, in_summary=True)
    if alive.height:
        sites = shares(alive, *ORIGIN, "role").with_columns(role)
        elsewhere = ~pl.col("site").cast(pl.String).str.ends_with(
            pl.format(":{}:{}", "line", "function")
        )
        where = [wording.origin(row) for row in sites.iter_rows(named=True)]
        columns = [Column("where", "Line"), *amounts, *[Column("role", "Kind")] * has_roles]
        columns.append(Column("site", "Inside"))
        note = "The backward pass, and what is older than the history, have no Python line."
        note = _OF_TRACES if usage.blocks is None else note
        rows = sites.with_columns(where=pl.Series(where), site=pl.when(elsewhere).then("site"))
        yield Table(
            f"Alive at the {moment}, by line",
            rows,
            columns,
            note,
            5,
            40,
            in_summary=True,
            evidence_for=("leak",),
        )


def _stats(usage: Usage) -> Iterator[Stat]:
    end = usage.end_state()
    if usage.peak:
        reserved = usage.peak["reserved_bytes"]
        detail = f"of {units.size(reserved)} reserved" if reserved else ""
        yield Stat("Peak", units.size(usage.peak["live_bytes"]), detail)
    yield Stat("Allocated at the end", units.show(end["allocated_bytes"], "bytes"))
    if end["reserved_bytes"] is not None:
        yield Stat("Reserved at the end", units.size(end["reserved_bytes"]))
    if usage.step_ends.height:
        yield Stat("Steps", f"{usage.step_ends.height:,}")


def _over_time(usage: Usage) -> Chart:
    """The lowest and the highest event of each stretch are drawn, so no peak or floor is lost."""
    live, event = pl.col("live_bytes"), pl.col("event")
    stretch = (event * _MOST_STRETCHES // usage.events.height).alias("stretch")
    extremes = usage.events.group_by(stretch).agg(
        low=event.get(live.arg_min()), high=event.get(live.arg_max())
    )
    # A level is drawn until the next point, so one that lasts long must have points of its own.
    lasting = usage.events.top_k(_MOST_STRETCHES, by=pl.col("time_ns").diff().shift(-1))["event"]
    last = usage.events.height - 1
    ends = (lasting + 1).clip(upper_bound=last)
    at = np.unique([0, *extremes["low"], *extremes["high"], *lasting, *ends, last])
    points = usage.events[at]
    timed = not points["time_ns"].null_count()
    x = points["time_ns"] - points["time_ns"][0] if timed else points["event"]
    series = [Series("allocated", x, points["live_bytes"], "area", "memory")]
    if usage.blocks is not None and usage.allocations["role"].is_not_null().any():
        parts = usage.allocations.partition_by("role", as_dict=True)
        roles = {role or _UNKNOWN: rows for (role,), rows in parts.items()}
        series = [
            Series(
                role,
                x,
                live_after(roles[role], at).tolist(),
                "area",
                "other" if role == _UNKNOWN else None,
            )
            for role in dict.fromkeys([*_ROLES, *sorted(roles)])
            if role in roles
        ]
    if not points["reserved_bytes"].null_count():
        series.append(
            replace(
                series[0],
                name="reserved",
                y=points["reserved_bytes"],
                style="step",
                colour="host",
            )
        )
    thinned = len(at) < usage.events.height
    return Chart(
        "Memory over time",
        series,
        Axis("Time", "ns") if timed else Axis("Event", "count"),
        Axis("Memory", "bytes"),
        stacked=True,
        note="Each stretch of events is drawn by its lowest and highest point." * thinned,
        wide=True,
        evidence_for=("leak", "churn"),
    )
