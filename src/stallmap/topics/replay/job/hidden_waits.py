"""Waits for other ranks that a trace without launch calls shows only as gaps.

Such traces leave out the small collectives that act as barriers, like a reduction of the loss. The
ranks that finish early then seem to do nothing for seconds, just until the slowest is done.
"""

import numpy as np
import polars as pl

from stallmap.timeline.matching import POINT_TO_POINT
from stallmap.timeline.span_arrays import NONE

LEAST_SHARE = 0.01
"""Of a step. Shorter gaps are taken to be the rank's own time."""
_TOGETHER_NS = 1_000_000
_SCHEMA = {"source": pl.Int64, "gap": pl.Int64, "duration_ns": pl.Int64}


def hidden_waits(calls: pl.DataFrame, step_ns: float) -> pl.DataFrame:
    """The task (`source`) that a long `gap` before a collective waited for, and what is left of it.

    It is the last thing that happened during the gap on a rank that was later for the same
    operation: that rank finishing its work, or starting the operation.
    """
    long = pl.col("start") - pl.col("free_at") >= LEAST_SHARE * step_ns
    calls = calls.filter(~POINT_TO_POINT, pl.col("step") != NONE).with_columns(long=long)
    found = []
    for same in calls.filter(pl.col("long").any().over("step", "op")).partition_by("step", "op"):
        free_at, start, member = (same[name].to_numpy() for name in ("free_at", "start", "member"))
        moments = np.append(free_at, start)
        tasks = np.append(same["free"], same["arrival"])
        for own in np.flatnonzero(same["long"]).tolist():
            later = np.tile((free_at > free_at[own]) & (member != member[own]), 2)
            during = later & (moments <= start[own] + _TOGETHER_NS)
            during &= np.tile(free_at <= start[own], 2)
            if during.any():
                last = np.flatnonzero(during)[moments[during].argmax()]
                found.append((tasks[last], same["gap"][own], max(start[own] - moments[last], 0)))
    return pl.DataFrame(found, _SCHEMA, orient="row")
