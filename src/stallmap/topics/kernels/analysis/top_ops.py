"""Rows of `ops`, merged over ranks, devices and runs."""

import polars as pl


def _sum(column: str) -> pl.Expr:
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum())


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
