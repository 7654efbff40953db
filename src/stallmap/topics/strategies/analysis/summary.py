"""One row for each combination of settings that was measured, scaled to the whole data set."""

import polars as pl

from stallmap.topics.strategies.analysis.goal import DataSet

SETTINGS = (
    "strategy",
    "compression",
    "threads",
    "shards",
    "samples",
    "storage_type",
    "batch_size",
    "prefetch",
    "system_cache",
    "application_cache",
)


def settings_without(*names: str) -> list[str]:
    return [name for name in SETTINGS if name not in names]


def mark_passes(trials: pl.DataFrame) -> pl.DataFrame:
    """The trials with every setting, their throughput, and whether each is `ranked`.

    The passes that found the page cache filled are ranked only where there is no other kind.
    """
    samples = pl.col("samples").cast(pl.Float64)
    rows = trials.with_columns(
        pl.col("system_cache").fill_null(False),
        application_cache=pl.col("cache") == "application",
        sps=pl.coalesce("reported_sps", samples * 1e9 / pl.col("online_ns")),
        online_ns=pl.coalesce("online_ns", samples * 1e9 / pl.col("reported_sps")),
    ).filter(pl.col("sps").is_finite() & (pl.col("sps") > 0))
    # With both caches on, only a missing offline time tells a later pass from the first.
    later = pl.col("application_cache") & pl.col("system_cache") & pl.col("offline_ns").is_null()
    warm = (pl.col("cache") == "warm") | later
    return rows.with_columns(warm=warm).with_columns(
        ranked=~pl.col("warm") | pl.col("warm").all().over(SETTINGS)
    )


def summarise(passes: pl.DataFrame, data_set: DataSet) -> pl.DataFrame:
    """Means and spreads over repeats. `full_` columns are for the whole data set.

    Where its size is unknown they are for the largest number of samples that was measured, since
    the costs of 500 and of 8,000 samples cannot be compared as they are.
    """
    sps, online, offline = (
        pl.col(name).filter("ranked") for name in ("sps", "online_ns", "offline_ns")
    )
    means = passes.group_by(SETTINGS, maintain_order=True).agg(
        cache=pl.col("cache").filter("ranked").first(),
        runs=pl.len(),
        repeats=pl.col("ranked").sum(),
        throughput_sps=sps.mean(),
        throughput_std_sps=sps.std(),
        throughput_min_sps=sps.min(),
        throughput_max_sps=sps.max(),
        warm_throughput_sps=pl.col("sps").filter("warm").mean(),
        offline_ns=offline.mean(),
        offline_std_ns=offline.std(),
        offline_min_ns=offline.min(),
        offline_max_ns=offline.max(),
        online_ns=online.mean(),
        online_std_ns=online.std(),
        stored_bytes=pl.col("stored_bytes").filter("ranked").mean(),
    )
    # A strategy that stores nothing still needs its source, which every other one can delete.
    online_only = pl.col("stored_bytes") == 0
    source_bytes = pl.lit(data_set.sample_bytes, pl.Float64)
    full = pl.col("samples").max() if data_set.samples is None else pl.lit(data_set.samples)
    scale = pl.col("full_samples") / pl.col("samples")
    return means.with_columns(
        fully_online=online_only.fill_null(False),
        stored_bytes=pl.when(online_only)
        .then(source_bytes * pl.col("samples"))
        .otherwise("stored_bytes"),
        full_samples=full.cast(pl.Float64),
    ).with_columns(
        full_offline_ns=pl.col("offline_ns") * scale,
        full_online_ns=pl.col("online_ns") * scale,
        full_stored_bytes=pl.when("fully_online")
        .then(source_bytes * pl.col("full_samples"))
        .otherwise(pl.col("stored_bytes") * scale),
    )


def with_baseline(
    rows: pl.DataFrame, baseline: pl.DataFrame, on: list[str], **measures: pl.Expr
) -> pl.DataFrame:
    """Each row with `measures`, aggregated over the baseline rows that share its `on` columns."""
    aggregated = baseline.group_by(on).agg(**measures)
    return rows.join(aggregated, on=on, how="left", nulls_equal=True, maintain_order="left")
