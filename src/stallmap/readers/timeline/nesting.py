"""Which host span lies inside which."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from stallmap.readers.timeline.events import NONE, Events, Mask, Numbers

ROUNDING_NS = 1000
"""Older traces round starts and durations to microseconds, so a span can outlast its parent."""


def parents(events: Events) -> Numbers:
    """For each host span, the latest span on its lane that holds it. `NONE` on devices.

    Python frames and labelled ranges can cross, and then neither holds the other.
    """
    parent = np.full(len(events), NONE)
    for first, last in pairwise(events.lane_edges.tolist()):
        if first >= events.hosts:
            break
        end = events.end[first:last]
        slack = (end - events.start[first:last]) // 2
        # Calls are stamped by another clock than operators, so they get more room.
        np.minimum(slack, ROUNDING_NS, out=slack, where=~events.is_call[first:last])
        inner, outer = _holders(end, end - slack)
        parent[first + inner] = first + outer
    return parent


def _holders(end: Numbers, needed: Numbers) -> tuple[Numbers, Numbers]:
    """The spans that follow one that lasts until `needed`, and the nearest such span of each."""
    held = np.flatnonzero(np.maximum.accumulate(end)[:-1] >= needed[1:]) + 1
    # All that lies between a span and its candidate ends too early to hold it. So a span whose
    # candidate fails can leap to that one's candidate, and the leaps double in length.
    candidate = np.arange(-1, len(end) - 1)
    seeking = held.compress(end.take(held - 1) < needed.take(held))
    while len(seeking):
        leap = candidate.take(candidate.take(seeking))
        candidate[seeking] = leap
        seeking = seeking.compress(end.take(leap) < needed.take(seeking))
    return held, candidate.take(held)


def depths(parent: Numbers) -> NDArray[np.int16]:
    depth = (parent != NONE).astype(np.int32)
    # Each round doubles the reach of the spans that have not yet come to their outermost.
    ancestor, climbing = parent.copy(), np.flatnonzero(depth)
    while len(climbing):
        above = ancestor.take(climbing)
        depth[climbing] += depth.take(above)
        ancestor[climbing] = above = ancestor.take(above)
        climbing = climbing.compress(above != NONE)
    return np.asarray(depth.clip(max=np.iinfo(np.int16).max), np.int16)


def nearest(rows: Numbers, chosen: Mask, parent: Numbers) -> Numbers:
    """For each row, the nearest chosen span among itself and its ancestors, or `NONE`."""
    found = rows.copy()
    climbing = np.flatnonzero((found != NONE) & ~chosen[found])
    while len(climbing):
        found[climbing] = above = parent[found[climbing]]
        climbing = climbing[(above != NONE) & ~chosen[above]]
    return found
