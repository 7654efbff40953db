"""The operator tree, laid out for `assets/operators.js`."""

from pathlib import Path

from stallmap.model import units
from stallmap.report.blocks import Widget
from stallmap.report.thinning import binned_means
from stallmap.topics.queues.analysis import Pipeline, Stage, Verdict
from stallmap.topics.queues.analysis.resources import item_time

MOST_NODES = 120
_HISTORY_POINTS = 60


def tree(pipeline: Pipeline, verdict: Verdict | None) -> Widget:
    slow = None if verdict is None else verdict.stage
    kept = _kept(pipeline, slow)
    consumer = {"title": "Consumer", "lines": ["takes the batches"], "depth": 0, "lane": 0}
    nodes: list[dict[str, object]] = [consumer | {"slow": verdict is not None and slow is None}]
    lane = 0
    waiting = [(pipeline.root, 0, 1)]
    while waiting:
        stage, parent, depth = waiting.pop()
        place = {"parent": parent, "depth": depth, "lane": lane, "slow": stage.id == slow}
        nodes.append(_node(pipeline, stage) | place)
        children = [pipeline.stages[child] for child in stage.children if child in kept]
        waiting += [(child, len(nodes) - 1, depth + 1) for child in reversed(children)]
        lane += not children
    note = "Arrows follow the data."
    if pipeline.has_queues:
        note += (
            " The fuller an operator's output queue, the deeper its shade; the line is that"
            " queue's history. Queues fill up before the bottleneck and run dry after it."
        )
    if len(kept) < len(pipeline.stages):
        note += f" This shows {len(kept)} of {len(pipeline.stages):,} operators."
    mark = "bottleneck" if verdict and verdict.sure else "bottleneck?"
    return Widget(
        "Operator tree",
        Path(__file__).with_name("operators.js"),
        {"nodes": nodes, "mark": mark},
        note,
        evidence_for=("slow-stage", "slow-consumer"),
    )


def _kept(pipeline: Pipeline, slow: int | None) -> set[int]:
    """The way to the bottleneck, then the operators nearest to the consumer."""
    path = []
    while slow is not None:
        path.append(slow)
        slow = pipeline.stages[slow].parent
    return set(list(dict.fromkeys([*reversed(path), *pipeline.stages]))[:MOST_NODES])


def _node(pipeline: Pipeline, stage: Stage) -> dict[str, object]:
    queue = "no queue" if stage.usage is None else f"queue {units.share(stage.usage)} full"
    time = item_time(pipeline, stage)
    work = [units.counted(stage.workers, "worker")] if stage.workers else []
    work += [] if time is None else [units.duration(time)]
    sizes = binned_means(pipeline.gauge("queue_size", stage.id).select("value"), _HISTORY_POINTS)
    history = (sizes["value"] / stage.capacity).clip(0, 1).round(2) if stage.capacity else None
    return {
        "title": stage.label,
        "lines": [queue, ", ".join(work)],
        "usage": stage.usage,
        "history": history,
    }
