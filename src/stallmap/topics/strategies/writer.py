"""`trials` and their `counters` in PRESTO's two CSV files, under its column and file names."""

import os
import re
import zlib
from collections.abc import Callable
from datetime import datetime

import polars as pl

from stallmap.io.atomic import atomic_folder
from stallmap.model import tables
from stallmap.model.errors import UsageError
from stallmap.report.spreadsheet import write_csv
from stallmap.topics.strategies import layout
from stallmap.topics.strategies.analysis.summary import SETTINGS

_MOST_NAMED = 12
"""Sample or thread counts in a file name, which may have 255 bytes."""
_TRIAL_ID = r"^(?<ueid>.+)/(?<sample_count>\d+)/(?<run>\d+)$"
_ALL_SETTINGS = (*layout.ACTIVITY_SETTINGS, *layout.OPTIONAL_SETTINGS)


def write_presto(
    folder: str,
    trials: pl.DataFrame,
    counters: pl.DataFrame | None = None,
    *,
    prefix: str | None = None,
    facts: pl.DataFrame | None = None,
    check: Callable[[str], None] | None = None,
) -> list[str]:
    """Write both files and return their paths. `check` may refuse a path before either is written.

    PRESTO's analysis opens the activity table even when it has no use for it, so that file is
    written without rows where nothing was sampled.
    """
    if prefix is not None and re.search(r"[/\\\x00]", prefix):
        raise UsageError(f"--prefix is a part of a file name, so it cannot be {prefix!r}")
    facts = tables.empty("facts") if facts is None else facts
    counters = tables.conform("counters", pl.DataFrame() if counters is None else counters)
    runs = _runs(tables.conform("trials", trials))
    optional = _optional_settings(runs, facts)
    files = {
        _name(prefix, "cum-df", runs): runs.select(*layout.RUN_COLUMNS, *optional),
        _name(prefix, "cum-dstat-df", runs): _activity(counters, runs, facts, optional),
    }
    paths = [os.path.join(folder, name) for name in files]
    if check is not None:
        for path in paths:
            check(path)
    with atomic_folder(folder) as scratch:
        for name, frame in files.items():
            with (scratch / name).open("wb") as out:
                write_csv(_as_pandas_reads(frame), out)
    return paths


def _runs(trials: pl.DataFrame) -> pl.DataFrame:
    rows = trials.with_columns(application_cache=pl.col("cache") == "application")
    own_id = pl.col("trial").str.extract_groups(_TRIAL_ID).struct
    rows = rows.with_columns(run=own_id.field("run").cast(pl.Int64, strict=False))
    from_presto = rows.select(own_id.field("ueid") == pl.col("instance")).to_series()
    from_presto = from_presto.fill_null(False)
    rows = pl.concat(
        [rows.filter(from_presto), _in_series(rows.filter(~from_presto))], how="vertical_relaxed"
    )
    reread = pl.col("system_cache") & (pl.col("run") > 0)
    online_s = pl.coalesce(pl.col("online_ns") / 1e9, pl.col("samples") / pl.col("reported_sps"))
    return rows.select(
        "trial",
        "run",
        offline_processing_and_save_time_s=pl.coalesce(
            pl.col("offline_ns") / 1e9, pl.when(reread).then(0.0)
        ),
        shard_count=pl.coalesce("shards", "threads"),
        thread_count="threads",
        shard_cum_size_MB=pl.coalesce(
            pl.col("stored_bytes") / layout.MB, pl.when(reread).then(0.0)
        ),
        sample_count="samples",
        online_processing_time_s=online_s,
        throughput_sps=pl.coalesce("reported_sps", pl.col("samples") / online_s),
        runs_count="repeat",
        runs_total="instance_runs",
        ueid="instance",
        split_name="strategy",
        creation_timestamp=pl.col("created").fill_null(f"{datetime.now():%Y-%m-%d-%H:%M:%S}"),
        compression_type="compression",
        storage_type="storage_type",
        application_cache_enabled="application_cache",
        system_cache_enabled=pl.col("system_cache").fill_null(False),
        batch_count="batch_size",
        prefetch_count="prefetch",
    )


def _in_series(rows: pl.DataFrame) -> pl.DataFrame:
    """Other trials in PRESTO's series, where only run 0 is cold once the page cache is in use."""
    warm = pl.col("cache") == "warm"
    rows = rows.with_columns(system_cache=warm.any().over(SETTINGS))
    series = pl.when("system_cache").then((~warm).cum_sum().over(SETTINGS)).otherwise(0)
    number = rows.select(pl.struct(*SETTINGS, series=series).rank("dense")).to_series()
    # Consecutive ids cannot collide, and their start differs from one measurement to the next.
    start = zlib.crc32(repr(rows["online_ns"].to_list()).encode())
    ids = pl.Series([f"{(start + n) % 16**6:06x}" for n in number], dtype=pl.String)
    run = (pl.int_range(pl.len()) + warm.first()).over("instance")
    return rows.with_columns(instance=ids).with_columns(
        run=run, repeat=run, instance_runs=pl.len().over("instance")
    )


def _optional_settings(runs: pl.DataFrame, facts: pl.DataFrame) -> tuple[str, ...]:
    """The widest layout among the inputs, or the newest if one of them was no run table."""
    stated = facts.filter(pl.col("name") == "presto_optional_settings")["value"]
    counts = stated.cast(pl.Int64, strict=False).drop_nulls().to_list()
    foreign = ~pl.col("trial").str.starts_with(pl.col("ueid") + "/").fill_null(False)
    if not counts or not runs.filter(foreign).is_empty():
        return layout.OPTIONAL_SETTINGS
    return layout.OPTIONAL_SETTINGS[: max(counts)]


def _activity(
    counters: pl.DataFrame, runs: pl.DataFrame, facts: pl.DataFrame, optional: tuple[str, ...]
) -> pl.DataFrame:
    readings = counters.filter(pl.col("trial").is_not_null(), pl.col("time_ns").is_not_null())
    present = set(readings["name"].unique())

    def value(name: str) -> pl.Expr:
        return pl.col("value").filter(pl.col("name") == name).first()

    values = {
        column: value(gauge.name) / gauge.scale
        for column, gauge in layout.GAUGES.items()
        if gauge.name in present or column in layout.TRAFFIC
    }
    if "cpu_busy" in present:
        idle = 100 - value("cpu_busy") - value("cpu_iowait").fill_null(0)
        values["cpu_idle_in_percent"] = pl.coalesce(value("cpu_idle"), idle.clip(lower_bound=0))
    moments = readings.group_by("trial", "time_ns", maintain_order=True).agg(**values)
    known = runs.select("trial", "run", "sample_count", *_ALL_SETTINGS)
    settings = pl.concat([known, _orphans(moments["trial"], facts, known.schema)])
    return moments.join(
        settings.unique("trial", keep="first"), on="trial", maintain_order="left"
    ).select(
        (pl.col("time_ns") / 1e9).alias("rel_time_s"),
        *layout.TRAFFIC,
        "run",
        "sample_count",
        *layout.ACTIVITY_SETTINGS,
        *(column for column in layout.OPTIONAL_GAUGES if column in values),
        *optional,
    )


def _orphans(trials: pl.Series, facts: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """The settings of activity that came without its run table."""
    shape = pl.Struct({name: schema[name] for name in _ALL_SETTINGS})
    stated = facts.filter(pl.col("name") == layout.SETTINGS_FACT)["value"].str.json_decode(shape)
    ids = (
        trials.unique()
        .to_frame()
        .with_columns(pl.col("trial").str.extract_groups(_TRIAL_ID).alias("id"))
    )
    joined = ids.unnest("id").join(stated.struct.unnest(), on="ueid")
    return joined.select(pl.col(name).cast(dtype, strict=False) for name, dtype in schema.items())


def _name(prefix: str | None, table: str, runs: pl.DataFrame) -> str:
    def counts(column: str) -> str:
        values = runs[column].unique(maintain_order=True).drop_nulls().to_list()
        ends = values if len(values) <= _MOST_NAMED else (min(values), max(values))
        return "-".join(map(str, ends))

    # The time comes from a user's file, and a spreadsheet may have given it slashes.
    time = re.sub(r"[^\w:-]", "-", runs["creation_timestamp"][0], flags=re.ASCII)[:32]
    samples, threads = f"samples-{counts('sample_count')}", f"threads-{counts('thread_count')}"
    return "_".join(filter(None, [prefix, time, table, samples, threads])) + ".csv"


def _as_pandas_reads(frame: pl.DataFrame) -> pl.DataFrame:
    """Python's spelling of flags, and no digits that only scaling the units added."""
    return frame.with_columns(
        pl.col(pl.Boolean).cast(pl.String).str.to_titlecase(), pl.col(pl.Float64).round_sig_figs(15)
    )
