"""How one device, or a host without one, spent its time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stallmap.timeline.intervals import Intervals, Times
from stallmap.timeline.rank import RankTimeline
from stallmap.timeline.span_arrays import NONE, Rows, SpanArrays
from stallmap.timeline.work import BACKLOG_NS

IDLE_CAUSES = (
    "input",
    "queued",
    "pause",
    "sync",
    "comm",
    "optimizer",
    "launch",
    "operators",
    "other",
)
"""A moment of idle time is charged to the first of these that applies."""
MEASURES = (
    "span_ns",
    "busy_ns",
    "idle_ns",
    "compute_ns",
    "comm_ns",
    "comm_exposed_ns",
    "memory_ns",
    "memory_exposed_ns",
    *(f"idle_{cause}_ns" for cause in IDLE_CAUSES),
)


@dataclass(frozen=True)
class Occupancy:
    """The time of each kind of work, and of each possible cause of idling. They may overlap."""

    first_ns: int
    last_ns: int
    compute: Intervals
    comm: Intervals
    memory: Intervals
    causes: dict[str, Intervals]

    @cached_property
    def busy(self) -> Intervals:
        return self.compute | self.comm | self.memory

    def stalled_ns(self) -> int:
        """Idle time with work queued, in gaps too long to be the device's own latency."""
        idle = self.busy.gaps(self.first_ns, self.last_ns)
        long = idle.lengths > BACKLOG_NS
        queued = self.causes.get("queued", Intervals.of())
        gaps = queued.within(idle.starts[long], idle.ends[long])
        return int(gaps[gaps > BACKLOG_NS].sum())

    def starved(self, windows: Intervals) -> Intervals:
        """The idle time that is not charged to `queued`: the host is its cause."""
        waiting = self.causes.get("queued", Intervals.of()) - self.causes["input"]
        return windows - self.busy - waiting

    def measure(self, starts: Times, ends: Times) -> dict[str, Times]:
        """`MEASURES` for each window."""
        busy = self.busy
        sets = {"busy": busy, "compute": self.compute, "comm": self.comm, "memory": self.memory}
        found = {name: time.within(starts, ends) for name, time in sets.items()}
        found["span"] = ends - starts
        found["idle"] = found["span"] - found["busy"]
        in_kernels = (self.compute | self.comm).within(starts, ends)
        found["comm_exposed"] = in_kernels - found["compute"]
        found["memory_exposed"] = found["busy"] - in_kernels
        left, unexplained = busy.gaps(starts.min(initial=0), ends.max(initial=0)), found["idle"]
        for cause in IDLE_CAUSES[:-1]:
            rest = unexplained
            if time := self.causes.get(cause):
                left -= time
                rest = left.within(starts, ends)
            found[f"idle_{cause}"], unexplained = unexplained - rest, rest
        found["idle_other"] = unexplained
        return {f"{name}_ns": values for name, values in found.items()}


def of_device(rank: RankTimeline, work: Rows, calls: Rows) -> Occupancy:
    """The occupancy of the device that ran `work`, which `calls` launched."""
    spans = rank.spans
    compute, comm, memory = (
        spans.union(work[spans.of_kind(kind)[work]]) for kind in ("compute", "comm", "memory")
    )
    causes = {**rank.activities, "queued": _queued(spans, work, calls)}
    first, last = int(spans.start[work].min()), int(spans.end[work].max())
    return Occupancy(first, last, compute, comm, memory, causes)


def of_host(rank: RankTimeline) -> Occupancy:
    """The training thread, whose operators are its compute. Collectives have their own threads."""
    spans, host, thread = rank.spans, rank.host, rank.host.training
    causes = {name: time for name, time in rank.activities.items() if name != "operators"}
    # Operators inside the loader prepare data, and a call that encloses a wait is not working.
    waits = causes["input"] | causes["sync"] | causes.pop("comm")
    compute = spans.union(host.is_operator & thread) - waits
    first, last = int(spans.start[thread].min()), int(spans.end[thread].max())
    comm = spans.union(spans.on_host & spans.of_kind("comm"))
    memory = spans.union(thread & spans.of_kind("memory"))
    return Occupancy(first, last, compute, comm, memory, causes)


def _queued(spans: SpanArrays, work: Rows, calls: Rows) -> Intervals:
    """When work had been launched and had not begun. The host is not to blame for that time."""
    starts, launched = spans.start[work], calls != NONE
    if not launched.any():
        return Intervals.of()
    # Work with no call that precedes all the rest was launched before the recording began.
    earlier = ~launched & (starts < starts[launched].min())
    since = np.where(launched, spans.end[calls], np.where(earlier, starts.min(), starts))
    return Intervals.of(since, starts)
