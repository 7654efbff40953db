"""The online part of a pipeline: from a stored record, or a source item, to finished samples."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from stallmap.tune import chain
from stallmap.tune.arrays import Array
from stallmap.tune.chain import Chain
from stallmap.tune.errors import StepError
from stallmap.tune.loading.memory import Slot
from stallmap.tune.loading.pieces import PieceWriter
from stallmap.tune.shards.store import Shards, Store
from stallmap.tune.source import Source
from stallmap.tune.steps import SOURCE, Keyed, Recipe, Step

_RUN_BYTES = 2**19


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


class Producer:
    def __init__(self, job: Assignment, memory: int | None = None) -> None:
        """`memory` is an open file that holds the shards end to end."""
        self.chain = Chain(job.steps, job.first, seed=job.seed, skip_errors=job.skip_errors)
        self._origin = Store(job.origin, memory) if isinstance(job.origin, Shards) else job.origin
        self._last_step = job.steps[-1].name if job.steps else SOURCE
        self._ragged: Collection[int] = ()
        self._run = 1
        if isinstance(job.origin, Shards):
            self._run = max(1, _RUN_BYTES * job.units // job.origin.stored_bytes)

    def start(self, unit: int) -> list[Keyed]:
        if isinstance(self._origin, Store):
            chain.whereabouts[0] = chain.IDLE
            return [self._origin.sample(unit)]
        return self.chain.fetch(self._origin, unit)

    def samples(self, unit: int) -> list[Keyed]:
        return self.chain.run(self.start(unit))

    def fill(self, slot: Slot, epoch: int, units: list[int], rows: int) -> tuple[int, int]:
        """Write the units' samples, and the errors of those that were skipped, into the slot."""
        self.chain.epoch, self.chain.skipped = epoch, []
        writer = PieceWriter(slot, rows, self._ragged)
        for start in self._starts(units):
            for key, value in self.chain.run(start):
                writer.add(key[0], value)
        try:
            span = writer.finish(self.chain.skipped)
        except TypeError as error:
            cause = f"its batch holds a value that cannot leave a worker ({error})"
            raise StepError(self._last_step, chain.whereabouts[1], cause) from error
        self._ragged = writer.ragged
        return span

    def _starts(self, units: list[int]) -> Iterator[list[Keyed]]:
        """Small records are read in runs, since steps push the reading code out of the cache."""
        for at in range(0, len(units), self._run):
            yield from [self.start(unit) for unit in units[at : at + self._run]]

    def count(self, epoch: int, units: Array, stop: int) -> tuple[Array, int]:
        """How many samples each unit gives by place `stop`, and the last step to change a count.

        A skipped unit counts as one: bad samples are too rare to be worth counting ahead.
        """
        self.chain.epoch = epoch
        counts, changer = np.ones(len(units), np.int64), -1
        for at, unit in enumerate(units.tolist()):
            self.chain.skipped = []
            samples = self.start(unit)
            for place in range(min(self.chain.steps, default=stop), stop):
                before, samples = len(samples), self.chain.apply(place, samples)
                if len(samples) != before and not self.chain.skipped:
                    changer = max(changer, place)
            if samples or not self.chain.skipped:
                counts[at] = len(samples)
        return counts, changer
