"""When the host stood still until a device or a collective had finished."""

from dataclasses import dataclass

import numpy as np

from stallmap.timeline.host import Host
from stallmap.timeline.intervals import Intervals, Times
from stallmap.timeline.silences import Found, for_host_collectives, until_drained
from stallmap.timeline.span_arrays import NONE, Rows
from stallmap.timeline.work import Work

FULL_QUEUE = 500
"""A launch call blocks when about a thousand are pending. With this many, it may have."""


@dataclass(frozen=True)
class Waits:
    """Disjoint intervals in order, and pairs of a wait's number and work that it waited for."""

    start: Times
    end: Times
    first: Rows
    """The work that each wait began with, or `NONE`."""
    waiter: Rows
    awaited: Rows

    @property
    def time(self) -> Intervals:
        return Intervals.of(self.start, self.end)


def find_waits(host: Host, work: Work, place: Rows) -> Waits:
    """`place` is the same number for collectives that repeat each other from step to step."""
    calls = _in_calls(host, work)
    silent = until_drained(host, work, Intervals.of(*calls[:2]))
    parts = zip(calls, silent, for_host_collectives(host, work, place), strict=True)
    start, end, awaited = (np.concatenate(column) for column in parts)
    order = np.lexsort((-end, start))
    order = order[end[order] > start[order]]
    start, end, awaited = start[order], end[order], awaited[order]
    reach = np.maximum.accumulate(end)
    begins = np.append(True, start[1:] >= reach[:-1])[: len(start)]
    last = np.roll(begins, -1)
    known = awaited != NONE
    waiter = np.cumsum(begins) - 1
    return Waits(start[begins], reach[last], awaited[begins], waiter[known], awaited[known])


def throttled(work: Work) -> Intervals:
    """The time that launch calls spent waiting for room in a full queue."""
    launched = np.flatnonzero((work.call != NONE) & ~work.on_host & ~work.is_blocking)
    if len(launched) < FULL_QUEUE:
        return Intervals.of()
    start, end = work.spans.start[work.call[launched]], work.spans.end[work.call[launched]]
    usual = int(np.quantile(end - start, 0.1))
    slow = np.flatnonzero(end - start > 3 * usual)
    issued, begun = (np.sort(times[launched], kind="stable") for times in (work.issued, work.start))
    pending = np.searchsorted(issued, start[slow]) - np.searchsorted(begun, start[slow])
    slow = slow[pending >= FULL_QUEUE]
    return Intervals.of(start[slow] + usual, end[slow])


def _in_calls(host: Host, work: Work) -> Found:
    spans = work.spans
    copies = np.flatnonzero(work.is_blocking)
    copies = copies[host.driving[work.call[copies]]]
    syncing = host.driving & spans.of_kind("sync") & work.on_device
    syncing[work.call[copies]] = False
    syncs = np.flatnonzero(syncing)
    asked = spans.start[syncs] + 1, spans.end[syncs]
    last = work.last_done(*asked)
    # Once a change makes the last work faster, the main lane may be what holds the host.
    main = work.last_done(*asked, work.on_main_lane)
    calls = np.concatenate([work.call[copies], syncs, syncs[main != last]])
    awaited = np.concatenate([copies, last, main[main != last]])
    return spans.start[calls], spans.end[calls], awaited
