"""Which steps of a run stand for it."""

import numpy as np
from numpy.typing import NDArray

from stallmap.topics.compare.analysis.student import Floats

_WARM_UP = 1.25
"""Stricter than a report's rule: one slow first step hides a change in a short recording."""
_MOST_WARM_UP = 50
_STRAY = 1.5
_STRAY_DEVIATIONS = 6
_MOST_STRAYS = 2


def warm_up_steps(times: Floats) -> int:
    """How many leading steps are slower than the later ones, beyond their noise."""
    start = 0
    while start < min(len(times) // 3, _MOST_WARM_UP):
        later = times[start + 1 :]
        typical = float(np.median(later))
        if times[start] <= typical + max((_WARM_UP - 1) * typical, 3 * _deviation(later)):
            break
        start += 1
    # Times that a coarse clock rounded to 0 must not be all that is left.
    return start if times[start:].any() else 0


def steady_steps(times: Floats) -> NDArray[np.bool_]:
    """False for warm-up, and for stray steps that are too few to say how often they come.

    Whether a checkpoint falls inside a short recording is chance. Pauses that recur are kept.
    """
    start = warm_up_steps(times)
    rest = times[start:]
    typical = float(np.median(rest))
    far = (rest > typical * _STRAY) | (rest < typical / _STRAY)
    stray = far & (np.abs(rest - typical) > _STRAY_DEVIATIONS * _deviation(rest))
    kept = np.arange(len(times)) >= start
    if typical > 0 and stray.sum() <= min(_MOST_STRAYS, len(rest) // 8):
        kept[start:] = ~stray
    return kept


def _deviation(times: Floats) -> float:
    """Scaled to the standard deviation of normal noise, and blind to outliers."""
    return 1.4826 * float(np.median(np.abs(times - np.median(times))))
