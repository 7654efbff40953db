"""What one setting changes when the others stay the same, and when preparing pays off."""

import polars as pl

from stallmap.topics.strategies.analysis.summary import settings_without, with_baseline

_SPS = pl.col("throughput_sps")


def with_compression_effects(rows: pl.DataFrame) -> pl.DataFrame:
    """Compressed rows against the same settings without compression."""
    plain = pl.col("compression") == "none"
    joined = with_baseline(
        rows,
        rows.filter(plain),
        [*settings_without("compression"), "cache"],
        plain_sps=_SPS.mean(),
        plain_bytes=pl.col("stored_bytes").mean(),
        plain_offline=pl.col("offline_ns").mean(),
    )
    applies = ~plain & ~pl.col("fully_online")
    return joined.with_columns(
        space_saving=pl.when(applies).then(1 - pl.col("stored_bytes") / pl.col("plain_bytes")),
        compression_speedup=pl.when(applies).then(_SPS / pl.col("plain_sps")),
        compression_offline_ratio=pl.when(applies & (pl.col("plain_offline") > 0)).then(
            pl.col("offline_ns") / pl.col("plain_offline")
        ),
    ).drop("plain_sps", "plain_bytes", "plain_offline")


def with_cache_effects(rows: pl.DataFrame) -> pl.DataFrame:
    """Warm and application-cached passes against cold ones, and the first epoch's time.

    An application cache is filled by an uncached epoch, which its own trials do not time.
    """
    cached = pl.col("application_cache")
    cold = pl.col("cache") == "cold"
    joined = with_baseline(
        rows,
        rows.filter(~cached),
        settings_without("system_cache", "application_cache"),
        cold_sps=_SPS.filter(cold).mean(),
        uncached_ns=pl.col("full_online_ns").mean(),
    )
    return joined.with_columns(
        warm_speedup=pl.when(cold).then(pl.col("warm_throughput_sps") / _SPS),
        application_speedup=pl.when(cached).then(_SPS / pl.col("cold_sps")),
        first_epoch_ns=pl.when(cached).then("uncached_ns").otherwise("full_online_ns"),
    ).drop("cold_sps", "uncached_ns")


def with_thread_effects(rows: pl.DataFrame) -> pl.DataFrame:
    """Each row against one thread, or else the fewest. Shards usually vary with the threads."""
    alike = [*settings_without("threads", "shards"), "cache"]
    threads = pl.col("threads")
    fewest = threads.filter(threads > 0).min().over(alike)
    joined = with_baseline(
        rows,
        rows.filter(threads == fewest, threads.n_unique().over(alike) > 1),
        alike,
        base_threads=threads.first(),
        base_sps=_SPS.mean(),
    )
    return joined.with_columns(thread_speedup=_SPS / pl.col("base_sps")).drop("base_sps")


def with_payoff(rows: pl.DataFrame, epochs: int | None) -> pl.DataFrame:
    """The time to finish, and the first epoch by whose end a strategy has caught up.

    It races the fastest uncached, fully online row on the same kind of storage.
    """
    epoch, first = pl.col("full_online_ns"), pl.col("first_epoch_ns")
    joined = with_baseline(
        rows,
        rows.filter("fully_online", ~pl.col("application_cache")),
        ["storage_type"],
        online_epoch_ns=epoch.min(),
        online_sps=_SPS.max(),
    )
    extra = pl.col("full_offline_ns") + first - epoch
    saved = pl.col("online_epoch_ns") - epoch
    return joined.with_columns(
        total_ns=extra + epoch * pl.lit(epochs, pl.Float64),
        payoff_epoch=pl.when(saved > 0)
        .then((extra / saved).ceil().clip(lower_bound=1))
        .cast(pl.Int64, strict=False),
        speedup_over_online=_SPS / pl.col("online_sps"),
    ).drop("online_epoch_ns", "online_sps")
