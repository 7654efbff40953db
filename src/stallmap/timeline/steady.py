"""Which steps stand for a run: not its warm-up, a stub at its end, or damaged ones."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stallmap.model.statistics import robust_deviation
from stallmap.timeline.span_arrays import Mask, Rows

WARM_UP_EXCESS = 0.2
MOST_WARM_UP = 50
STUB_SHARE = 0.1
LEAST_LOST = 0.01
LEAST_OVERHEAD = 0.05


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


class Chosen(NamedTuple):
    """Positions of steps."""

    warm_up: Rows
    steady: Rows
    stub: Rows
    incomplete: Rows
    """The profiler lost some of their work."""
    disturbed: Rows
    """The profiler's own work held them up."""


def choose_steps(steps: Mapping[str, np.ndarray]) -> Chosen:
    """From the columns of the reducer's `steps`, with a row for each rank.

    Damaged steps are left out only if others remain.
    """
    lengths = np.median(steps["end_ns"] - steps["start_ns"], axis=0)
    kept = np.arange(len(lengths))
    # `profiler.step()` opens a marker even when the loop is over. Beside a single step, which may
    # compile the model, a short one that computes is real.
    short = len(kept) > 1 and lengths[-1] < STUB_SHARE * lengths[:-1].min()
    is_stub = short and (len(kept) > 2 or not steps["computes"][:, -1].any())
    kept, stub = np.split(kept, [len(kept) - bool(is_stub)])
    if not len(kept):
        return Chosen(kept, kept, kept, kept, kept)
    # Launches that every step lacks, such as those of a library that hides its kernels, are no
    # loss.
    lost, launches = steps["lost"][:, kept], steps["launches"][:, kept]
    lost = lost - lost.min(axis=1, keepdims=True)
    kept, incomplete = _without(kept, ((lost > 0) & (lost >= LEAST_LOST * launches)).any(axis=0))
    cold = steps["cold_ns"].max(axis=0)[kept] > WARM_UP_EXCESS * lengths[kept]
    warm = int(cold.argmin())
    if len(kept) > 2 and not kept[0]:
        # A device that begins behind its host, and catches up, makes the first step too short.
        missing = np.median(lengths[kept[1:]]) * WARM_UP_EXCESS
        short = lengths[0] < np.median(lengths[kept[1:]]) - missing
        warm = max(warm, int(short and steps["late_ns"][:, 0].max() > missing))
    warm_up, kept = np.split(kept, [max(warm, warm_up_steps(lengths[kept]))])
    held = steps["profiler_ns"].max(axis=0)[kept] >= LEAST_OVERHEAD * lengths[kept].clip(1)
    kept, disturbed = _without(kept, held)
    return Chosen(warm_up, kept, stub, incomplete, disturbed)


def _without(steps: Rows, spoilt: Mask) -> tuple[Rows, Rows]:
    spoilt = spoilt & ~spoilt.all()
    return steps[~spoilt], steps[spoilt]
