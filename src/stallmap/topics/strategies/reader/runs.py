"""The run table, into `trials`."""

import polars as pl

from stallmap.io.delimited import TextTable
from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.units import counted, listed
from stallmap.topics.strategies.layout import FULLY_ONLINE, MB, RUN_COLUMNS
from stallmap.topics.strategies.reader import cells

_MEASURES = {
    "offline_processing_and_save_time_s": "offline_ns",
    "shard_cum_size_MB": "stored_bytes",
    "online_processing_time_s": "online_ns",
    "throughput_sps": "reported_sps",
}


def read_runs(source: Source) -> Reading:
    table, cut = cells.whole_rows(source, RUN_COLUMNS)
    if not len(table):
        raise source.error("it has a header but no complete row")
    rows = _columns(table)
    timed = rows["online_ns"].is_not_null() | rows["reported_sps"].is_not_null()
    if not timed.any():
        raise source.error("no row has an online_processing_time_s or a throughput_sps")
    warnings = list(cut)
    if len(untimed := table.lines.filter(~timed)):
        left = counted(len(untimed), "row")
        warnings.append(f"{left} without a time left out (line {listed(untimed)})")
    for column, name in _MEASURES.items():
        if len(lines := table.lines.filter(timed & rows[name].is_null())):
            warnings.append(f"column {column} has no number on line {listed(lines)}")
    return Reading(
        source=source.path,
        tables={"trials": _trials(rows).filter(timed)},
        facts=cells.layout(table),
        warnings=tuple(warnings),
        skipped_records=len(cut) + len(untimed),
    )


def _columns(table: TextTable) -> pl.DataFrame:
    table.reject("split_name", table.text("split_name").is_null(), "is empty")
    online_ns = cells.amount(table, "online_processing_time_s", 1e9)
    table.reject("online_processing_time_s", online_ns == 0, "is not above 0")
    throughput = table.number("throughput_sps")
    table.reject("throughput_sps", throughput <= 0, "is not above 0")
    table.reject("throughput_sps", throughput > 1e18, "is too large")
    return cells.settings(table).with_columns(
        sample_count=cells.count(table, "sample_count", 1),
        runs_count=cells.count(table, "runs_count"),
        runs_total=cells.count(table, "runs_total"),
        offline_ns=cells.amount(table, "offline_processing_and_save_time_s", 1e9),
        stored_bytes=cells.amount(table, "shard_cum_size_MB", MB),
        online_ns=online_ns,
        reported_sps=throughput,
    )


def _trials(rows: pl.DataFrame) -> pl.DataFrame:
    # One strategy object can be profiled at several sample counts. `runs_count` then goes on
    # counting, while the activity table and the dropping of the page cache start again from 0.
    first = pl.col("runs_count").min().over("ueid", "sample_count")
    earlier = pl.when(first > pl.col("runs_count").min().over("ueid")).then(first).otherwise(0)
    rows = rows.with_columns(run=pl.col("runs_count") - earlier)
    # Such a run reads the files of run 0, and its zeros mean "not redone".
    again = pl.col("system_cache_enabled").fill_null(False) & (pl.col("run") > 0)
    stores = pl.col("split_name") != FULLY_ONLINE
    return rows.select(
        strategy="split_name",
        threads="thread_count",
        samples="sample_count",
        compression="compression_type",
        cache=pl.when("application_cache_enabled")
        .then(pl.lit("application"))
        .when(again)
        .then(pl.lit("warm"))
        .otherwise(pl.lit("cold")),
        repeat="runs_count",
        offline_ns=pl.when(~again | (pl.col("offline_ns") > 0)).then("offline_ns"),
        online_ns="online_ns",
        stored_bytes=pl.when(~stores)
        .then(0)
        .when(~again | (pl.col("stored_bytes") > 0))
        .then("stored_bytes"),
        shards="shard_count",
        trial=cells.trial_id(pl.col("run")),
        reported_sps="reported_sps",
        storage_type="storage_type",
        system_cache="system_cache_enabled",
        batch_size="batch_count",
        prefetch="prefetch_count",
        instance="ueid",
        instance_runs="runs_total",
        created="creation_timestamp",
    )
