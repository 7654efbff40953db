"""The reducer: which of the replay's tasks each kernel is part of."""

import numpy as np

from stallmap.model.columns import NONE, filled, frame_of
from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.topics.replay.graph.rank_graph import RankGraph


@reducer("kernel_tasks", needs_times=True)
def kernel_tasks(trace: Trace) -> Reduced:
    """Device work from `first_id` until the next row's is in `task`. No rows without kernels."""
    graph = trace.memo(RankGraph)
    spans, rows = graph.work.spans, graph.work.rows
    ids = filled(spans.frame["id"][rows], NONE)
    order = np.argsort(ids, kind="stable")
    task = graph.block_tasks[graph.blocks.of_work[order]]
    kernels = spans.of_category("kernel")[rows].any()
    first = np.flatnonzero((np.diff(task, prepend=-1) != 0) & kernels)
    return {"runs": frame_of(first_id=ids[order[first]], task=task[first])}
