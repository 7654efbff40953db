"""Where a rank's steps begin and end on its host."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.timeline.host import Host
from stallmap.timeline.intervals import Times
from stallmap.timeline.span_arrays import NONE, Rows
from stallmap.timeline.windows import host_windows
from stallmap.timeline.work import Work


@dataclass(frozen=True)
class StepBounds:
    """A step lasts until the next one begins, unless steps between them are missing."""

    number: Times
    start: Times
    end: Times
    marked: bool
    """False where the whole recording stands in for one step."""

    @classmethod
    def of(cls, steps: pl.DataFrame, host: Host, work: Work) -> "StepBounds":
        number, start, end = host_windows(steps)
        if len(number):
            end = np.array(end)
            follows = np.diff(number) == 1
            end[:-1] = np.where(follows, start[1:], np.minimum(end[:-1], start[1:]))
            return cls(number, start, np.maximum(end, start), marked=True)
        if work.on_device:
            start, end = work.start, work.end
        else:
            start, end = host.spans.start[host.training], host.spans.end[host.training]
        if not len(start):
            return cls(number, start, end, marked=False)
        first, last = start.min(keepdims=True), end.max(keepdims=True)
        return cls(np.zeros(1, np.int64), first, last, marked=False)

    def index(self, times: Times) -> Rows:
        """The position of the step that holds each time, or `NONE`."""
        found = np.searchsorted(self.start, times, side="right") - 1
        return np.where(times < np.append(self.end, 0)[found], found, NONE)

    def phase(self, times: Times, issues: Times) -> Rows:
        """How many of the sorted `issues` each time follows within its step."""
        begun = np.append(self.start, 0)[self.index(times)]
        return np.searchsorted(issues, times, side="right") - np.searchsorted(issues, begun)
