"""Calls that stalled, and messages too small to be worth sending alone."""

import polars as pl

from stallmap.topics.comms.analysis.fit import KEYS
from stallmap.topics.comms.analysis.messages import MESSAGE

STALL_RATIO = 10
STALL_LEAST_NS = 1_000_000
SMALL_BYTES = 64 * 1024
"""Without a fitted latency, a message up to this size counts as latency-bound."""
LATENCY_SHARE = 0.8


def stalls(calls: pl.DataFrame, by_size: pl.DataFrame) -> pl.DataFrame:
    """Calls far slower than the median of their kind, the longest excess first."""
    typical = by_size.filter(pl.col("calls") >= 3).select(*MESSAGE, median_ns="typical_ns")
    duration, median = pl.col("duration_ns"), pl.col("median_ns")
    return (
        calls.filter(duration > STALL_LEAST_NS)
        .join(typical, on=MESSAGE, nulls_equal=True)
        .filter(duration > STALL_RATIO * median, duration - median > STALL_LEAST_NS)
        .with_columns(excess_ns=((duration - median) * pl.col("count")).cast(pl.Int64))
        .select("rank", "step", "line", "span_id", "label", *MESSAGE, duration, median, "excess_ns")
        .sort("excess_ns", "line", descending=[True, False])
    )


def latency_bound(by_size: pl.DataFrame, fits: pl.DataFrame, periods: int) -> pl.DataFrame:
    """For each operation and group, its calls whose time is mostly latency.

    `saving_ns` is what sending them as one message would save in each of the `periods` (steps
    times ranks), and `calls` is their number in each.
    """
    latency, median = pl.col("latency_ns"), pl.col("typical_ns")
    small = pl.col("bytes") <= SMALL_BYTES
    bound = pl.when(latency.is_null()).then(small).otherwise(latency >= LATENCY_SHARE * median)
    # Where time does not grow with size, the fit cannot tell latency from waiting for a peer.
    believable = small | pl.col("algbw").is_not_null()
    hidden = (pl.col("total_ns") == 0).fill_null(False)
    rows = by_size.join(
        fits.select(*KEYS, "latency_ns", "algbw"), on=KEYS, how="left", nulls_equal=True
    ).filter(bound.fill_null(small), believable, ~hidden, pl.col("op") != "barrier")
    each = pl.min_horizontal(latency, median)
    groups = rows.group_by("op", "group_name").agg(
        calls=pl.col("calls").sum() / periods,
        max_bytes=pl.col("bytes").max(),
        latency_ns=pl.when(each.is_not_null().any()).then(
            (each * pl.col("calls")).sum() / pl.col("calls").sum()
        ),
    )
    return (
        groups.filter(pl.col("calls") > 1)
        .with_columns(saving_ns=(pl.col("calls") - 1) * latency)
        .sort("saving_ns", "calls", "op", descending=[True, True, False], nulls_last=True)
    )
