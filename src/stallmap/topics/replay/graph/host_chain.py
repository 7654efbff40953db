"""The host as one chain of tasks, cut wherever it hands off work or changes what it does."""

import re
from functools import cached_property

import numpy as np

from stallmap.timeline.host import Host
from stallmap.timeline.intervals import Intervals, Times
from stallmap.timeline.span_arrays import Rows
from stallmap.timeline.step_bounds import StepBounds
from stallmap.timeline.waits import Waits, throttled
from stallmap.timeline.work import UPLOAD, Work
from stallmap.topics.replay.graph.tasks import GraphBuilder, Task

STRETCH_NS = 1_000_000
"""Dispatching an operator takes microseconds. A host that launches nothing for this long is busy
with something else."""
COLLECTION = re.compile(r"garbage.?collect|^gc$|\bgc[._ ]collect|built-in function collect>", re.I)
# A bare "checkpoint" in an operator's name is activation checkpointing, which is ordinary work.
SAVING = re.compile(
    r"checkpoint.?sav|sav(e|ing).?(checkpoint|ckpt)|^torch\.save|serialization\.py.*: save$", re.I
)


class HostTime:
    """The training thread and autograd's take turns, so together they are one sequence."""

    def __init__(self, host: Host, work: Work, waits: Waits, steps: StepBounds) -> None:
        self._work, self._waits, self._steps = work, waits, steps
        spans = host.spans
        named = spans.named(host.driving, lambda n: COLLECTION.search(n) or SAVING.search(n))
        pauses = spans.union(named)
        # TensorFlow asks for a batch on a thread of its pool, while the training thread waits.
        pooled = spans.named(spans.of_kind("input"), lambda name: "IteratorGetNext" in name)
        loading = host.activities["input"] | spans.union(pooled)
        self._labelled = {Task.PAUSE: pauses, Task.INPUT: loading - pauses}
        launched = np.flatnonzero(~work.on_host & ~work.is_early & work.hosted)
        self._launched = launched[np.argsort(work.issued[launched], kind="stable")]
        self._throttled = throttled(work)
        self._preparing = self._labelled[Task.INPUT] if work.on_device else Intervals.of()
        if self._preparing:
            self._preparing &= host.activities["operators"]

    @cached_property
    def cuts(self) -> Times:
        """The times at which one task has to end and the next begin, in order."""
        edges = [edge for time in self._kinds.values() for edge in (time.starts, time.ends)]
        issues = self._work.issued[self._work.is_comm]
        bounds = (self._steps.start, self._steps.end, self._waits.start, self._waits.end)
        return np.unique(np.concatenate([*edges, *bounds, issues]))

    def kind_of(self, start: Times, end: Times, otherwise: Rows | int) -> Rows:
        """What the host did for most of each interval."""
        kind = np.broadcast_to(otherwise, len(start))
        for task, time in self._kinds.items():
            kind = np.where(2 * time.within(start, end) > end - start, task, kind)
        return kind

    def add_chain(self, graph: GraphBuilder, issues: Times) -> "Chain":
        waits = self._waits
        cuts = np.unique(np.concatenate([[graph.origin_ns], self.cuts, issues]))
        begun = np.searchsorted(waits.start, cuts) - 1
        cuts = cuts[cuts >= np.append(waits.end, graph.origin_ns)[begun]]
        start, end = cuts[:-1], cuts[1:]
        kind = np.array(self.kind_of(start, end, Task.HOST))
        held = self._throttled.within(start, end)
        duration = end - start - held
        waiting = np.searchsorted(cuts, waits.start)
        free = waits.start.copy()
        np.maximum.at(free, waits.waiter, self._work.end[waits.awaited])
        kind[waiting], duration[waiting] = waits.kind, np.maximum(waits.end - free, 0)
        dispatch = np.where(kind == Task.HOST, self._dispatching().within(start, end), 0)
        preparing = self._preparing.within(start, end)
        tasks = graph.add(kind, start, end, duration, dispatch_ns=dispatch, preparing_ns=preparing)
        ending = np.append(0, tasks)
        graph.link(ending[:-1], tasks)
        return Chain(cuts, ending, tasks[waiting], end[held > 0])

    @cached_property
    def _kinds(self) -> dict[Task, Intervals]:
        issued = self._work.issued[self._launched]
        if len(issued):
            issued = np.sort(np.concatenate([issued, self._steps.start[:1], self._steps.end[-1:]]))
        long = np.flatnonzero(np.diff(issued) >= STRETCH_NS)
        other = self._waits.time | self._throttled
        for time in self._labelled.values():
            other |= time
        # Stretches that touch stay apart, as each ends with its own launch.
        pieces = Intervals.of(issued[long] + 1, issued[long + 1]) - other
        lasting = pieces.lengths >= STRETCH_NS
        start, end = pieces.starts[lasting], pieces.ends[lasting]
        fetch = self._fetches(start, end)
        return {
            Task.STRETCH: Intervals(start[~fetch], end[~fetch]),
            Task.FETCH: Intervals(start[fetch], end[fetch]),
            **self._labelled,
        }

    def _fetches(self, start: Times, end: Times) -> np.ndarray:
        """Without a labelled loader: stretches that end with an upload, if most steps have one."""
        work, steps = self._work, len(self._steps.start)
        if self._labelled[Task.INPUT] or not len(start) or steps < 2:
            return np.zeros(len(start), bool)
        following = np.searchsorted(work.issued[self._launched], end)
        uploads = (work.is_bulk_copy & work.named(UPLOAD.search))[self._launched]
        fetch = np.append(uploads, False)[following]
        # Work between a download and an upload is done on the data, as by an offloaded optimizer.
        downloads = work.is_bulk_copy[self._launched] & ~uploads
        fetch &= ~np.append(downloads, False)[following - 1]
        return np.asarray(fetch & (2 * len(np.unique(self._steps.index(end[fetch] - 1))) > steps))

    def _dispatching(self) -> Intervals:
        """The time by which each launch came later than the kernel before it could have ended."""
        work = self._work
        issued, length = work.issued[self._launched], (work.end - work.start)[self._launched]
        late = np.flatnonzero(np.diff(issued) > length[:-1])
        # After a wait the device is empty however fast the host is. That is the wait's cost.
        late = late[self._waits.time.within(issued[late], issued[late + 1]) == 0]
        late = late[issued[late + 1] - issued[late] < STRETCH_NS]
        return Intervals.of(issued[late] + length[late], issued[late + 1]) - self._throttled


class Chain:
    """The host's tasks in the graph."""

    def __init__(self, cuts: Times, ending: Rows, waits: Rows, throttled_ns: Times) -> None:
        self._cuts, self._ending = cuts, ending
        self.waits = waits
        self.throttled_ns = throttled_ns
        """The ends of the tasks in which a full queue held the host back."""

    def reaching(self, times: Times) -> Rows:
        """The task that ends at each time. A time within a wait counts as the wait's start."""
        return self._ending[np.searchsorted(self._cuts, times, side="right") - 1]

    def leaving(self, times: Times) -> Rows:
        """The first task that begins at or after each time, or the last one."""
        return np.asarray(
            self._ending[(np.searchsorted(self._cuts, times) + 1).clip(max=len(self._cuts) - 1)]
        )
