"""The machine's CPU, memory, disk and network during a recording."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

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
from stallmap.topics.machine.analysis import MachineLoad, machine_load, over_time

_MOST_POINTS = 600
_SATURATED_PERCENT = 90


@dataclass(frozen=True)
class _Resource:
    title: str
    unit: units.Unit
    gauges: dict[str, str]
    """Each gauge's label."""
    note: str = ""


_RESOURCES = (
    _Resource("CPU", "percent", {"cpu_busy": "busy", "cpu_iowait": "waiting for disk"}),
    _Resource(
        "Memory",
        "bytes",
        {"memory_used": "machine", "job_memory": "job"},
        "The job's figure adds up its processes, so memory that they share counts more than once.",
    ),
    _Resource("Disk", "bytes/s", {"disk_read": "read", "disk_write": "written"}),
    _Resource(
        "Network",
        "bytes/s",
        {"network_read": "received", "network_write": "sent"},
        "Loopback, NVLink and RDMA traffic is not counted.",
    ),
)
_HEADLINES = (
    Column("cpu_busy", "CPU busy", "percent"),
    Column("job_cpu", "Cores used by the job", "number"),
    Column("memory_used", "Memory used", "bytes"),
    Column("disk_read", "Disk read", "bytes/s"),
    Column("network_read", "Network received", "bytes/s"),
)


def sections(profile: Profile) -> list[Section]:
    return [
        Section("counters", "Machine", list(_blocks(run, load)), name)
        for name, run in profile.each_run()
        if (load := machine_load(run))
    ]


def _blocks(run: Profile, load: MachineLoad) -> Iterator[Block]:
    machines = load.samples["source"].n_unique()
    period = "the captured steps" if load.capture_ns else "the whole command"
    where = f", averaged over {machines} machines" if machines > 1 else ""
    yield Text(f"Means over {period}{where}. The charts show the whole command.", "note")
    yield Stats(list(_stats(run, load)))
    busiest = load.summary.filter(name="cpu_busy").select(pl.col("mean").max()).item()
    if load.capture_ns and (busiest or 0) >= _SATURATED_PERCENT:
        yield Text(
            f"{'A' if machines > 1 else 'The'} machine's cores were {busiest:.0f}% busy during the "
            "captured steps. More loader workers or threads would find no core to run on.",
            "warning",
        )
    if machines > 1:
        yield _by_machine(load)
    for resource in _RESOURCES:
        if series := list(_series(load, resource, machines)):
            yield _chart(load, resource, series)
    if settings := _settings(run):
        yield settings


def _settings(run: Profile) -> Table | None:
    """As the lowest rank noted them."""
    first = run.facts.filter(name="torch_version").sort("rank")["source"].head(1)
    rows = run.facts.filter(pl.col("source").is_in(first.implode()), pl.col("name") != "loaders")
    columns = [Column("name", "Setting"), Column("value", "Value")]
    return Table("The job's settings", rows.sort("name"), columns) if rows.height else None


def _stats(run: Profile, load: MachineLoad) -> Iterator[Stat]:
    capacities = {
        "job_cpu": run.stated.get("machine_cores"),
        "memory_used": units.size(run.stated.get("machine_memory_bytes") or 0),
    }
    for column in _HEADLINES:
        rows = load.summary.filter(name=column.key)
        if rows.height:
            mean, peak = rows.select(pl.col("mean").mean().round(2), pl.col("peak").max()).row(0)
            capacity = f", of {capacities[column.key]}" if capacities.get(column.key) else ""
            detail = f"peak {units.show(peak, column.unit)}{capacity}"
            yield Stat(column.label, units.show(mean, column.unit), detail)


def _by_machine(load: MachineLoad) -> Table:
    means = load.summary.pivot("name", index="source", values="mean")
    means = means.with_columns(source=pl.Series(map(os.path.basename, means["source"])))
    columns = [column for column in _HEADLINES if column.key in means.columns]
    if columns:
        means = means.sort(columns[0].key, descending=True, nulls_last=True)
    return Table("Each machine", means, [Column("source", "Counters file"), *columns])


def _series(load: MachineLoad, resource: _Resource, machines: int) -> Iterator[Series]:
    for gauge, label in resource.gauges.items():
        points = over_time(load, gauge, _MOST_POINTS)
        if points.height:
            yield Series(label, points["time_ns"], points["mean"], "line", gauge)
        if points.height and machines > 1:
            name = f"{label}, highest machine"
            yield Series(name, points["time_ns"], points["highest"], "dashed", gauge)


def _chart(load: MachineLoad, resource: _Resource, series: list[Series]) -> Chart:
    if load.capture_ns:
        top = 100 if resource.unit == "percent" else max(max(line.y) for line in series) or 1
        start, end = load.capture_ns
        outline = [start, start, end, end], [0, top, top, 0]
        series = [*series, Series("captured steps", *outline, "dashed", "annotation")]
    thinned = load.samples["time_ns"].n_unique() > _MOST_POINTS
    note = "Each point is the mean of several samples." if thinned else ""
    return Chart(
        resource.title,
        series,
        Axis("Time since the first sample", "ns"),
        Axis(resource.title, resource.unit),
        note=f"{resource.note} {note}".strip(),
    )
