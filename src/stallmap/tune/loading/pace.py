"""How much work goes into one task."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stallmap.tune.arrays import Array
from stallmap.tune.loading.pieces import Made
from stallmap.tune.loading.producer import Assignment, Task

_MOST_UNITS = 4096
"""In one task."""
TASK_NS = 4e6
"""Cheap batches are made several at a time, for about this long, to share a task's costs."""
_TASK_BYTES, _INLINE_BYTES = 12 * 2**20, 4 * 2**20
"""And up to this size. With no hand-over to pay for, it is better to stay in the cache."""
_HORIZON = 1024
_FADE = 0.75


def is_quick(batch_ns: float) -> bool:
    return batch_ns < 2 * TASK_NS


def batch_units(batch_size: int, units: float, samples: float) -> int:
    """How many units give about a batch, where so many `units` gave so many `samples`."""
    return int(-(-batch_size * units // samples)) if samples > units else batch_size


def task_units(unit_ns: float, unit_bytes: float, *, in_trainer: bool) -> float:
    """How many units make a task, where the trainer does some of the tasks or none."""
    most_bytes = _INLINE_BYTES if in_trainer else _TASK_BYTES
    return min(TASK_NS / max(1, unit_ns), most_bytes / max(1, unit_bytes))


class Stretch(NamedTuple):
    """The units from `start` to `stop` of an epoch's order, which wraps around."""

    epoch: int
    order: Array
    start: int
    stop: int
    batch_size: int
    first_batch: tuple[int, int] | None

    @property
    def name(self) -> tuple[object, ...]:
        return self.epoch, *self[2:]


Tasks = Iterator[tuple[int, Task]]
"""Each with the position of its first unit."""


class Pace:
    """Cuts a stretch into tasks, by what the earlier ones took and gave."""

    def __init__(self, job: Assignment, workers: int, assisted: bool = False) -> None:
        self._fans_out = any(step.is_generator for step in job.steps)
        self._finishes = any(step.batched for step in job.steps) and not self._fans_out
        self._workers, self._in_trainer = workers, assisted or not workers
        self._units = self._samples = 0
        self._most_units = 0.0
        self._recent = 0.0, 0.0, 0.0
        """Units, nanoseconds and bytes, in sums that fade."""

    def is_quick(self, batch_size: int) -> bool:
        units, ns, _ = self._recent
        return bool(units) and is_quick(ns * self._stride(batch_size) / units)

    def tasks(self, stretch: Stretch, tapers: bool) -> Tasks:
        """If it `tapers`, tasks shrink towards the end, so that the workers finish together."""
        epoch, order, start, stop, size, first = stretch
        while start < stop:
            stride = self._stride(size)
            left = (stop - start) / (self._workers if tapers else 1)
            most = min(self._most_units, _MOST_UNITS, left)
            end = min(stop, start + stride * max(1, int(most / stride)))
            units = (
                order[start:end] if end <= len(order) else order[np.arange(start, end) % len(order)]
            )
            first = first if self._finishes and stride == size else None
            batch = first and (first[0], first[1] + (start - stretch.start) // size)
            horizon = None if self._workers else order[start : min(stop, start + _HORIZON)]
            yield start, Task(epoch, units, stride, size, batch, horizon)
            start = end

    def note(self, task: Task, made: list[Made], ns: float, size: float) -> None:
        units: float = len(task.units)
        self._units += len(task.units)
        self._samples += sum(len(piece.items) for each in made for piece in each.pieces)
        before = self._recent
        self._recent = units, ns, size = (
            before[0] * _FADE + units,
            before[1] * _FADE + ns,
            before[2] * _FADE + size,
        )
        fitting = task_units(ns / units, size / units, in_trainer=self._in_trainer)
        self._most_units = min(fitting, 4 * units)

    def _stride(self, batch_size: int) -> int:
        """About a batch of samples. Exactly one, where each unit gives one, needs no copying."""
        if self._fans_out and not self._units:
            return 1
        return min(batch_units(batch_size, self._units, self._samples), _MOST_UNITS)
