"""The reducer: one rank's spans as a small graph of tasks."""

import numpy as np
import polars as pl

from stallmap.model.columns import frame_of
from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline.rank import RankTimeline
from stallmap.timeline.span_arrays import NONE
from stallmap.topics.replay.graph.blocks import Blocks
from stallmap.topics.replay.graph.host_chain import Chain, HostTime
from stallmap.topics.replay.graph.streams import dependencies
from stallmap.topics.replay.graph.tasks import GraphBuilder, Task

LEAST_BLOCKS = 64
MOST_BLOCK_SIZE = 128


@reducer("graph", needs_times=True)
def rank_graph(trace: Trace) -> Reduced:
    """`tasks` and their `links`, and the tasks of each of the timeline's `calls` and `steps`."""
    return trace.memo(RankGraph).tables()


class RankGraph:
    """`block_size` is the most kernels in one task. By default it follows the size of the trace."""

    def __init__(self, trace: Trace, block_size: int | None = None) -> None:
        self.rank = rank = trace.memo(RankTimeline)
        self.work, self._steps = work, steps = rank.work, rank.steps
        waits, time = rank.waits, HostTime(rank)
        block_size = block_size or min(MOST_BLOCK_SIZE, len(work) // LEAST_BLOCKS + 1)
        self.blocks = Blocks(work, time.cuts, dependencies(work, steps), waits.awaited, block_size)
        earliest = np.append(work.origin_ns, steps.start[:1])
        self._graph = graph = GraphBuilder(int(earliest.min()))
        self._added = self.blocks.add_to(graph, time)
        self.block_tasks, self._entries = self._added.own, self._added.entry
        self._issued = work.issued[self.blocks.first]
        self._bounds = steps.edges
        self._add_marks()
        if not work.has_launches:
            graph.pin(self._marks[:1], self._bounds[:1])
            return
        chain = time.add_chain(graph, self._issued)
        graph.link(chain.reaching(self._issued), self._entries, self.blocks.lags())
        graph.link(chain.reaching(self._bounds), self._marks)
        overrun = np.minimum(waits.end[waits.waiter] - work.end[waits.awaited], 0)
        awaited = self.block_tasks[self.blocks.of_work[waits.awaited]]
        graph.link(awaited, chain.waits[waits.waiter], overrun)
        self._hold_host(chain)

    def tables(self) -> Reduced:
        tasks, links = self._graph.columns()
        issued, steps = tasks.pop("issued_ns"), self._steps
        pause = np.zeros(len(issued), np.int8)
        for number, time in enumerate(self.rank.host.pauses.values(), 1):
            pause[time.within(issued, issued + 1) > 0] = number
        edges = {"first": self.rank.first_edge, "last": self.rank.last_edge}
        return {
            "tasks": frame_of(
                **tasks,
                pause=pause,  # from 1, which of `PAUSES` it was issued in
                step=steps.index(issued).astype(np.int32),
                phase=steps.phase(issued, self.rank.issues).astype(np.int32),
            ),
            "links": frame_of(**links),
            "calls": self._calls(),
            "steps": frame_of(**{name: self._marks[own] for name, own in edges.items()}),
        }

    def _add_marks(self) -> None:
        """A step is over when the host has left it and its device has done what it issued."""
        work, bounds, graph = self.work, self._bounds, self._graph
        following = np.searchsorted(bounds, self._issued, side="right")
        lane = work.lane[self.blocks.first]
        changes = (np.diff(following, append=NONE) != 0) | (np.diff(lane, append=NONE) != 0)
        on_device = ~work.on_host[self.blocks.first]
        last = np.flatnonzero(changes & on_device & (following < len(bounds)))
        times, behind = self.rank.reached, self.blocks.behind
        self._marks = graph.add(Task.MARK, times, times, 0)
        graph.link(self._marks[:-1], self._marks[1:])
        graph.link(self.block_tasks[last], self._marks[following[last]])
        graph.pin(self._entries[behind], work.start[self.blocks.first[behind]])
        graph.pin(self._marks[: len(behind)], times[: len(behind)])

    def _hold_host(self, chain: Chain) -> None:
        """Keep a host that a change makes faster from running ahead where it could not."""
        work, last = self.work, self.blocks.last
        ends = work.end[last]
        main = np.flatnonzero(work.on_main_lane[last])
        done = np.searchsorted(ends[main], chain.throttled_ns, side="right") - 1
        held = chain.throttled_ns[done >= 0]
        self._graph.link(self.block_tasks[main[done[done >= 0]]], chain.leaving(held))
        # A collective on a host thread is needed by the next step, even if it was never awaited.
        steps = self._steps
        step_end = np.append(steps.end[:-1], [0, 0])[steps.index(self._issued)]
        needed = np.flatnonzero(work.on_host[last] & (ends <= step_end) & (step_end != 0))
        self._graph.link(self.block_tasks[needed], chain.leaving(step_end[needed]))

    def _calls(self) -> pl.DataFrame:
        block, added = self.blocks.of_work[self.work.comm_work[self.rank.calls]], self._added
        tasks = {"free": added.entry, "gap": added.gap, "arrival": added.arrival}
        tasks |= {"transfer": added.own}
        return frame_of(**{name: own[block].astype(np.int32) for name, own in tasks.items()})
