"""Which steps of a run are compared."""

import numpy as np
from numpy.typing import NDArray

from stallmap.model.measure import Series
from stallmap.model.statistics import robust_deviation
from stallmap.timeline.steady import warm_up_steps

_STRAY = 1.5
_STRAY_DEVIATIONS = 6
_MOST_STRAYS = 2


def warm_up(run: Series) -> int:
    return warm_up_steps(run.times) if run.warm_up is None else run.warm_up


def steady_steps(run: Series) -> NDArray[np.bool_]:
    """False for warm-up, and for stray steps that are too few to say how often they come.

    Whether a checkpoint falls inside a short recording is chance. Pauses that recur are kept.
    """
    start = warm_up(run)
    rest = run.times[start:]
    typical = float(np.median(rest))
    far = (rest > typical * _STRAY) | (rest < typical / _STRAY)
    stray = far & (np.abs(rest - typical) > _STRAY_DEVIATIONS * robust_deviation(rest))
    kept = np.arange(len(run.times)) >= start
    if typical > 0 and stray.sum() <= min(_MOST_STRAYS, len(rest) // 8):
        kept[start:] = ~stray
    return kept
