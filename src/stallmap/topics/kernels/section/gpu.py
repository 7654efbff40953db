"""Copies against compute, the GPUs' signals, and the profiler's own warnings.

It is one section however many runs there are, since a folder can hold thousands of summaries.
"""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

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
from stallmap.topics.kernels.analysis import gpu_summary
from stallmap.topics.kernels.analysis.gpu_summary import WORK

_MOST_BARS = 24
_COLOURS = {
    "compute_ns": "compute",
    "comm_ns": "comm",
    "to_device_ns": "memory",
    "on_device_ns": "other",
}


def sections(profile: Profile) -> list[Section]:
    blocks = [*_work(profile), *_signals(profile), *_unified_memory(profile), *_warnings(profile)]
    return [Section("gpu", "GPU", blocks)] if blocks else []


def _work(profile: Profile) -> Iterator[Block]:
    if (
        profile.stored("ops").is_empty()
        or (runs := profile.memo(gpu_summary.work_totals)).is_empty()
    ):
        return
    mean = runs.select(*WORK, "device_ns").mean().row(0, named=True)
    each = f", mean of {runs.height:,} runs" if runs.height > 1 else ""
    models = profile.facts.filter(pl.col("name") == "gpu_name")["value"].unique(maintain_order=True)
    stats = [Stat("GPU time", units.duration(mean["device_ns"]), f"summed{each}")]
    stats += [
        Stat(title, units.duration(mean[key]), units.share(mean[key] / mean["device_ns"]))
        for key, title in WORK.items()
        if mean[key]
    ]
    yield Stats([*stats, *([Stat("Model", units.listed(models, 2))] if len(models) else [])])
    yield Text(
        "These are sums over the rows that the profiler listed. Work on several streams or GPUs "
        "overlaps, and idle time is unknown.",
        "note",
    )
    if not any(mean[key] for key in ("to_device_ns", "to_host_ns", "on_device_ns")):
        yield Text("No copies are listed. Either there were none, or their table is not here.")
    if len(kinds := [key for key in WORK if mean[key]]) > 1 or runs.height > 1:
        yield _chart(runs, kinds)
    if runs.height > 1:
        yield Table(
            "GPU time of each run",
            runs.sort("device_ns", descending=True),
            [Column("run", "Run"), Column("device_ns", "GPU time", "ns")]
            + [Column(key, title, "ns") for key, title in WORK.items() if mean[key]],
            terminal_rows=0,
            html_rows=50,
        )


def _chart(runs: pl.DataFrame, keys: list[str]) -> Chart:
    bars, note = runs.with_columns(bar="run"), ""
    if runs.height > _MOST_BARS:
        folders = pl.Series([Path(source).absolute().parent.name for source in runs["source"]])
        if folders.n_unique() > 1:
            bars = runs.group_by(bar=folders, maintain_order=True).agg(
                pl.col(*keys, "device_ns").mean()
            )
            note = "Each bar is the mean of a folder's runs. "
    if bars.height > _MOST_BARS:
        note += f"These are the {_MOST_BARS} longest of {bars.height:,}."
        bars = bars.sort("device_ns", descending=True).head(_MOST_BARS)
    return Chart(
        "Copies against compute",
        [Series(WORK[key], bars[key], bars["bar"], colour=_COLOURS.get(key)) for key in keys],
        Axis("GPU time", "ns"),
        Axis("", "text"),
        stacked=True,
        horizontal=True,
        note=note,
        wide=True,
        evidence_for=("transfer", "communication"),
    )


def _signals(profile: Profile) -> Iterator[Block]:
    signals = gpu_summary.signals(profile)
    if signals.is_empty():
        return
    runs = int(signals["runs"].to_numpy().max())
    over = f" Over {runs:,} runs: the mean of their means, and the extremes." if runs > 1 else ""
    yield Table(
        "Clocks, power and temperature",
        signals,
        [
            Column("device", "GPU", "id"),
            Column("name", "Signal"),
            Column("avg", "Mean", "number"),
            Column("min", "Lowest", "number"),
            Column("max", "Highest", "number"),
            Column("unit", "Unit"),
        ],
        note=f"A GPU lowers its clocks when idle, so a low minimum is not throttling.{over}",
        terminal_rows=10,
        in_summary=True,
    )


def _unified_memory(profile: Profile) -> Iterator[Block]:
    events = gpu_summary.unified_memory(profile)
    if events.height:
        yield Table(
            "Unified memory",
            events,
            [
                *([Column("run", "Run")] if len(profile.runs) > 1 else []),
                Column("device", "GPU", "id"),
                Column("name", "Event"),
                Column("count", "Count", "count"),
                Column("bytes", "Size", "bytes"),
                Column("ns", "Time", "ns"),
            ],
            html_rows=50,
            in_summary=len(profile.runs) == 1,
        )


def _warnings(profile: Profile) -> Iterator[Block]:
    said = gpu_summary.profiler_warnings(profile)
    if said.height:
        runs = said["runs"].to_list()
        where = pl.Series([units.listed(names, 3) for names in runs])
        yield Table(
            "The profiler's own warnings",
            said.with_columns(count=pl.col("runs").list.len(), runs=where),
            [Column("warning", "Warning"), Column("count", "Runs", "count"), Column("runs", "In")],
            html_rows=20,
        )
