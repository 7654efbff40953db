"""A rank that comes late to collective after collective, in a job that does not hang."""

from dataclasses import dataclass

import polars as pl

_LEAST_SHARE = 0.2
_LEAST_LEAD = 3
"""Over the rank that is next most late."""
_LEAST_TIMES = 5


@dataclass(frozen=True)
class Straggler:
    rank: int
    late_ns: int
    span_ns: int
    times: int
    ranks: pl.DataFrame
    """Every `rank` with its `total`, `span` and `times`, the latest first."""


def straggler(calls: pl.DataFrame) -> Straggler | None:
    """A rank's usual offset from the others may be its clock, so only the rest is counted."""
    time, late = pl.col("time_ns"), pl.col("late")
    rows = calls.select("rank", "group_name", "seq", "time_ns", "peer")
    rows = rows.filter(pl.col("peer").is_null(), time.is_not_null()).drop("peer")
    after_first = time - time.min().over("group_name", "seq")
    beyond = (late - late.quantile(0.25, "lower")).clip(0)
    span = time.max() - time.min()
    ranks = (
        rows.select("rank", "time_ns", late=after_first)
        .group_by("rank")
        .agg(
            late=beyond.sum() - beyond.max(),  # one long delay, such as a checkpoint, is no habit
            total=beyond.sum(),
            span=span,
            times=(beyond > beyond.max() / 4).sum(),
        )
        .sort("late", descending=True)
    )
    if ranks.height < 2:
        return None
    rank, steady, total, length, times = ranks.row(0)
    stands_out = steady > max(_LEAST_SHARE * length, _LEAST_LEAD * ranks["late"][1])
    fits = times >= _LEAST_TIMES and total <= length
    return Straggler(rank, total, length, times, ranks) if stands_out and fits else None
