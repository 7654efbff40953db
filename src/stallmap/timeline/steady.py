"""Which steps stand for a run: not its warm-up, and not a last marker that is no step."""

import numpy as np
from numpy.typing import NDArray

from stallmap.model.statistics import robust_deviation

WARM_UP_EXCESS = 0.2
MOST_WARM_UP = 50
STUB_SHARE = 0.1


def warm_up_steps(lengths: NDArray[np.number]) -> int:
    """How many leading steps are slower than the later ones, beyond their noise."""
    count = 0
    while count < min((len(lengths) + 1) // 3, MOST_WARM_UP):
        later = lengths[count + 1 :]
        typical = float(np.median(later))
        excess = lengths[count] - typical
        # A first step that is no worse than later ones is one of a run's regular pauses.
        recurs = 2 * (later[len(later) // 4 :].max() - typical) > excess
        if recurs or excess <= max(WARM_UP_EXCESS * typical, 3 * robust_deviation(later)):
            break
        count += 1
    # Times that a coarse clock rounded to 0 must not be all that is left.
    return count if lengths[count:].any() else 0


def steady_range(lengths: NDArray[np.number], computes: NDArray[np.bool_]) -> slice:
    """`profiler.step()` opens a marker even when the loop is over. That stub is left out too.

    Beside a single step, which may compile the model, a short one that computes is real.
    """
    end = len(lengths)
    if end > 1 and lengths[-1] < STUB_SHARE * lengths[:-1].min() and (end > 2 or not computes[-1]):
        end -= 1
    return slice(warm_up_steps(lengths[:end]), end)
