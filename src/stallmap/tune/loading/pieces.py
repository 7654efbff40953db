"""Samples laid out by column, so that a batch needs no further copying."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from stallmap.model.errors import StallmapError
from stallmap.tune import arrays
from stallmap.tune.errors import StepError
from stallmap.tune.loading.arenas import Arena
from stallmap.tune.steps import Keyed

Structure = tuple[type, tuple[Any, ...] | None, tuple["Structure", ...]] | None
"""A tuple's or a dictionary's type, keys and members. None is a leaf, and lists are leaves."""
_LEAVES = {np.ndarray, int, float, str, list}
"""The commonest ones."""


def flatten(value: Any, leaves: list[Any]) -> Structure:
    if isinstance(value, tuple):
        kind, keys, members = type(value), None, value
    elif isinstance(value, dict):
        kind, keys, members = dict, tuple(value), value.values()  # type: ignore[assignment]
    else:
        leaves.append(value)
        return None
    if _LEAVES.issuperset(map(type, members)):
        leaves += members
        return kind, keys, (None,) * len(members)
    return kind, keys, tuple([flatten(member, leaves) for member in members])


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Any:
    if structure is None:
        return leaves[0]
    if structure[0] is tuple and not any(structure[2]):
        return tuple(leaves)
    return _nested(structure, iter(leaves))


def _nested(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, members = structure
    values = [_nested(member, leaves) if member else next(leaves) for member in members]
    return tuple_like(kind, values) if keys is None else dict(zip(keys, values, strict=True))


def tuple_like(kind: type, values: list[Any]) -> Any:
    return kind(*values) if hasattr(kind, "_fields") else tuple(values)


@dataclass(slots=True)
class Column:
    """One leaf of several samples: one array where their shapes agree, and otherwise a list."""

    values: Any
    tensor: bool


@dataclass(slots=True)
class Piece:
    """Consecutive samples of one structure."""

    structure: Structure
    columns: list[Column]
    items: list[int]
    """Each sample's source item."""
    batch: int | None = None
    """Its number, if it is a batch that has been through the batched steps. The columns then hold
    whatever those gave, and cannot be cut."""

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: slice) -> "Piece":
        columns = [Column(column.values[rows], column.tensor) for column in self.columns]
        return Piece(self.structure, columns, self.items[rows])


class Made(NamedTuple):
    """What a few units gave."""

    pieces: list[Piece]
    skipped: list[StepError]
    failure: StallmapError | None = None
    """It is raised in its turn, so that the batches before it are not lost."""


class _ColumnWriter:
    """Stacks arrays while they match the first, and falls back on a list when one does not."""

    def __init__(self, arena: Arena, first: Any, rows: int) -> None:
        """With no `rows` it is a list from the start."""
        self._arena = arena
        self._tensor = arrays.is_tensor(first)
        self.values: list[Any] = []
        self.stack: Any = None
        self.shape = self.dtype = None
        """Of each row, for as long as there is a stack."""
        if rows and (array := arrays.as_array(first)) is not None:
            self.shape, self.dtype = array.shape, array.dtype
            self.stack = arena.reserve((rows, *array.shape), array.dtype)

    def add(self, row: int, value: Any) -> None:
        array = value if type(value) is np.ndarray else arrays.as_array(value)
        if self.stack is not None:
            if array is not None and array.shape == self.shape and array.dtype == self.dtype:
                self.stack[row] = array
                return
            self.values = [self.stack[at, ...] for at in range(row)]
            self.stack = self.shape = self.dtype = None
        if array is not None and not array.dtype.hasobject:
            value = self._arena.keep(array)
        self.values.append(value)

    @property
    def ragged(self) -> bool:
        shapes = (value.shape for value in self.values if type(value) is np.ndarray)
        first = next(shapes, None)
        return any(shape != first for shape in shapes)

    def column(self, rows: int) -> Column:
        values = self.values if self.stack is None else self._arena.shorten(self.stack, rows)
        return Column(values, self._tensor)


class _PieceWriter:
    def __init__(self, first: Keyed, rows: int, arena: Arena, ragged: set[int]) -> None:
        leaves: list[Any] = []
        self.structure = flatten(first[1], leaves)
        self.writers = [
            _ColumnWriter(arena, leaf, 0 if at in ragged else rows)
            for at, leaf in enumerate(leaves)
        ]
        self._rows, self._arena = rows, arena
        self.items: list[int] = []

    def fill(self, samples: Iterator[Keyed]) -> Keyed | None:
        """Returns the first sample that belongs in another piece."""
        writers, items, structure = self.writers, self.items, self.structure
        if None not in [writer.shape for writer in writers]:
            samples = self._fill_stacks(samples)
        elif structure is None:
            samples = self._fill_list(samples)
        for row, (key, value) in zip(range(len(items), self._rows), samples):  # noqa: B905
            leaves: list[Any] = []
            if flatten(value, leaves) != structure:
                return key, value
            for writer, leaf in zip(writers, leaves):  # noqa: B905
                writer.add(row, leaf)
            items.append(key[0])
        return next(samples, None)

    def _fill_list(self, samples: Iterator[Keyed]) -> Iterator[Keyed]:
        """Take bare arrays that differ in shape, and return what is left."""
        add, keep, note = self.writers[0].values.append, self._arena.keep, self.items.append
        for key, value in islice(samples, self._rows):
            if type(value) is not np.ndarray or value.dtype.hasobject:
                return chain([(key, value)], samples)
            add(keep(value))
            note(key[0])
        return samples

    def _fill_stacks(self, samples: Iterator[Keyed]) -> Iterator[Keyed]:
        """Take the commonest samples with the least work, and return what is left. They are a bare
        array, or a flat tuple or dictionary of arrays, with the shapes of the first."""
        kind: Any
        kind, keys, members = self.structure or (np.ndarray, None, ())
        if any(members):
            return samples
        ndarray, note = np.ndarray, self.items.append
        places = range(len(members)) if keys is None else keys
        stacks = [(at, w.stack, w.shape, w.dtype) for at, w in zip(places or [None], self.writers)]  # noqa: B905
        for row, sample in zip(range(self._rows), samples):  # noqa: B905
            key, value = sample
            if type(value) is not kind or (kind is not ndarray and len(value) != len(members)):
                return chain([sample], samples)
            if keys is not None and tuple(value) != keys:
                return chain([sample], samples)
            for at, stack, shape, dtype in stacks:
                leaf = value if kind is ndarray else value[at]
                if type(leaf) is not ndarray or leaf.dtype is not dtype or leaf.shape != shape:
                    return chain([sample], samples)
                stack[row] = leaf
            note(key[0])
        return samples

    def piece(self) -> Piece:
        return Piece(self.structure, [w.column(len(self.items)) for w in self.writers], self.items)


class Stacker:
    """Each sample is copied as it arrives, while it is still in the processor's cache."""

    def __init__(self) -> None:
        self._ragged: set[int] = set()
        """The columns that were, last time. A stack reserved for one would leave a large hole."""

    def pieces(self, samples: Iterable[Keyed], rows: int, arena: Arena) -> list[Piece]:
        begun, rest = [], iter(samples)
        first = next(rest, None)
        while first is not None:
            begun.append(writer := _PieceWriter(first, rows, arena, self._ragged))
            first = writer.fill(chain([first], rest))
        self._ragged = {
            at
            for own in begun
            for at, each in enumerate(own.writers)
            if each.values and each.ragged
        }
        return [writer.piece() for writer in begun]
