"""The host as one chain of tasks, cut wherever it hands off work or changes what it does."""

from functools import cached_property

import numpy as np

from stallmap.timeline.intervals import Intervals, Times
from stallmap.timeline.rank import RankTimeline
from stallmap.timeline.span_arrays import Rows
from stallmap.timeline.stretches import STRETCH_NS
from stallmap.topics.replay.graph.tasks import GraphBuilder, Task


class HostTime:
    """The training thread and autograd's take turns, so together they are one sequence."""

    def __init__(self, rank: RankTimeline) -> None:
        self._work, self._waits, self._steps = rank.work, rank.waits, rank.steps
        self._host, self._throttled = rank.host, rank.throttled
        self._kinds = {
            Task.STRETCH: rank.stretches,
            Task.FETCH: rank.fetches,
            Task.PAUSE: rank.host.activities["pause"],
            Task.INPUT: rank.host.activities["input"],
        }

    @cached_property
    def cuts(self) -> Times:
        """The times at which one task has to end and the next begin, in order."""
        times = (*self._kinds.values(), *self._host.pauses.values())
        edges = [edge for time in times for edge in (time.starts, time.ends)]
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
        duration[waiting] = np.maximum(waits.end - free, 0)
        kinds = np.select(
            [self._work.on_host, self._work.is_bulk_copy],
            [Task.COMM_WAIT, Task.COPY_WAIT],
            Task.SYNC,
        )
        # The extra last entry is the kind of a wait for `NONE`.
        kind[waiting] = np.append(kinds, Task.SYNC)[waits.first]
        dispatch = np.where(kind == Task.HOST, self._dispatching().within(start, end), 0)
        begins = np.sort(self._host.spans.start[self._host.is_operator & self._host.driving])
        operators = np.diff(np.searchsorted(begins, cuts))
        tasks = graph.add(kind, start, end, duration, dispatch_ns=dispatch, operators=operators)
        ending = np.append(0, tasks)
        graph.link(ending[:-1], tasks)
        return Chain(cuts, ending, tasks[waiting], end[held > 0])

    def _dispatching(self) -> Intervals:
        """The time by which each launch came later than the kernel before it could have ended.

        Without a device, the time between operators.
        """
        work, busy = self._work, self._host.activities
        if self._host.runs_the_model:
            steps = Intervals.of(self._steps.start, self._steps.end)
            return steps - busy["operators"] - busy["optimizer"] - busy["comm"]
        issued, length = work.issued[work.launched], (work.end - work.start)[work.launched]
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
