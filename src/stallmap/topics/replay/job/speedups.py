"""The user's own what-if: kernels, operators or collectives, chosen by name, run faster."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from stallmap.model.trace import Reduced, Trace
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.span_arrays import Mask, SpanArrays
from stallmap.topics.replay.graph.rank_graph import RankGraph
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.job import Job, State

_HOST_TIME = (Task.HOST, Task.STRETCH, Task.FETCH, Task.INPUT, Task.PAUSE)


def graph_with_savings(trace: Trace, factors: Mapping[str, float], block_size: int) -> Reduced:
    """A rank's graph, where each task has the share of it that is `saved`, and the `matches`.

    An operator or range that matches is sped up with the device work that it launches.
    """
    graph = RankGraph(trace, block_size)
    tables, work, spans = graph.tables(), graph.work, graph.work.spans
    tasks = tables["tasks"]
    start, end = tasks["start_ns"].to_numpy(), tasks["end_ns"].to_numpy()
    on_host = np.flatnonzero(np.isin(tasks["kind"].to_numpy(), _HOST_TIME))
    saved, of_work, claimed = np.zeros(tasks.height), np.zeros(len(work)), Intervals.of()
    matches = []
    for pattern, factor in factors.items():
        named = _matching(spans, pattern)
        matches.append(int(named.sum()))
        ranges = spans.union(named & graph.rank.host.driving & ~spans.of_kind("comm"))
        launched = work.has_launches & (ranges.within(work.issued - 1, work.issued + 1) > 0)
        chosen = named[work.rows] | (launched & ~work.is_comm)
        of_work[chosen & (of_work == 0)] = 1 - 1 / factor
        saved[on_host] += (ranges - claimed).within(start[on_host], end[on_host]) * (1 - 1 / factor)
        claimed |= ranges
    saved[graph.block_tasks] = graph.blocks.total(of_work * (work.end - work.start))
    share = (saved / np.maximum(tasks["duration_ns"].to_numpy(), 1)).clip(max=1)
    found = pl.DataFrame({"pattern": list(factors), "spans": matches})
    return {**tables, "tasks": tasks.with_columns(saved=share), "matches": found}


def sped_up(job: Job, state: State) -> State:
    """For a job of graphs with savings."""
    share = np.where(job.step >= 0, job.tasks["saved"].to_numpy(), 0)
    return state.lasting(state.durations * (1 - share))


def _matching(spans: SpanArrays, pattern: str) -> Mask:
    """Kernel names are full of brackets, so the text is tried as it stands too."""
    try:
        expression = re.compile(pattern)
    except re.error:
        expression = re.compile(re.escape(pattern))
    return spans.named(~spans.is_step, lambda name: pattern in name or expression.search(name))
