"""Rows of `ops`, merged over ranks, devices and runs."""

import polars as pl

from stallmap.model.profile import Profile, plain_text
from stallmap.topics.kernels.analysis.op_totals import total_ops


def _sum(column: str) -> pl.Expr:
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum())


def with_every_launcher(ops: pl.DataFrame, profile: Profile) -> pl.DataFrame:
    """Where a kernel has several, `launched_by` lists them with their shares of its time."""
    time = pl.col("time")
    pairs = plain_text(profile.reduce(total_ops)["launchers"]).drop_nulls("by")
    pairs = pairs.group_by("name", "by").agg(time.sum()).sort(-time, "by")
    several = pairs.filter(pl.len().over("name") > 1, time.sum().over("name") > 0)
    share = 100 * time / time.sum().over("name")
    percent = pl.when(share < 0.5).then(pl.lit("<1")).otherwise(share.round().cast(pl.Int32))
    lists = (
        several.select("name", each=pl.format("{} ({}%)", "by", percent))
        .group_by("name")
        .agg(pl.col("each").str.join(", "), kind=pl.lit("device"))
    )
    joined = ops.join(lists, on=("kind", "name"), how="left", maintain_order="left")
    return joined.with_columns(launched_by=pl.coalesce("each", "launched_by")).drop("each")


def top_ops(ops: pl.DataFrame) -> pl.DataFrame:
    """A row for each name, the most time first. `share` is of its kind's self time, or total.

    Percentiles cannot be merged, so `median_ns` is the median of the `parts`' medians, and `p90_ns`
    and `p99_ns` are those of the worst part.
    """
    own = pl.coalesce("self_ns", "total_ns")
    merged = ops.group_by("kind", "category", "name").agg(
        *map(_sum, ("calls", "total_ns", "self_ns", "bytes", "device_ns")),
        pl.col("median_ns").median(),
        pl.col("min_ns").min(),
        pl.col("p90_ns", "p99_ns", "max_ns").max(),
        pl.col("launched_by").sort_by("total_ns", descending=True).drop_nulls().first(),
        parts=pl.len(),
        runs=pl.col("run").n_unique(),
    )
    # Without self times, ranges enclose the host's other rows, and have a total of their own.
    enclosing = pl.col("self_ns").is_null() & pl.col("category").eq_missing("annotation")
    whole = own.sum().over("kind", enclosing)
    return merged.with_columns(
        share=pl.when(whole > 0).then(own / whole),
        avg_ns=pl.when(pl.col("calls") > 0).then(pl.col("total_ns") / pl.col("calls")),
    ).sort(own, "name", "category", descending=[True, False, False], nulls_last=True)
