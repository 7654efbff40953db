"""`trials`: a row is one run of a preprocessing strategy."""

import polars as pl

SCHEMA = pl.Schema(
    {
        "strategy": pl.String,
        "threads": pl.Int32,
        "samples": pl.Int64,
        "compression": pl.String,  # "none" without any
        "cache": pl.String,  # cold, warm or application
        "repeat": pl.Int32,
        "offline_ns": pl.Int64,  # null where an earlier run's files were read again
        "online_ns": pl.Int64,
        "stored_bytes": pl.Int64,  # 0 for a strategy that stores nothing
        "shards": pl.Int32,
        "trial": pl.String,  # joins the readings in `counters` that were taken during it
        "reported_sps": pl.Float64,  # the file's own throughput
        "storage_type": pl.String,
        "system_cache": pl.Boolean,  # the page cache was left filled between its repeats
        "batch_size": pl.Int32,
        "prefetch": pl.Int32,
        "instance": pl.String,  # the file's id for one series of repeats
        "instance_runs": pl.Int32,  # how many runs the file says that the series has
        "created": pl.String,  # YYYY-MM-DD-HH:MM:SS, in the recording machine's time zone
    }
)
