"""The online part of a pipeline: from a stored record, or a source item, to finished samples."""

import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stallmap.model.errors import StallmapError
from stallmap.tune.arrays import Array
from stallmap.tune.chain import Chain
from stallmap.tune.errors import WrongGuess
from stallmap.tune.loading import batches
from stallmap.tune.loading.arenas import Arena, HeapArena
from stallmap.tune.loading.intake import Intake, MappedIntake
from stallmap.tune.loading.pieces import Made, Stacker
from stallmap.tune.shards.store import Shards
from stallmap.tune.source import Source
from stallmap.tune.steps import Keyed, Recipe, Step

_LARGE_BLOCK = 31 * 2**20


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs. A unit is what it starts from: a stored record, or a source item."""

    origin: Source | Shards
    first: int
    steps: tuple[Step, ...]
    """The online ones, from place `first` on."""
    seed: int
    skip_errors: bool

    @classmethod
    def of(
        cls, recipe: Recipe, shards: Shards | None, seed: int, skip_errors: bool
    ) -> "Assignment":
        if shards is None or not shards.split:
            return cls(recipe.source, 0, recipe.steps, seed, skip_errors)
        return cls(shards, shards.split, recipe.steps[shards.split :], seed, skip_errors)

    @property
    def units(self) -> int:
        return self.origin.records if isinstance(self.origin, Shards) else len(self.origin)


class Task(NamedTuple):
    epoch: int
    units: Array
    stride: int
    """So many units give about a batch."""
    batch_size: int
    first_batch: tuple[int, int] | None = None
    """The rank and the number of the batch that the units begin, to run the batched steps too."""
    horizon: Array | None = None
    """The units and those that follow them, where the same producer will get those next."""


class Producer:
    def __init__(self, job: Assignment, memory: int | None = None, mapped: bool = False) -> None:
        """`memory` is an open file that holds the shards end to end."""
        self.chain = Chain(job.steps, job.first, seed=job.seed, skip_errors=job.skip_errors)
        self._stacker = Stacker()
        if mapped and isinstance(job.origin, Shards):
            self._intake: Intake = MappedIntake(job.origin, memory, self.chain)
        else:
            self._intake = Intake(job.origin, memory, self.chain)

    def samples(self, unit: int) -> list[Keyed]:
        return self.chain.run(self._intake.one(unit))

    def make(self, task: Task, arena: Arena) -> list[Made]:
        """What each stride of the units gives."""
        self.chain.epoch = task.epoch
        while True:
            self._intake.begin(task.epoch, task.units, task.horizon)
            try:
                with suppress(WrongGuess), self.chain.globals.sparingly():
                    made: list[Made] = []
                    try:
                        made.extend(self._make(task, arena))
                    except StallmapError as error:
                        made.append(Made([], [], error))
                    return made
            finally:
                self._intake.end()

    def _make(self, task: Task, arena: Arena) -> Iterator[Made]:
        chain, intake, size = self.chain, self._intake, task.batch_size
        aligned = task.first_batch
        for count, start in enumerate(range(0, len(task.units), task.stride)):
            part, chain.skipped = slice(start, start + task.stride), []
            if not chain.steps and (piece := intake.gathered(part, arena)):
                pieces = [piece]
            else:
                pieces = self._stacker.pieces(chain.stream(intake.samples(part)), size, arena)
                arena.confirm()
            if aligned and len(pieces) == 1 and len(pieces[0]) == size:
                pieces = [batches.finish(chain, pieces, aligned[0], aligned[1] + count, arena)]
            else:
                aligned = None
            yield Made(pieces, chain.skipped)

    def count(self, epoch: int, units: Array, stop: int) -> tuple[Array, int]:
        """How many samples each unit gives by place `stop`, and the last step to change a count.

        A skipped unit counts as one: bad samples are too rare to be worth counting ahead.
        """
        self.chain.epoch = epoch
        counts, changer = np.ones(len(units), np.int64), -1
        for at, unit in enumerate(units.tolist()):
            self.chain.skipped = []
            samples = self._intake.one(unit)
            for place in (place for place in self.chain.steps if place < stop):
                before, samples = len(samples), self.chain.apply(place, samples)
                if len(samples) != before and not self.chain.skipped:
                    changer = max(changer, place)
            if samples or not self.chain.skipped:
                counts[at] = len(samples)
        return counts, changer


class LocalProducer:
    """A producer in the trainer's own process, which has nothing to hand over."""

    def __init__(self, job: Assignment, memory: int | None, mapped: bool) -> None:
        self._producer, self._arena = Producer(job, memory, mapped), HeapArena()
        self._runs_steps = bool(job.steps) or not isinstance(job.origin, Shards)
        # glibc hands each batch's memory back to the system, and faults it in again, until it has
        # seen a larger block freed. Workers are told the same through their environment.
        np.empty(_LARGE_BLOCK, np.uint8)

    def make(self, task: Task) -> tuple[list[Made], int, int]:
        """With the nanoseconds and the bytes that it took."""
        began, self._arena.bytes = time.perf_counter_ns(), 0
        with self._producer.chain.as_guest() if self._runs_steps else nullcontext():
            made = self._producer.make(task, self._arena)
        return made, time.perf_counter_ns() - began, self._arena.bytes

    def count(self, epoch: int, units: Array, stop: int) -> tuple[Array, int]:
        with self._producer.chain.as_guest():
            return self._producer.count(epoch, units, stop)
