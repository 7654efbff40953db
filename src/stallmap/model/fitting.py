"""The fit of measured times to a sum of two terms."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def fit_two_terms(
    times: ArrayLike, second: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """`a` and `b`, at least 0, for `time = a + b * second`, and each term's share of each time.

    Relative errors are minimised. Otherwise the longest time alone would decide both.
    """
    terms = np.column_stack([np.divide(1, times), np.divide(second, times)])
    scale = terms.max(axis=0)
    scaled = terms / scale
    solution = np.linalg.lstsq(scaled, np.ones(len(terms)), rcond=None)[0]
    if solution.min() < 0:
        solution = (solution > 0) * scaled.sum(axis=0) / (scaled**2).sum(axis=0)
    return solution / scale, scaled * solution
