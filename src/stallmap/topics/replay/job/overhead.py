"""What the profiler itself adds to a step, where `record` has timed steps without it too."""

import numpy as np
import polars as pl

from stallmap.model.overhead import MOST_INSIDE
from stallmap.model.statistics import Floats
from stallmap.model.tables.settings import Settings

LEAST_SHARE = 0.03
MOST_AN_OPERATOR_NS = 10_000
"""A larger difference is the machine's drift, which slows all parts of a step alike."""
_MOST_OF_A_TASK = 2 / 3
"""The profiler's usual share of a loop of the very cheapest operators, with their shapes."""


def without_profiler(tasks: pl.DataFrame, operators_a_step: float, settings: Settings) -> Floats:
    """The share of each task that remains. Operators differ severalfold in what they cost to
    record, and recording empties the caches, so half the overhead goes by count and half by time.
    """
    inside, outside = settings.get("profiled_step_ns"), settings.get("unprofiled_step_ns")
    if inside and outside and operators_a_step:
        each = min((inside - outside) / operators_a_step, MOST_AN_OPERATOR_NS)
        if each * operators_a_step >= LEAST_SHARE * inside:
            share = each * tasks["operators"].to_numpy() / tasks["duration_ns"].to_numpy().clip(1)
            overall = each * operators_a_step / inside
            return np.asarray(1 - (share.clip(max=_MOST_OF_A_TASK) + overall) / 2)
    return np.ones(1)


def residual_slowdown(overhead_ns: float, settings: Settings) -> float:
    """By what factor the captured steps may still be longer, with that overhead taken off.

    Drift would leave the shares as they are. Pages that the profiler makes operators touch would
    not: the rest of the step would then be this much shorter without it.
    """
    inside, outside = settings.get("profiled_step_ns"), settings.get("unprofiled_step_ns")
    if not (inside and outside):
        return 1
    # A few steps cannot rule out the overhead that `record` passes without a warning.
    return max((inside - overhead_ns) / min(outside, inside / MOST_INSIDE), 1)
