"""What held each strategy back, judged from the machine's activity during its online passes."""

from typing import Any

import polars as pl

from stallmap.topics.strategies.analysis.summary import SETTINGS, with_baseline

GAUGES = ("cpu_busy", "cpu_iowait", "disk_read", "network_read")
_SATURATED = 80.0
"""Percent of the CPU that a pass could use, above which it is CPU-bound."""
_SLACK = 50.0
_IO_WAIT = 10.0
_BACKGROUND = 1e6
"""Bytes a second that an idle machine may read."""
_HEAVY = 100e6
"""Bytes a second that fill a hard disk or a gigabit link."""
_NEAR_CEILING = 0.85
_LEAST_READINGS = 2


def machine_readings(counters: pl.DataFrame) -> pl.DataFrame:
    """The readings of trials, with `cpu_busy` added where a file has only its parts."""
    readings = counters.filter(pl.col("trial").is_not_null(), pl.col("time_ns").is_not_null())
    readings = readings.select("trial", "time_ns", "name", "value")
    name, value = pl.col("name"), pl.col("value")
    user, system, idle, wait, busy = (
        value.filter(name == f"cpu_{part}").mean()
        for part in ("user", "system", "idle", "iowait", "busy")
    )
    derived = (
        readings.filter(name.str.starts_with("cpu_"))
        .group_by("trial", "time_ns", maintain_order=True)
        .agg(
            value=pl.when(busy.is_null()).then(
                pl.coalesce(user + system, 100 - idle - wait.fill_null(0))
            )
        )
        .drop_nulls()
        .select("trial", "time_ns", name=pl.lit("cpu_busy"), value=value)
    )
    return pl.concat([readings, derived])


def with_bounds(
    rows: pl.DataFrame, passes: pl.DataFrame, readings: pl.DataFrame, cores: int | None
) -> pl.DataFrame:
    """The rows with their mean activity, `bound_by`, and whether the evidence settles it."""
    values = {gauge: pl.col("value").filter(pl.col("name") == gauge) for gauge in GAUGES}
    means = {g: pl.when(v.len() >= _LEAST_READINGS).then(v.mean()) for g, v in values.items()}
    rows = with_baseline(rows, _online_readings(passes, readings), list(SETTINGS), **means)
    read = pl.max_horizontal("disk_read", "network_read")
    channel = pl.when(read == pl.col("disk_read")).then(pl.lit("disk")).otherwise(pl.lit("network"))
    near = pl.col("read") >= _NEAR_CEILING * pl.col("read").max()
    # Two strategies differ in bytes a sample, so one top byte rate for both is the link's limit.
    at_ceiling = near & (pl.col("strategy").filter(near).n_unique() > 1)
    evidence = rows.select(
        "strategy", "storage_type", "threads", "cpu_busy", "cpu_iowait", read=read, channel=channel
    ).with_columns(
        at_ceiling=at_ceiling.over("channel", "storage_type"),
        cores=pl.lit(cores) if cores else pl.col("threads").max().clip(lower_bound=1),
    )
    verdicts = [_judge(row, cores is not None) for row in evidence.iter_rows(named=True)]
    schema = pl.Schema({"bound_by": pl.String(), "bound_sure": pl.Boolean()})
    return rows.hstack(pl.DataFrame(verdicts, schema=schema, orient="row"))


def _online_readings(passes: pl.DataFrame, readings: pl.DataFrame) -> pl.DataFrame:
    """A series ends with its online pass, and may start with the offline phase."""
    end, online, offline = pl.col("end_ns"), pl.col("online_ns"), pl.col("offline_ns").fill_null(0)
    start = (
        pl.when(end >= offline + online / 2)
        .then(pl.max_horizontal(offline, end - online))
        .when((end - online).abs() <= online / 4)
        .then(0)
    )
    windows = (
        passes.filter("ranked")
        .join(readings.group_by("trial").agg(end_ns=pl.col("time_ns").max()), on="trial")
        .select(*SETTINGS, "trial", start_ns=start)
    )
    # A reading covers the time before it. dstat's first one is even a mean since boot.
    return (
        readings.filter(pl.col("name").is_in(GAUGES))
        .join(windows, on="trial")
        .filter(pl.col("time_ns") > pl.col("start_ns"))
    )


def _judge(row: dict[str, Any], cores_known: bool) -> tuple[str | None, bool | None]:
    """Without a core count, the most threads that were tried stand in for it."""
    busy, one_core = row["cpu_busy"], 100 / row["cores"]
    usable = min(1.0, max(row["threads"] or 0, 1) / row["cores"])
    if busy is not None and busy >= _SATURATED * usable:
        return "cpu", cores_known or busy >= _SATURATED
    if (row["read"] or 0) < _BACKGROUND:
        return None, None
    if (row["cpu_iowait"] or 0) >= _IO_WAIT or row["at_ceiling"]:
        return row["channel"], busy is not None
    # A step that holds the interpreter lock also leaves the CPU idle, but for exactly one core.
    if busy is not None and busy < _SLACK * usable:
        locked = abs(busy / one_core - 1) <= 0.25 and row["read"] < _HEAVY
        return (None, None) if locked else (row["channel"], False)
    return None, None
