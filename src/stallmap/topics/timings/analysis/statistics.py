"""Each timer's mean and deviation in each test, with and without its outliers."""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import polars as pl

from stallmap.model.errors import UsageError
from stallmap.model.units import NS_PER
from stallmap.topics.timings.analysis.shares import TIMER

Floats = npt.NDArray[np.float64]
_BATCH_SAMPLES = 1 << 20
# These make the median and the mean absolute deviation equal a normal distribution's deviation.
_PER_MEDIAN_DEVIATION = 1.4826
_PER_MEAN_DEVIATION = 1.2533
_SAMPLES = pl.col("samples_ns")


@dataclass(frozen=True)
class Trim:
    """Keep the samples within `factor` deviations of their test's mean, or median if `robust`."""

    factor: float
    robust: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.factor, int | float) and 0 < self.factor < math.inf):
            raise UsageError(f"trim takes a number of deviations above 0, not {self.factor!r}")

    def __str__(self) -> str:
        around = "robust deviations of the median" if self.robust else "deviations of the mean"
        return f"{self.factor:g} {around}"


def with_moments(timers: pl.DataFrame) -> pl.DataFrame:
    """Packed timers with `samples`, `mean_ns` and `std_ns`.

    The file's own figures come first, because it worked them out before it rounded the samples.
    """
    count = _SAMPLES.list.len().cast(pl.Int64)
    mean, std = pl.col("reported_mean_ns"), pl.col("reported_std_ns")
    if timers["reported_mean_ns"].has_nulls() or timers["reported_std_ns"].has_nulls():
        mean = mean.fill_null(_SAMPLES.list.mean())
        std = std.fill_null(pl.when(count > 1).then(_SAMPLES.list.std(ddof=0)))
    return timers.with_columns(samples=count, mean_ns=mean, std_ns=std)


def with_trimmed(timers: pl.DataFrame, trim: Trim | None) -> pl.DataFrame:
    """Adds `kept`, `trimmed_mean_ns` and `trimmed_std_ns`. They are null where nothing is kept."""
    names = {"kept": pl.Int64(), "trimmed_mean_ns": pl.Float64(), "trimmed_std_ns": pl.Float64()}
    if trim is None or timers.is_empty():
        return timers.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in names.items())
    # Batches keep the temporary arrays small beside the samples themselves.
    batches = (timers["samples"].cum_sum() // _BATCH_SAMPLES).rle().struct.field("len")
    starts = batches.cum_sum() - batches
    parts = [_trimmed(timers.slice(*span), trim) for span in zip(starts, batches, strict=True)]
    columns = (np.concatenate(column) for column in zip(*parts, strict=True))
    added = pl.DataFrame(dict(zip(names, columns, strict=True)), schema=names)
    return timers.hstack(added.fill_nan(None))


def flat_samples(timers: pl.DataFrame) -> Floats:
    return timers["samples_ns"].explode().to_numpy()


def kept_mask(timers: pl.DataFrame, trim: Trim) -> npt.NDArray[np.bool_]:
    """Which of `flat_samples` are within the bounds, these included."""
    counts = timers["samples"].to_numpy()
    centre, spread = _robust(timers) if trim.robust else (timers["mean_ns"], timers["std_ns"])
    scale = (
        timers["file_unit"].replace_strict(NS_PER, default=1, return_dtype=pl.Float64).to_numpy()
    )
    middle = _as_written(centre.to_numpy(), scale)
    reach = trim.factor * _as_written(spread.fill_null(math.inf).to_numpy(), scale)
    values = _as_written(flat_samples(timers), np.repeat(scale, counts))
    above = values >= np.repeat(middle - reach, counts)
    return above & (values <= np.repeat(middle + reach, counts))


def _as_written(ns: Floats, scale: Floats) -> Floats:
    """The doubles that the file's digits stand for.

    Rounded samples often lie exactly on a bound, and the last bit then decides. Comparing in the
    file's unit decides as the tools that read it directly do.
    """
    return np.round(ns / scale, 9)


def _robust(timers: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """Where over half the samples are equal, as coarse rounding makes them, the mean stands in."""
    distances = _SAMPLES.list.eval((pl.element() - pl.element().median()).abs())
    figures = timers.select(median=_SAMPLES.list.median(), distances=distances)
    typical = figures["distances"].list.median() * _PER_MEDIAN_DEVIATION
    fallback = figures["distances"].list.mean() * _PER_MEAN_DEVIATION
    return figures["median"], typical.zip_with(typical > 0, fallback)


def _trimmed(timers: pl.DataFrame, trim: Trim) -> tuple[npt.NDArray[np.int64], Floats, Floats]:
    counts = timers["samples"].to_numpy()
    starts = np.cumsum(counts) - counts
    values, inside = flat_samples(timers), kept_mask(timers, trim)
    kept = np.add.reduceat(inside, starts, dtype=np.int64)
    with np.errstate(invalid="ignore"):
        mean = np.add.reduceat(values * inside, starts) / kept
        squares = ((values - np.repeat(mean, counts)) * inside) ** 2
        std = np.sqrt(np.add.reduceat(squares, starts) / kept)
    return kept, mean, np.where(counts > 1, std, np.nan)


def over_tests(tests: pl.DataFrame) -> pl.DataFrame:
    """Each timer's figures for all its tests together."""
    trimmed = tests["kept"].null_count() < tests.height
    # Grouping would copy the samples into one piece.
    return (
        tests.drop("samples_ns")
        .group_by(TIMER, maintain_order=True)
        .agg(
            pl.col("role", "phase").first(),
            pl.len().cast(pl.Int64).alias("tests"),
            *_pooled("samples", "mean_ns", "std_ns"),
            *(
                _pooled("kept", "trimmed_mean_ns", "trimmed_std_ns")
                if trimmed
                else [pl.col("kept", "trimmed_mean_ns", "trimmed_std_ns").first()]
            ),
        )
    )


def _pooled(count: str, mean: str, std: str) -> list[pl.Expr]:
    weight = pl.col(count)
    centre = (pl.col(mean) * weight).sum() / weight.sum()
    squares = (pl.col(std).fill_null(0) ** 2 + (pl.col(mean) - centre) ** 2) * weight
    spread = (squares.sum() / weight.sum()).sqrt()
    return [
        weight.sum(),
        pl.when(weight.sum() > 0).then(centre).alias(mean),
        pl.when(weight.sum() > 1).then(spread).alias(std),
    ]
