"""Bandwidth from size, time and group size, and a check of the figures that a file prints."""

from dataclasses import dataclass

import polars as pl

from stallmap.model.tables.collectives import REDUCING, SHARDED, bus_factor

_GIB = 2**30
_PRINTED_ROUNDING = 0.0051
_TIME_ROUNDING = 0.02


def with_group_sizes(collectives: pl.DataFrame) -> pl.DataFrame:
    """Fill in a missing size where the rank's other rows give that group exactly one size."""
    size = pl.col("group_size")
    if not 0 < collectives["group_size"].null_count() < collectives.height:
        return collectives
    # A send states a size of 1 whatever its group.
    stated = pl.when(size > 1).then(size)
    group = ("rank", "group_name")
    agreed = (stated.min().over(group) == stated.max().over(group)) & pl.col(group[1]).is_not_null()
    filled = size.fill_null(pl.when(agreed).then(stated.min().over(group)))
    inferred = pl.col("group_size_inferred").fill_null(False) | (
        size.is_null() & filled.is_not_null()
    )
    return collectives.with_columns(group_size=filled, group_size_inferred=inferred)


def with_bandwidth(collectives: pl.DataFrame) -> pl.DataFrame:
    """Add `algbw` and `busbw` in bytes a second. They are null without a size or a time."""
    moved = (pl.col("duration_ns") > 0) & (pl.col("bytes") > 0) & (pl.col("op") != "barrier")
    algbw = pl.when(moved).then(pl.col("bytes") * 1e9 / pl.col("duration_ns"))
    return collectives.with_columns(algbw=algbw, busbw=algbw * bus_factor())


@dataclass(frozen=True)
class BandwidthCheck:
    """How a file's printed bandwidths compare with the recomputed ones."""

    checked: int
    disagreeing: int
    file_unit: str
    """GB/s or GiB/s, whichever its algorithm bandwidths fit."""
    implied_group_size: int | None
    """The one group size that would explain the disagreeing bus bandwidths, if there is one."""
    examples: pl.DataFrame
    """The first rows that disagree."""


def check_reported(calls: pl.DataFrame) -> BandwidthCheck | None:
    """None where the file prints no bandwidth. `calls` comes from `with_bandwidth`."""
    rows = calls.filter(pl.col("algbw").is_not_null(), pl.col("reported_algbw_gbps").is_not_null())
    if rows.is_empty():
        return None
    algbw, printed = pl.col("algbw"), pl.col("reported_busbw_gbps")
    fits = {
        unit: rows.select(_agrees(pl.col("reported_algbw_gbps"), algbw / unit).sum()).item()
        for unit in (10**9, _GIB)
    }
    unit = max(fits, key=fits.__getitem__)
    # AICB leaves these unscaled, which is a convention and not a mistake.
    unscaled = ~pl.col("op").is_in(("all_reduce", "all_gather", "reduce_scatter"))
    bus_agrees = _agrees(printed, pl.col("busbw") / unit) | (
        unscaled & _agrees(printed, algbw / unit)
    )
    wrong = rows.filter(~_agrees(pl.col("reported_algbw_gbps"), algbw / unit) | ~bus_agrees)
    shown = ("rank", "line", "op", "group_name", "group_size", "bytes", "duration_ns")
    return BandwidthCheck(
        checked=rows.height,
        disagreeing=wrong.height,
        file_unit="GiB/s" if unit == _GIB else "GB/s",
        implied_group_size=_implied_group_size(wrong, unit),
        examples=wrong.select(
            *shown, "algbw", "busbw", "reported_algbw_gbps", "reported_busbw_gbps"
        ),
    )


def _agrees(printed: pl.Expr, computed: pl.Expr, slack: float = _TIME_ROUNDING) -> pl.Expr:
    # Times are printed to 10 ns at best, which is coarse for the shortest.
    coarse = 6 / pl.col("duration_ns")
    return (printed - computed).abs() <= _PRINTED_ROUNDING + (slack + coarse) * computed


def _implied_group_size(wrong: pl.DataFrame, unit: int) -> int | None:
    # The fastest row has the most digits to solve (n - 1) / n from.
    fastest = wrong.filter(pl.col("op").is_in(REDUCING + SHARDED)).top_k(1, by="algbw")
    if fastest.is_empty():
        return None
    row = fastest.row(0, named=True)
    ratio = (row["reported_busbw_gbps"] or 0) * unit / row["algbw"] / (1 + (row["op"] in REDUCING))
    if not 0.4 < ratio < 0.999:
        return None
    size = round(1 / (1 - ratio))
    expected = pl.col("algbw") / unit * bus_factor(pl.lit(size))
    explained = wrong.select(_agrees(pl.col("reported_busbw_gbps"), expected, 0.002).mean()).item()
    return size if (explained or 0) > 0.95 else None
