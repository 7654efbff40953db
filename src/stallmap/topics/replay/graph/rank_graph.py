"""The reducer: one rank's spans as a small graph of tasks."""

import numpy as np
import polars as pl

from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline.host import Host
from stallmap.timeline.intervals import Times
from stallmap.timeline.span_arrays import NONE, SpanArrays
from stallmap.timeline.step_bounds import StepBounds
from stallmap.timeline.waits import find_waits
from stallmap.timeline.work import Work
from stallmap.topics.replay.graph.blocks import Blocks
from stallmap.topics.replay.graph.host_chain import Chain, HostTime
from stallmap.topics.replay.graph.streams import dependencies
from stallmap.topics.replay.graph.tasks import GraphBuilder, Task

LEAST_BLOCKS = 64
MOST_GRAIN = 128
_DESCRIBED = ("op", "group_name", "group_ranks", "group_size", "bytes", "peer")


@reducer("graph", needs_times=True)
def rank_graph(trace: Trace) -> Reduced:
    """`tasks` and their `links`, the `calls` to collectives, and the `steps`."""
    return RankGraph(trace).tables()


class RankGraph:
    """`grain` is the most kernels in one task. By default it follows the size of the trace."""

    def __init__(self, trace: Trace, grain: int | None = None) -> None:
        self._trace = trace
        spans = SpanArrays(trace.spans)
        self.host, self.work = host, work = Host(spans), Work(spans)
        self._steps = steps = StepBounds.of(trace.steps, host, work)
        self._issues = np.sort(work.issued[work.is_comm])
        waits = find_waits(host, work, steps.phase(work.issued, self._issues))
        threaded = work.on_host[waits.awaited]
        work.end_by(waits.awaited[threaded], waits.end[waits.waiter[threaded]])
        time = HostTime(host, work, waits, steps)
        grain = grain or min(MOST_GRAIN, len(work) // LEAST_BLOCKS + 1)
        self.blocks = Blocks(work, time.cuts, dependencies(work, steps), waits.awaited, grain)
        earliest = np.append(spans.start.min() if len(spans) else 0, steps.start[:1])
        self._graph = graph = GraphBuilder(int(earliest.min()))
        self._added = self.blocks.add_to(graph, time)
        self.block_tasks, self._entries = self._added.own, self._added.entry
        self._issued = work.issued[self.blocks.first]
        self._bounds = np.unique(np.append(steps.start, steps.end))
        self._marked_ns = self._add_marks()
        if not work.hosted:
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
        tasks, links = self._graph.frames()
        issued, steps = tasks["issued_ns"].to_numpy(), self._steps
        begins, ends = (np.searchsorted(self._bounds, times) for times in (steps.start, steps.end))
        stages = self.work.spans.frame["stage"]
        return {
            "tasks": tasks.drop("issued_ns").with_columns(
                step=steps.index(issued).astype(np.int32),
                phase=steps.phase(issued, self._issues).astype(np.int32),
            ),
            "links": links,
            "calls": self._calls(),
            "steps": pl.DataFrame(
                {
                    "step": steps.number,
                    "first": self._marks[begins],
                    "last": self._marks[ends],
                    "start_ns": self._marked_ns[begins],
                    "end_ns": self._marked_ns[ends],
                }
            ).with_columns(
                marked=steps.marked,
                hosted=self.work.hosted or not stages.has_nulls(),
                stage=pl.lit(stages.max(), pl.Int32),
            ),
        }

    def _add_marks(self) -> Times:
        """A step is over when the host has left it and its device has done what it issued."""
        work, bounds, graph = self.work, self._bounds, self._graph
        following = np.searchsorted(bounds, self._issued, side="right")
        lane = work.lane[self.blocks.first]
        changes = (np.diff(following, append=NONE) != 0) | (np.diff(lane, append=NONE) != 0)
        on_device = ~work.on_host[self.blocks.first]
        last = np.flatnonzero(changes & on_device & (following < len(bounds)))
        times = bounds.copy()
        if not work.hosted:
            times[1:] = bounds[:1]
        np.maximum.at(times, following[last], work.end[self.blocks.last[last]])
        behind = self.blocks.behind
        times[:1] = np.max([*times[:1], *work.start[self.blocks.first[behind]]], initial=0)
        times = np.maximum.accumulate(times)
        self._marks = graph.add(Task.MARK, times, times, 0)
        graph.link(self._marks[:-1], self._marks[1:])
        graph.link(self.block_tasks[last], self._marks[following[last]])
        graph.pin(self._entries[behind], work.start[self.blocks.first[behind]])
        graph.pin(self._marks[: len(behind)], times[: len(behind)])
        return times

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
        work, described = self.work, self._trace.collectives
        order = np.argsort(work.issued[work.comm_work], kind="stable")
        rows, block = work.comm_rows[order], self.blocks.of_work[work.comm_work[order]]
        calls = pl.DataFrame(
            {
                "span_id": work.spans.frame["id"].gather(rows),
                "free": self._entries[block].astype(np.int32),
                "gap": self._added.gap[block].astype(np.int32),
                "arrival": self._added.arrival[block].astype(np.int32),
                "transfer": self.block_tasks[block].astype(np.int32),
                "on_host": work.spans.on_host[rows],
            }
        )
        described = described.select("span_id", *_DESCRIBED).unique("span_id", keep="first")
        calls = calls.join(described, on="span_id", how="left", maintain_order="left")
        group = ("group_name", "group_ranks")
        return calls.with_columns(group=pl.struct(group).hash()).drop("span_id", *group)
