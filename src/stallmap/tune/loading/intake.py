"""How a task's units come in: fetched, read and checked, or taken from mapped shards."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from stallmap.tune import arrays, chain
from stallmap.tune.arrays import Array
from stallmap.tune.chain import Chain
from stallmap.tune.loading.arenas import Arena
from stallmap.tune.loading.catalogue import Catalogue, Family
from stallmap.tune.loading.pieces import Column, Piece
from stallmap.tune.seeding import Key
from stallmap.tune.shards import record
from stallmap.tune.shards.mapping import Mapping, page_faults
from stallmap.tune.shards.record import Block
from stallmap.tune.shards.store import Shards, Store
from stallmap.tune.source import Source
from stallmap.tune.steps import Keyed

_RUN_BYTES = 2**19
_SMALL_BYTES = 2**13
"""Up to this size, to copy a batch's records at once is quicker than to make a view of each."""


class Intake:
    """`begin` a task, take its units by their places in it, and `end` it."""

    def __init__(self, origin: Source | Shards, memory: int | None, steps: Chain) -> None:
        self._origin = Store(origin, memory) if isinstance(origin, Shards) else origin
        self._chain, self._run = steps, 1
        if isinstance(origin, Shards):
            self._run = max(1, _RUN_BYTES * origin.records // origin.stored_bytes)

    def one(self, unit: int) -> list[Keyed]:
        if isinstance(self._origin, Store):
            chain.whereabouts[0] = chain.IDLE
            return [self._origin.sample(unit)]
        return self._chain.fetch(self._origin, unit)

    def begin(self, epoch: int, units: Array, horizon: Array | None) -> None:
        self._units = units

    def samples(self, part: slice) -> Iterable[Keyed]:
        """Small records are read in runs, since steps push the reading code out of the cache."""
        units = self._units[part].tolist()
        for at in range(0, len(units), self._run):
            yield from [each for unit in units[at : at + self._run] for each in self.one(unit)]

    def gathered(self, part: slice, arena: Arena) -> Piece | None:
        """The same samples, already stacked, where that is quicker."""
        return None

    def end(self) -> None:
        pass


class MappedIntake(Intake):
    """Steps get views of large records. If a step writes to one or keeps one, or a file changes,
    the mapping is dropped for good, and records are read and checked as usual."""

    def __init__(self, shards: Shards, memory: int | None, steps: Chain) -> None:
        super().__init__(shards, memory, steps)
        self._active = False
        self._loan: Array | None = None
        self._epoch: int | None = None
        self._first = self._end = 0
        """Where the task lies among the units that were looked up."""
        with suppress(OSError):  # such as a limit on address space
            self._mapping = Mapping(shards, memory)
            self._catalogue = Catalogue(self._mapping, shards.records)
            self._active, self._lends = True, self._mapping.shows_writes()
        self._records = shards.records

    def begin(self, epoch: int, units: Array, horizon: Array | None) -> None:
        super().begin(epoch, units, horizon)
        chain.whereabouts[0] = chain.IDLE
        if not self._active:
            return
        same, self._epoch = epoch == self._epoch, epoch
        self._first, self._end = self._end, self._end + len(units)
        if not (self._mapping.whole(units) and (same or self._mapping.unchanged())):
            self._drop()
        elif not (same and self._looked_up[self._first : self._end].tobytes() == units.tobytes()):
            self._first, self._end = 0, len(units)
            if horizon is not None and len(horizon) > len(units) and self._catalogue.knows(horizon):
                self._look_up(horizon)
            elif self._catalogue.learn(units):
                self._look_up(units)
            else:
                self._drop()

    def _look_up(self, units: Array) -> None:
        """This costs about the same for a thousand units as for one batch of them."""
        catalogue, self._looked_up = self._catalogue, units
        self._forms = catalogue.forms[units].tolist()
        self._blocks, self._keys = catalogue.blocks[units], catalogue.keys.take(units, axis=0)
        self._key_list: list[Key] | None = None
        family = catalogue.families[self._forms[0]]
        small = family and family.size <= _SMALL_BYTES
        small = small and all(catalogue.families[form] is family for form in set(self._forms))
        self._family: Family | None = family if small else None

    def samples(self, part: slice) -> Iterable[Keyed]:
        if not self._active:
            return super().samples(part)
        if self._key_list is None:
            self._key_list = list(zip(*self._keys.T.tolist(), strict=True))
            self._chain.expect(self._key_list, self._keys)
        own, part = part, self._within(part)
        keys = self._key_list[part]
        if self._family and (block := self._catalogue.arrays[self._forms[0]]):
            return zip(keys, self._gather(self._blocks[part], block), strict=True)
        bare: list[Any] = [self._catalogue.arrays[form] for form in self._forms[part]]
        # A task that goes round the whole order could meet a record that it has itself changed.
        if not self._lends or len(self._units) > self._records:
            return super().samples(own)
        if self._loan is None:
            self._loan, self._faults = self._mapping.loan(), page_faults()
        if not all(bare):
            return self._decoded(self._units[own], self._loan)
        shapes, dtypes = [block.shape for block in bare], [block.dtype for block in bare]
        views = arrays.views(shapes, dtypes, self._loan, self._blocks[part].tolist())
        return zip(keys, views, strict=True)

    def gathered(self, part: slice, arena: Arena) -> Piece | None:
        if not self._active:
            return None
        part = self._within(part)
        if self._family is None:
            return self._copied(part, arena)
        starts, columns = self._blocks[part], []
        for at, block in enumerate(self._family.blocks):
            if block is None:
                leaves = self._catalogue.leaves
                columns.append(Column([leaves[form][at] for form in self._forms[part]], False))
                continue
            rows = self._gather(starts + block.offset if block.offset else starts, block)
            columns.append(
                Column(list(rows) if block.tag == "scalar" else rows, block.tag == "tensor")
            )
        return Piece(self._family.structure, columns, self._keys[part, 0].tolist())

    def end(self) -> None:
        if self._loan is None:
            return
        loan, self._loan = weakref.ref(self._loan), None
        faulted = page_faults() != self._faults  # as the first write to a page must
        if loan() is not None or (faulted and self._mapping.written_to(self._units)):
            self._drop()

    def _within(self, part: slice) -> slice:
        return slice(self._first + part.start, min(self._end, self._first + part.stop))

    def _copied(self, part: slice, arena: Arena) -> Piece | None:
        """Bare arrays that are large, or differ in shape."""
        forms = self._forms[part]
        blocks: list[Any] = [self._catalogue.arrays[form] for form in forms]
        if not all(blocks):
            return None
        values: Any
        places: Iterable[int]
        if len(set(forms)) == 1:
            values = arena.reserve((len(forms), *blocks[0].shape), blocks[0].dtype)
            target, places = (
                values.reshape(-1).view(np.uint8),
                range(0, values.nbytes, blocks[0].size),
            )
        else:
            values, target, places = arena.reserve_each(blocks)
        source, into = self._mapping.bytes, target.data
        for block, start, at in zip(blocks, self._blocks[part].tolist(), places, strict=True):
            into[at : at + block.size] = source[start : start + block.size]
        return Piece(None, [Column(values, False)], self._keys[part, 0].tolist())

    def _gather(self, starts: Array, block: Block) -> Array:
        rows = self._mapping.gather(starts, block.size)
        return np.ndarray((len(rows), *block.shape), block.dtype, rows)

    def _decoded(self, units: Array, memory: Array) -> Iterator[Keyed]:
        starts, ends, _, _ = self._mapping.entries(units)
        for unit, start, end in zip(units.tolist(), starts.tolist(), ends.tolist(), strict=True):
            data = memory[start:end]
            try:
                yield record.decode(data.copy() if start % 8 else data)
            except (ValueError, TypeError, IndexError):
                yield from self.one(unit)

    def _drop(self) -> None:
        self._active = False
        del self._mapping, self._catalogue
