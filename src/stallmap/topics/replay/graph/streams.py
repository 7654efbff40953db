"""Which work waited for work on another lane. Traces do not say, so it is told from the times."""

import numpy as np

from stallmap.timeline.span_arrays import NONE, Rows
from stallmap.timeline.step_bounds import StepBounds
from stallmap.timeline.work import NOTICEABLE_NS, Work


def dependencies(work: Work, steps: StepBounds) -> tuple[Rows, Rows]:
    """Pairs of work and the work that has to end before it."""
    pairs = [_observed(work)]
    if work.has_launches and work.on_main_lane.any():
        pairs += [_inputs_of_collectives(work), _users_of_collectives(work, steps)]
    if work.is_staged.any():
        lanes = np.unique(work.lane[work.is_staged])
        pairs += [_order_of_stage(work, lane) for lane in lanes]
    after, before = (np.concatenate(side) for side in zip(*pairs, strict=True))
    kept = (before != NONE) & (work.lane[after] != work.lane[before])
    after, before = np.divmod(np.unique(after[kept] * len(work) + before[kept]), max(len(work), 1))
    return after, before


def _observed(work: Work) -> tuple[Rows, Rows]:
    """Work that stood ready, and started only when other work had ended."""
    free = np.where(work.first, work.spans.start.min(initial=0), work.previous_end)
    if work.has_launches:
        free = np.maximum(free, work.ready)
    late = work.start - free >= NOTICEABLE_NS
    after = np.flatnonzero((late | work.is_staged) & ~work.on_host)
    before = work.last_done(work.issued[after] + work.has_launches, work.start[after])
    held = (work.end[before] > free[after]) & (before != after)
    return after[held], before[held]


def _order_of_stage(work: Work, lane: int) -> tuple[Rows, Rows]:
    """A stage's computations and transfers keep their order, even where they were not held up."""
    on_lane = work.lane == lane
    after = np.flatnonzero(work.is_staged & (work.is_comm != work.is_comm[on_lane].any()))
    before = work.last_done(work.issued[after], work.start[after], on_lane)
    first = np.diff(before, prepend=NONE) != 0
    return after[first], before[first]


def _inputs_of_collectives(work: Work) -> tuple[Rows, Rows]:
    """A collective follows what was computed before it, even where that was long done."""
    after = np.flatnonzero(work.is_comm & ~work.on_host)
    return after, work.last_done(work.issued[after], work.start[after], work.on_main_lane)


def _users_of_collectives(work: Work, steps: StepBounds) -> tuple[Rows, Rows]:
    """The next kernel needs a collective's result, unless it was seen to run alongside.

    Even then, the next step does.
    """
    main = np.flatnonzero(work.on_main_lane)
    before = np.flatnonzero(work.is_comm & ~work.on_host)
    issued, start = work.issued[main], np.append(work.start[main], 0)
    following = np.searchsorted(issued, work.issued[before], side="right")
    step_end = np.append(steps.end, issued[-1] + 1)[steps.index(work.issued[before])]
    alongside = start[following] < work.end[before]
    following = np.where(alongside, np.searchsorted(issued, step_end), following)
    used = (following < len(main)) & (start[following] >= work.end[before])
    return main[following[used]], before[used]
