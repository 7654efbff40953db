"""Every strategy that is open to a pipeline, now that its sizes are known."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from stallmap.model.errors import UsageError
from stallmap.model.units import listed, size
from stallmap.tune.search.grid import CACHES, Cache, Grid, Storage, Strategy, worker_counts
from stallmap.tune.search.prediction import Model
from stallmap.tune.shards import record
from stallmap.tune.shards.build import FEWEST_SHARDS
from stallmap.tune.shards.file import COMPRESSIONS
from stallmap.tune.source import PLAIN_SEQUENCES, Files, Source
from stallmap.tune.steps import Recipe

_WAITING = 3
"""Steps whose wall time is this many times their CPU time mostly wait."""


def source_files(source: Source) -> list[str]:
    """The items that are paths of files, alone or in a tuple or dictionary with their labels."""
    if not isinstance(source.items, (Files, *PLAIN_SEQUENCES)):
        return []
    paths = []
    for position in range(len(source)):
        item = source.items[position]
        parts = item.values() if isinstance(item, dict) else item if type(item) is tuple else [item]
        for part in parts:
            with suppress(ValueError):  # text with a null in it
                if isinstance(part, str | os.PathLike) and os.path.isfile(part):
                    paths.append(os.fspath(part))
    return paths


@dataclass(frozen=True)
class Space:
    recipe: Recipe
    grid: Grid
    model: Model
    spare_memory: float

    def strategies(self) -> list[Strategy]:
        return [
            Strategy(storage, workers, cache)
            for storage in self._storages()
            for cache in self._caches(storage)
            for workers in self.workers()
        ]

    def workers(self) -> Sequence[int]:
        costs = self.model.costs
        slack = costs.over("wall", 0) > _WAITING * costs.over("cpu", 0)
        waits = slack and costs.total("waits") >= len(costs.source) / 2
        return list(dict.fromkeys(self.grid.workers or worker_counts(self.model.cores, waits)))

    def warnings(self) -> Iterator[str]:
        recipe, totals = self.recipe, self.model.costs.totals
        if not recipe.deepest_split:
            yield f"{recipe.why_nothing_stored}, so nothing can be stored"
        for stage in sorted(totals.unseeded):
            yield (
                f"step {recipe.steps[stage - 1].name!r} takes `rng` and also draws from a global "
                "generator, which is then not seeded; use only one of them"
            )
        if skipped := self.model.costs.total("skipped"):
            yield f"{skipped:,.0f} of the measured samples failed and were skipped"
        big = {recipe.split_name(s.split): 0 for s in self._storages() if not self.fits(s)}
        if big:
            yield (
                f"the whole data set will not stay in memory ({size(self.spare_memory)} to spare) "
                f"for {listed(big)}, so only cold runs show their real speed"
            )

    def _splits(self) -> Sequence[int]:
        costs, unstorable = self.model.costs, self.model.costs.totals.unstorable
        for split in self.grid.splits:
            if split and split in unstorable:
                name = self.recipe.steps[split - 1].name
                raise UsageError(f"step {name!r} {record.cannot_store(unstorable[split])}")
        storable = [
            split
            for split in range(1, self.recipe.deepest_split + 1)
            if split not in unstorable and costs.total("outputs", split)
        ]
        return list(dict.fromkeys(self.grid.splits or [0, *storable]))

    def _storages(self) -> Iterator[Storage]:
        usual = max(FEWEST_SHARDS, self.model.cores)
        wanted = self.grid.shards or (
            [self.model.cores, usual] if self.grid.exhaustive else [usual]
        )
        counts = dict.fromkeys(min(count, len(self.model.costs.source)) for count in wanted)
        for split in self._splits():
            if not split:
                yield Storage(0)
                continue
            for compression in dict.fromkeys(self.grid.compressions or COMPRESSIONS):
                yield from (Storage(split, compression, count) for count in counts)

    def _caches(self, storage: Storage) -> Sequence[Cache]:
        """The measured items always fit in memory. What counts is whether all of them do."""
        usual: Cache = "warm" if self.fits(storage) else "cold"
        caches = self.grid.caches or (CACHES if self.grid.exhaustive else [usual])
        copied = storage.split and self.fits(storage._replace(compression="none"))
        possible = {"cold": True, "warm": usual == "warm" or self.grid.caches, "memory": copied}
        return [cache for cache in dict.fromkeys(caches) if possible[cache]] or [usual]

    def fits(self, storage: Storage) -> bool:
        model = self.model
        measured = model.stored_bytes(storage) if storage.split else model.source_bytes or 0
        return measured * len(self.recipe.source) / len(model.costs.source) <= self.spare_memory
