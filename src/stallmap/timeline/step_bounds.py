"""Where a rank's steps begin and end: on its host, and once its devices have caught up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model.columns import filled, known
from stallmap.timeline.host import Host
from stallmap.timeline.intervals import Times
from stallmap.timeline.span_arrays import NONE, Rows
from stallmap.timeline.work import BACKLOG_NS, Work


@dataclass(frozen=True)
class StepBounds:
    """On the host, a step lasts until the next one begins, unless steps between are missing."""

    number: Times
    start: Times
    end: Times
    marked: bool
    """False where the whole recording stands in for one step."""

    @classmethod
    def of(cls, steps: pl.DataFrame, host: Host, work: Work) -> "StepBounds":
        columns = [steps[name] for name in ("step", "start_ns", "duration_ns")]
        timed = np.logical_and.reduce([known(column) for column in columns])
        values = np.array([filled(column, 0)[timed] for column in columns])
        number, start, length = values[:, np.argsort(values[1], kind="stable")]
        if len(number):
            end = start + length
            follows = np.diff(number) == 1
            end[:-1] = np.where(follows, start[1:], np.minimum(end[:-1], start[1:]))
            return cls(number, start, np.maximum(end, start), marked=True)
        if work.on_device:
            # Work from before the recording counts, unless the host was long busy before it ran.
            late = work.is_early & (work.start - work.origin_ns > BACKLOG_NS)
            start, end = np.where(late, work.start, work.issued), work.end
        else:
            start, end = host.spans.start[host.training], host.spans.end[host.training]
        if not len(start):
            return cls(number, start, end, marked=False)
        first, last = start.min(keepdims=True), end.max(keepdims=True)
        return cls(np.zeros(1, np.int64), first, last, marked=False)

    @cached_property
    def edges(self) -> Times:
        return np.unique(np.append(self.start, self.end))

    def reached(self, work: Work) -> Times:
        """When the host had passed each of `edges`, and the devices had done what it issued before.

        What kept a device busy at first may be missing from the recording. Counting that time
        would show it as idle, or as part of the first step.
        """
        edges = self.edges
        times = edges.copy()
        if not work.has_launches:
            times[1:] = edges[:1]
        following = np.searchsorted(edges, work.issued, side="right")
        counted = ~work.on_host & (following < len(edges))
        np.maximum.at(times, following[counted], work.end[counted])
        times[:1] = np.max([*times[:1], *work.start[work.behind]], initial=0)
        return np.maximum.accumulate(times)

    def index(self, times: Times) -> Rows:
        """The position of the step that holds each time, or `NONE`."""
        found = np.searchsorted(self.start, times, side="right") - 1
        return np.where(times < np.append(self.end, 0)[found], found, NONE)

    def phase(self, times: Times, issues: Times) -> Rows:
        """How many of the sorted `issues` each time follows within its step."""
        begun = np.append(self.start, 0)[self.index(times)]
        return np.searchsorted(issues, times, side="right") - np.searchsorted(issues, begun)
