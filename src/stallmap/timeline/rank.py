"""One rank's spans with their meaning. Build it with `trace.memo(RankTimeline)`."""

import numpy as np

from stallmap.model.trace import Trace
from stallmap.timeline.host import Host
from stallmap.timeline.span_arrays import span_arrays
from stallmap.timeline.step_bounds import StepBounds
from stallmap.timeline.stretches import find_stretches
from stallmap.timeline.waits import find_waits, throttled
from stallmap.timeline.work import Work


class RankTimeline:
    def __init__(self, trace: Trace) -> None:
        self.spans = trace.memo(span_arrays)
        self.host, self.work = host, work = Host(self.spans), Work(self.spans)
        self.steps = steps = StepBounds.of(trace.steps, host, work)
        self.issues = np.sort(work.issued[work.is_comm])
        """When each collective was issued."""
        self.waits = waits = find_waits(host, work, steps.phase(work.issued, self.issues))
        threaded = work.on_host[waits.awaited]
        work.end_by(waits.awaited[threaded], waits.end[waits.waiter[threaded]])
        self.throttled = throttled(work)
        self.fetches, self.stretches = find_stretches(
            host, work, steps, waits.time | self.throttled
        )
        self.activities = {**host.activities, "input": host.activities["input"] | self.fetches}
        self.reached = steps.reached(work)
        self.first_edge, self.last_edge = np.searchsorted(steps.edges, (steps.start, steps.end))
        self.start, self.end = self.reached[self.first_edge], self.reached[self.last_edge]
        """Of each step: it is over when the host has left it and the devices have done its work."""
        self.calls = np.argsort(work.issued[work.comm_work], kind="stable")
        """The positions in `work.comm_rows`, in order of issue."""
