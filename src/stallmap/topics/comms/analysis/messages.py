"""Counts, sizes and times of collectives, by operation, group, size and step."""

import polars as pl

from stallmap.model.tables.collectives import bus_factor

GROUP = ("op", "group_name")
MESSAGE = (*GROUP, "group_size", "bytes")
"""Calls that agree in these should take the same time."""

_CALLS = pl.col("count")


def _known_sum(values: pl.Expr) -> pl.Expr:
    return pl.when(values.is_not_null().any()).then(values.sum())


def totals(calls: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Calls, bytes and time for each combination of the keys, in their order."""
    return (
        calls.group_by(keys)
        .agg(
            calls=_CALLS.sum(),
            total_bytes=_known_sum(pl.col("bytes") * _CALLS),
            total_ns=_known_sum(pl.col("duration_ns") * _CALLS),
        )
        .sort(keys)
    )


def by_operation(calls: pl.DataFrame) -> pl.DataFrame:
    """Each operation and group with its shares, the costliest first."""
    shares = {
        f"{name}_share": (pl.col(total) / pl.col(total).sum()).fill_nan(None)
        for name, total in (("call", "calls"), ("byte", "total_bytes"), ("time", "total_ns"))
    }
    return _costliest_first(totals(calls, *GROUP).with_columns(**shares))


def by_size(calls: pl.DataFrame) -> pl.DataFrame:
    """Time and bandwidth for each kind of message. A row with a `count` weighs that many calls.

    `typical_ns` is the median of the calls that took any time.
    """
    duration = pl.col("duration_ns")
    mean = _weighted_mean(duration)
    timed = calls.filter(duration.is_not_null(), _CALLS > 0).sort("duration_ns")
    times = timed.group_by(MESSAGE).agg(
        mean_ns=mean,
        std_ns=_weighted_mean((duration - mean) ** 2).sqrt(),
        min_ns=duration.min(),
        median_ns=_quantile(0.5),
        p90_ns=_quantile(0.9),
        p99_ns=_quantile(0.99),
        max_ns=duration.max(),
    )
    inferred = calls.group_by(MESSAGE).agg(pl.col("group_size_inferred").any())
    table = totals(calls, *MESSAGE)
    # A call that took no time is hidden behind computation, and says nothing about speed.
    for more in (inferred, times, _speeds(timed.filter(duration > 0))):
        table = table.join(more, on=MESSAGE, how="left", nulls_equal=True, maintain_order="left")
    return _costliest_first(table)


def _speeds(timed: pl.DataFrame) -> pl.DataFrame:
    def rate(value: pl.Expr) -> pl.Expr:
        return pl.when(pl.col("algbw").is_not_null().any()).then(value)

    size = pl.col("bytes").first() * 1e9
    speeds = timed.group_by(MESSAGE).agg(
        typical_ns=_quantile(0.5),
        median_algbw=rate(size / _quantile(0.5)),
        mean_algbw=rate(_weighted_mean(pl.col("algbw"))),
        trimmed_busbw=rate(_without_two_slowest()),
        p10_busbw=rate(size / _quantile(0.9)),
        max_busbw=pl.col("algbw").max(),
    )
    return speeds.with_columns(
        pl.col("trimmed_busbw", "p10_busbw", "max_busbw") * bus_factor(),
        median_busbw=pl.col("median_algbw") * bus_factor(),
        mean_busbw=pl.col("mean_algbw") * bus_factor(),
    )


def size_distribution(calls: pl.DataFrame) -> pl.DataFrame:
    """For each operation and size above 0, the share of its calls that are no bigger."""
    sizes = totals(calls.filter(pl.col("bytes") > 0, _CALLS > 0), "op", "bytes")
    share = pl.col("calls").cum_sum().over("op") / pl.col("calls").sum().over("op")
    return sizes.select("op", "bytes", "calls", cumulative_share=share)


def _costliest_first(table: pl.DataFrame) -> pl.DataFrame:
    order = ("total_ns", "total_bytes", "calls")
    return table.sort(order, descending=True, nulls_last=True, maintain_order=True)


def _weighted_mean(values: pl.Expr, weights: pl.Expr = _CALLS) -> pl.Expr:
    return (values.cast(pl.Float64) * weights).sum() / weights.sum()


def _quantile(share: float) -> pl.Expr:
    """Linear interpolation over rows sorted by duration, as if each were repeated `count` times."""
    position = share * (_CALLS.sum() - 1)

    def value(index: pl.Expr) -> pl.Expr:
        return pl.col("duration_ns").filter(_CALLS.cum_sum() > index).first()

    below = value(position.floor())
    return below + (value(position.ceil()) - below) * (position - position.floor())


def _without_two_slowest() -> pl.Expr:
    """AICB's trimmed bandwidth, except that one or two calls are kept and not erased."""
    kept = pl.when(_CALLS.sum() > 2).then(_CALLS.sum() - 2).otherwise(_CALLS.sum())
    weights = pl.min_horizontal(_CALLS, (kept - (_CALLS.cum_sum() - _CALLS)).clip(0))
    return _weighted_mean(pl.col("algbw"), weights)
