"""The little statistics that would otherwise be the only use for SciPy."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def two_sided_p(t: ArrayLike, df: ArrayLike) -> Floats:
    """The chance of a value further from 0 than `t`, for 1 to 1,000 degrees of freedom.

    With t = sqrt(df) * tan(a) the density is proportional to cos(a) ** (df - 1), on a finite range.
    """
    angle = np.arctan(np.abs(t) / np.sqrt(df))
    power = np.asarray(df, dtype=np.float64) - 1
    return np.minimum(1.0, _beyond(angle, power) / _beyond(np.zeros_like(power), power))


def margin_of_mean(values: Floats) -> float:
    """Half the width of the 95% interval of the mean of two or more independent values."""
    t = np.geomspace(13, 1.9, 64)
    critical = np.interp(0.05, two_sided_p(t, np.full(len(t), min(len(values) - 1, 1000))), t)
    return float(critical * values.std(ddof=1) / np.sqrt(len(values)))


def robust_deviation(values: NDArray[np.number]) -> float:
    """Scaled to the standard deviation of normal noise, and blind to outliers."""
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))


def _beyond(angle: Floats, power: Floats) -> Floats:
    half = (np.pi / 2 - angle) / 2
    return np.asarray(np.sin(half[..., None] * (1 - _NODES)) ** power[..., None] @ _WEIGHTS * half)


def false_discovery_rates(p_values: Floats) -> Floats:
    """Benjamini and Hochberg's adjustment for making many comparisons at once."""
    order = np.argsort(p_values)[::-1]
    scaled = p_values[order] * len(order) / np.arange(len(order), 0, -1)
    rates = np.empty_like(p_values)
    rates[order] = np.minimum.accumulate(scaled)
    return rates
