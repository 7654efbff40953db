"""Which operator holds a pipeline back, without thresholds to choose.

Items pile up in front of the slowest operator, and every queue behind it runs dry. So start at the
consumer and follow the queue that is nearer empty than full, until every input is full. Doing so
for each sample shows how steadily the answer holds.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import numpy.typing as npt

from stallmap.topics.queues.analysis.pipeline import Pipeline, Stage
from stallmap.topics.queues.analysis.resources import NEGLIGIBLE_WAIT, batch_times, item_time

LEAST_SAMPLES = 10
_HALF = 0.5
Doubt = Literal["few-samples", "unsteady", "unmeasured", "never-empty", "conflict"]
_Fills = dict[int, npt.NDArray[np.float64]]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    kind: Literal["slow-stage", "slow-consumer"]
    stage: int | None
    """The slow operator's id, or None for the consumer."""
    sure: bool
    doubts: tuple[Doubt, ...] = ()
    samples: int = 0
    """Of each queue. 0 where only means are known."""
    agreement: float | None = None
    """The share of the samples that give the queues' answer."""
    others: tuple[tuple[int | None, float], ...] = ()
    """What the other samples point at, commonest first, each with its share."""


def locate(pipeline: Pipeline) -> Verdict | None:
    """The bottleneck, or None if neither a queue nor an operator was measured."""
    fills, samples = _fills(pipeline)
    if not fills:
        slowest = _slowest_timed(pipeline, list(pipeline.stages.values()))
        return Verdict(kind="slow-stage", stage=slowest.id, sure=True) if slowest else None
    (winner, agreement), *others = _votes(pipeline, fills)
    reader = None if winner is None else pipeline.stages[winner]
    _, inline = pipeline.inputs(reader)
    stage = _among(pipeline, reader, inline)
    unmeasured = any(other.capacity or not other.children for other in inline)
    checks: dict[Doubt, bool] = {
        "few-samples": samples < LEAST_SAMPLES,
        "unsteady": samples >= LEAST_SAMPLES and not _is_majority(agreement, samples),
        "unmeasured": unmeasured and _slowest_timed(pipeline, inline) is None,
        "never-empty": samples >= LEAST_SAMPLES and _never_runs_dry(reader, fills),
        "conflict": (stage is None) == consumer_waits(pipeline),
    }
    if checks["conflict"] and stage is not None:
        # However low the queues run, an operator that keeps nobody waiting costs nothing.
        stage = None
    doubts = tuple(doubt for doubt, holds in checks.items() if holds)
    return Verdict(
        kind="slow-consumer" if stage is None else "slow-stage",
        stage=None if stage is None else stage.id,
        sure=not doubts,
        doubts=doubts,
        samples=samples,
        agreement=agreement if samples else None,
        others=tuple(others),
    )


def consumer_waits(pipeline: Pipeline) -> bool | None:
    """True if it mostly waits for batches, False if it hardly does, and None if that is unclear."""
    times = batch_times(pipeline)
    if times.wait_share is None or times.batches < LEAST_SAMPLES:
        return None
    if times.wait_share > _HALF:
        return True
    return False if times.wait_share < NEGLIGIBLE_WAIT else None


def _among(pipeline: Pipeline, reader: Stage | None, inline: list[Stage]) -> Stage | None:
    """Queueless operators run in their reader's thread, so only their own times tell them apart."""
    if reader is not None:
        return _slowest_timed(pipeline, [reader, *inline]) or reader
    if inline and consumer_waits(pipeline):
        # The last queue is full and the consumer still waits, so the time goes in between.
        return _slowest_timed(pipeline, inline) or inline[0]
    return None


def _slowest_timed(pipeline: Pipeline, stages: list[Stage]) -> Stage | None:
    costs = {stage: cost for stage in stages if (cost := item_time(pipeline, stage))}
    return max(costs, key=costs.__getitem__, default=None)


def starved_branches(pipeline: Pipeline, slow: Stage) -> list[Stage]:
    """The other inputs of the zips behind an operator that run dry too, and will be next."""
    path = [slow]
    while path[-1].parent is not None:
        path.append(pipeline.stages[path[-1].parent])
    on_path = {stage.id for stage in path}
    readers = [None, *(stage for stage in path[1:] if stage.usage is not None)]
    queues = (queue for reader in readers for queue in pipeline.inputs(reader)[0])
    starved = [queue for queue in queues if queue.id not in on_path and (queue.usage or 0) < _HALF]
    return starved if slow.usage is not None else []


def _fills(pipeline: Pipeline) -> tuple[_Fills, int]:
    """Each queue's occupancy over its capacity at the same moments, and how many those are."""
    queues = [stage for stage in pipeline.stages.values() if stage.usage is not None]
    sizes = {stage.id: pipeline.values("queue_size", stage.id).to_numpy() for stage in queues}
    samples = min((len(sizes[stage.id]) if stage.capacity else 0 for stage in queues), default=0)
    if not samples:
        return {stage.id: np.array([stage.usage]) for stage in queues}, 0
    return {s.id: sizes[s.id][:samples] / (s.capacity or 1) for s in queues}, samples


def _votes(pipeline: Pipeline, fills: _Fills) -> list[tuple[int | None, float]]:
    """Where the walk ends, and in what share of the samples, commonest first."""
    count = len(next(iter(fills.values())))
    votes: list[tuple[int | None, float]] = []
    arrivals: list[tuple[Stage | None, npt.NDArray[np.intp]]] = [(None, np.arange(count))]
    for reader, moments in arrivals:
        # Of two equally dry inputs, the one that is drier over the whole run comes first.
        queues = sorted(pipeline.inputs(reader)[0], key=lambda queue: queue.usage or 0)
        if queues:
            levels = np.stack([fills[queue.id][moments] for queue in queues])
            driest, starved = levels.argmin(axis=0), levels.min(axis=0) < _HALF
            onward = ((q, moments[starved & (driest == i)]) for i, q in enumerate(queues))
            arrivals.extend((queue, some) for queue, some in onward if len(some))
            moments = moments[~starved]
        if len(moments):
            votes.append((None if reader is None else reader.id, len(moments) / count))
    return sorted(votes, key=lambda vote: -vote[1])


def _is_majority(share: float, samples: int) -> bool:
    """Whether a share is above a half by two standard errors.

    Neighbouring samples are far from independent, so more than 100 count as 100.
    """
    return share - _HALF > 2 * _HALF / math.sqrt(min(samples, 100))


def _never_runs_dry(stage: Stage | None, fills: _Fills) -> bool:
    """A queue that always holds more than one item has kept nobody waiting."""
    return stage is not None and float(fills[stage.id].min()) * (stage.capacity or 1) > 1.5
