"""The stretches of a step between one collective and the next, which ranks have in common."""

from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model.statistics import Floats
from stallmap.timeline.span_arrays import NONE, Mask, Rows
from stallmap.topics.replay.job.job import Job


class Phases:
    """Every phase of every step on every rank, numbered in that order.

    Steps have the same `shape` where they are on one pipeline stage and make the same calls. Their
    phases then correspond: they have the same `slot`.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._inside = job.step != NONE
        members, steps = job.steps.start_ns.shape
        cell = (job.member.astype(np.int64) * steps + job.step)[self._inside]
        phase = job.tasks["phase"].to_numpy()[self._inside]
        counts = np.ones(members * steps, np.int64)
        np.maximum.at(counts, cell, phase + 1)
        first = np.cumsum(counts) - counts
        self._of_task = np.zeros(len(job.kind), np.int32)
        self._of_task[self._inside] = first[cell] + phase
        self.cell: Rows = np.repeat(np.arange(members * steps), counts)
        self.member, self.step = np.divmod(self.cell, steps)
        self.position: Rows = np.arange(len(self.cell)) - first[self.cell]
        self.shape: Rows = _shapes(job)
        keys = self.shape.ravel()[self.cell] * counts.max() + self.position
        self.slot: Rows = np.unique(keys, return_inverse=True)[1]

    def amounts(self, durations: Floats, chosen: Mask) -> Floats:
        """The time of the chosen tasks in each phase."""
        sums = np.bincount(self._of_task[chosen], durations[chosen], len(self.cell))
        return sums.astype(np.float64)

    def scaled(self, durations: Floats, chosen: Mask, targets: Floats) -> Floats:
        """The durations, with the chosen tasks of each phase stretched to its target."""
        factor = ratio(targets, self.amounts(durations, chosen))
        return np.where(chosen, durations * factor[self._of_task], durations)

    def peers(self, member: int) -> Mask:
        """The members that do the same job as this one, or failing that all of its stage."""
        alike = self._role == self._role[member]
        if alike.sum() == 1:
            alike = self._stage == self._stage[member]
        alike[member] = False
        return np.asarray(alike)

    def usual(self, amounts: Floats) -> Floats:
        """For each member, the median amount over itself and its peers."""
        role, stage = (
            median_by(amounts, keys, int(keys.max()) + 1)[keys]
            for keys in (self._role, self._stage)
        )
        return np.where(np.bincount(self._role)[self._role] > 1, role, stage)

    @cached_property
    def _role(self) -> Rows:
        """A rank that makes an odd call in a few steps keeps its role."""
        return np.sort(self.shape, axis=1)[:, self.shape.shape[1] // 2]

    @cached_property
    def _stage(self) -> Rows:
        return np.unique(_stages(self._job), return_inverse=True)[1]


def ratio(above: Floats, below: Floats) -> Floats:
    """1 where there is nothing to divide by."""
    above, below = np.broadcast_arrays(above, below)
    return np.divide(above, below, out=np.ones(below.shape), where=below > 0)


def median_by(values: Floats, keys: Rows, size: int) -> Floats:
    """The median of each key's values, or NaN."""
    medians = pl.DataFrame({"key": keys, "value": values}).group_by("key").median()
    found = np.full(size, np.nan)
    found[medians["key"]] = medians["value"].to_numpy()
    return found


def _stages(job: Job) -> Rows:
    return np.array([NONE if stage is None else stage for stage in job.steps.stages])


def _shapes(job: Job) -> Rows:
    members, steps = job.steps.start_ns.shape
    calls = job.calls.filter(pl.col("step") != NONE)
    turn = pl.int_range(pl.len()).over("member", "step")
    hashes = calls.select(pl.struct("op", turn=turn).hash()).to_series().to_numpy()
    shapes = np.repeat(_stages(job).astype(np.uint64), steps).reshape(members, steps)
    np.add.at(shapes, (calls["member"].to_numpy(), calls["step"].to_numpy()), hashes)
    return np.unique(shapes, return_inverse=True)[1].reshape(members, steps)
