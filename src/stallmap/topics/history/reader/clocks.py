"""Times as logs print them, in nanoseconds. A time without a zone is taken as it stands."""

import polars as pl

DAY_NS = 86_400 * 10**9
_TIME = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?"
_DATE = r"20[0-9]{2}[-/]?[01][0-9][-/]?[0-3][0-9]"
_STAMP = rf"{_DATE}[T _]{_TIME}"


def stamp(text: pl.Expr) -> pl.Expr:
    """The first date and time in each line."""
    found = text.str.extract(_STAMP, 0).str.replace_many(
        ["-", "/", "T", "_", ","], ["", "", " ", " ", "."]
    )
    return found.str.to_datetime("%Y%m%d %H:%M:%S%.f", time_unit="ns", strict=False).cast(pl.Int64)


def any_stamp(text: pl.Expr) -> pl.Expr:
    """Also that of an MLPerf line."""
    unix = text.str.extract('"time_ms": *([1-3][0-9]{12})[,}]').cast(pl.Int64) * 10**6
    return pl.coalesce(unix, stamp(text))


def time_of_day(text: pl.Expr) -> pl.Expr:
    """For stamps without a year, or with a date in an order that cannot be known."""
    found = text.str.head(60).str.extract(_TIME, 0).str.replace(",", ".", literal=True)
    return found.str.to_time("%H:%M:%S%.f", strict=False).cast(pl.Int64)


def past_midnights(clock: pl.Expr) -> pl.Expr:
    """Times of day as one rising clock."""
    return clock + (clock.diff() < -DAY_NS // 2).fill_null(False).cum_sum().cast(pl.Int64) * DAY_NS


def span(text: pl.Expr) -> pl.Expr:
    """Seconds, `41:58`, `3:41:58` or `2 days, 3:41:58`."""
    fields = text.str.replace(" days?, *", ":").str.split(":").list
    places = (
        fields.get(-place, null_on_oob=True).fill_null("0").cast(pl.Float64, strict=False) * seconds
        for place, seconds in enumerate((1, 60, 3600, 86_400), 1)
    )
    return pl.when(text.is_not_null()).then(pl.sum_horizontal(places, ignore_nulls=False) * 1e9)
