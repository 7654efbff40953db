"""What totals without a timeline say about a GPU: its time by kind of work, and its signals."""

import polars as pl

from stallmap.model.profile import Profile
from stallmap.model.tables.spans import DOWNLOAD, UPLOAD

WORK = {
    "compute_ns": "Kernels",
    "comm_ns": "Collectives",
    "to_device_ns": "Copies to the GPU",
    "to_host_ns": "Copies to the host",
    "on_device_ns": "Fills and copies on the GPU",
}
"""Columns of `work_totals` that add up to `device_ns`."""

_NAME, _TIME, _CALLS = pl.col("name"), pl.col("total_ns"), pl.col("calls")
_CATEGORY = pl.col("category")


def summarised_ops(profile: Profile) -> pl.DataFrame:
    """The `ops` of runs whose files state GPU totals, with each device row's column of `WORK`."""
    ops = profile.stored("ops")
    summarised = ops.filter(pl.col("kind") == "device")["run"].unique()
    is_memory = _CATEGORY.eq_missing("memory")
    work = (
        pl.when(pl.col("kind") != "device")
        .then(None)
        .when(_CATEGORY.eq_missing("comm"))
        .then(pl.lit("comm_ns"))
        .when(is_memory & _NAME.str.contains(UPLOAD))
        .then(pl.lit("to_device_ns"))
        .when(is_memory & _NAME.str.contains(DOWNLOAD))
        .then(pl.lit("to_host_ns"))
        .when(is_memory)
        .then(pl.lit("on_device_ns"))
        .otherwise(pl.lit("compute_ns"))
    )
    return ops.filter(pl.col("run").is_in(summarised.implode())).with_columns(work=work)


def work_totals(profile: Profile) -> pl.DataFrame:
    """A row a run: `WORK`, `device_ns`, its biggest kernel, and its launches and waits."""
    ops, work = profile.memo(summarised_ops), pl.col("work")
    kernel, api = work == "compute_ns", pl.col("kind") == "api"
    launch = api & _NAME.str.contains("Launch")
    biggest = _TIME.filter(kernel).arg_max()
    totals = ops.group_by("run", maintain_order=True).agg(
        pl.col("source").first(),
        *(_TIME.filter(work == column).sum().alias(column) for column in WORK),
        device_ns=_TIME.filter(work.is_not_null()).sum(),
        kernels=_CALLS.filter(kernel).sum(),
        kernel_names=kernel.sum(),
        copies=_CALLS.filter(work.is_in(["to_device_ns", "to_host_ns"])).sum(),
        longest_copy_ns=pl.col("max_ns").filter(work.is_in(["to_device_ns", "to_host_ns"])).max(),
        top_name=_NAME.filter(kernel).get(biggest),
        top_ns=_TIME.filter(kernel).max(),
        top_calls=_CALLS.filter(kernel).get(biggest),
        launches=_CALLS.filter(launch).sum(),
        # A first launch also loads or compiles its module, which can take longer than all others.
        launch_ns=(_TIME - pl.col("max_ns").fill_null(0)).filter(launch).sum(),
        waits=_CALLS.filter(api & _NAME.str.contains("Synchronize")).sum(),
        uploads=_CALLS.filter(work == "to_device_ns").sum(),
        longest_call_ns=pl.col("max_ns").filter(api).max(),
        longest_call=_NAME.filter(api).get(pl.col("max_ns").filter(api).arg_max()),
    )
    migrations = (
        unified_memory(profile)
        .filter(_NAME.str.contains(UPLOAD) | _NAME.str.contains(DOWNLOAD))
        .group_by("run")
        .agg(migration_ns=pl.col("ns").sum(), migrations=pl.col("count").sum())
    )
    totals = totals.filter(pl.col("device_ns") > 0)
    return totals.join(migrations, on="run", how="left", maintain_order="left")


def signals(profile: Profile) -> pl.DataFrame:
    """`device`, `name`, `unit`, `avg`, `min`, `max` and `runs`, over all runs. Power is in W."""
    statistic, value = pl.col("statistic"), pl.col("value")
    in_milliwatts = pl.col("unit").eq_missing("mW")
    return (
        profile.counters.filter(
            statistic.is_in(["avg", "min", "max"]), pl.col("device").is_not_null()
        )
        .with_columns(
            value=pl.when(in_milliwatts).then(value / 1000).otherwise(value),
            unit=pl.col("unit").replace({"mW": "W", "C": "°C"}),
        )
        .group_by("device", "name", "unit", maintain_order=True)
        .agg(
            avg=value.filter(statistic == "avg").mean(),
            min=value.filter(statistic == "min").min(),
            max=value.filter(statistic == "max").max(),
            runs=pl.col("run").n_unique(),
        )
        .sort("device", maintain_order=True)
    )


def unified_memory(profile: Profile) -> pl.DataFrame:
    """`run`, `device`, `name`, and the `count`, `bytes` and `ns` of each kind of event."""
    prefix = "unified memory: "
    return (
        profile.counters.filter(pl.col("statistic") == "total", _NAME.str.starts_with(prefix))
        .group_by("run", "device", _NAME.str.strip_prefix(prefix), maintain_order=True)
        .agg(
            pl.col("value").filter(pl.col("unit") == unit).first().alias(unit)
            for unit in ("count", "bytes", "ns")
        )
    )


def profiler_warnings(profile: Profile) -> pl.DataFrame:
    """Each `warning` that the profiler itself gave, with the `runs` that have it."""
    said = profile.facts.filter(_NAME == "profiler_warning")
    grouped = said.group_by(warning="value", maintain_order=True).agg(runs="run")
    return grouped.sort(pl.col("runs").list.len(), descending=True, maintain_order=True)
