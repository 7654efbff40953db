"""When each training step took place on a device, which can run far behind its host."""

import numpy as np
import polars as pl

from stallmap.timeline.intervals import Times
from stallmap.timeline.span_arrays import NONE, Rows, SpanArrays

BACKLOG_NS = 1_000_000
"""An idle device starts a kernel within microseconds. One that takes this long was busy."""


def host_windows(steps: pl.DataFrame) -> tuple[Times, Times, Times]:
    """The number, start and end of each step that has both, in order of time."""
    whole = steps.select("step", "start_ns", "duration_ns").drop_nulls()
    numbers, starts, durations = (column.to_numpy() for column in whole)
    order = np.argsort(starts, kind="stable")
    return numbers[order], starts[order], (starts + durations)[order]


def device_windows(
    spans: SpanArrays, work: Rows, calls: Rows, steps: tuple[Times, Times, Times]
) -> tuple[Times, Times]:
    """Each step lasts until the host has left it and the device has finished what it launched.

    So the windows are the host's own while the device keeps up, and never overlap.
    """
    numbers, starts, ends = steps
    if not len(numbers):
        return starts, ends
    labels = spans.frame["step"].gather(work)
    order = np.argsort(numbers)
    wanted = labels.fill_null(0).to_numpy()
    position = order[np.searchsorted(numbers, wanted, sorter=order).clip(max=len(numbers) - 1)]
    known = (numbers[position] == wanted) & labels.is_not_null().to_numpy()
    work, calls, ends = work[known], calls[known], ends.copy()
    np.maximum.at(ends, position[known], spans.end[work])
    ends = np.maximum.accumulate(ends)
    starts = np.maximum(starts, np.append(starts[0], ends[:-1]))
    if len(work):
        # What kept the device busy before then may be missing from the recording. Counting that
        # time would show it as idle, or as part of the first step.
        first = spans.start[work].argmin()
        began, call = spans.start[work[first]], calls[first]
        if call != NONE and began - spans.end[call] > BACKLOG_NS:
            own = position[known][first]
            starts[own] = max(starts[own], began)
    return starts, ends
