"""Where the arrays of one task go: a slot that a worker's parent reads, or the trainer's heap.

A step may give a view of a record, or a buffer that it will fill again, so what it gives is copied
unless nothing else can reach it.
"""

import math
import sys
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from stallmap.tune import arrays
from stallmap.tune.arrays import Array
from stallmap.tune.errors import WrongGuess
from stallmap.tune.loading.memory import Slot
from stallmap.tune.shards.record import Block

_REUSED_BYTES = 2**19
"""From this size, the C library may hand a freed array back, and fault a new one's pages in."""
_BUFFERS = 8
_BYTE = np.dtype(np.uint8)


class Arena(ABC):
    def __init__(self) -> None:
        self.bytes = 0

    @abstractmethod
    def reserve(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array: ...

    def reserve_each(self, blocks: Sequence[Block]) -> tuple[list[Array], Array, Sequence[int]]:
        """An array for each block, the bytes that hold them all, and where in those each starts."""
        *starts, size = accumulate([arrays.aligned(block.size) for block in blocks], initial=0)
        memory = self.reserve((size,), _BYTE)
        shapes, dtypes = [block.shape for block in blocks], [block.dtype for block in blocks]
        return arrays.views(shapes, dtypes, memory, starts), memory, starts

    def shorten(self, stack: Array, rows: int) -> Array:
        return stack if rows == len(stack) else stack[:rows]

    @abstractmethod
    def keep(self, array: Array) -> Array:
        """The same values, in C order, safe from whatever the steps do next."""

    @abstractmethod
    def confirm(self) -> None:
        """Call it once each array from `keep` is held by one list, and by nothing else of ours."""

    @abstractmethod
    def settle(self, values: list[Any], at: int, ours: bool) -> None:
        """`keep`, in place, an array that a batched step gave. It is `ours` if the step got it."""


class SlotArena(Arena):
    def __init__(self, slot: Slot) -> None:
        super().__init__()
        self._slot = slot
        self._memory = self._grown(0)
        self._offsets: dict[int, tuple[int, Array]] = {}

    def reserve(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return self._reserve(shape, dtype, math.prod(shape) * dtype.itemsize)

    def keep(self, array: Array) -> Array:
        kept = self._reserve(array.shape, array.dtype, array.nbytes)
        kept[...] = array
        return kept

    def _reserve(self, shape: tuple[int, ...], dtype: np.dtype[Any], size: int) -> Array:
        offset = self.bytes
        self.bytes = end = arrays.aligned(offset + size)
        if end > len(self._memory):
            self._memory = self._grown(end)
        array: Array = np.ndarray(shape, dtype, self._memory, offset)
        self._offsets[id(array)] = offset, array
        return array

    def _grown(self, size: int) -> Array:
        """NumPy makes a view of an array sooner than one of any other buffer."""
        return np.frombuffer(self._slot.mapping(size), np.uint8)

    def reserve_each(self, blocks: Sequence[Block]) -> tuple[list[Array], Array, Sequence[int]]:
        offset = self.bytes
        each, memory, starts = super().reserve_each(blocks)
        self._offsets |= {id(own): (offset + at, own) for own, at in zip(each, starts, strict=True)}
        return each, memory, starts

    def shorten(self, stack: Array, rows: int) -> Array:
        short = super().shorten(stack, rows)
        self._offsets[id(short)] = self._offsets[id(stack)][0], short
        return short

    def confirm(self) -> None:
        pass

    def settle(self, values: list[Any], at: int, ours: bool) -> None:
        if not ours:
            values[at] = self.keep(values[at])

    def offsets(self, each: Sequence[Array]) -> list[int]:
        """An array that lies elsewhere is copied in first."""
        known = self._offsets
        return [(known.get(id(own)) or known[id(self.keep(own))])[0] for own in each]

    def append(self, data: bytes) -> tuple[int, int]:
        start, end = self.bytes, self.bytes + len(data)
        self._slot.mapping(end)[start:end] = data
        return start, end


class HeapArena(Arena):
    """It lasts from task to task. An array that a step has just made is taken as it is."""

    def __init__(self) -> None:
        super().__init__()
        self._buffers: deque[tuple[Array, weakref.ref[Array]]] = deque(maxlen=_BUFFERS)
        self._adopted: list[Array] = []
        self._adopts = True

    def reserve(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        self.bytes += size
        if size < _REUSED_BYTES:
            return np.empty(shape, dtype)
        for at, (buffer, loan) in enumerate(self._buffers):  # the latest is likeliest in the cache
            if loan() is None and size <= len(buffer) <= 8 * size:
                del self._buffers[at]
                break
        else:
            buffer = np.empty(2 * size, np.uint8)  # pages cost nothing until they are written
        memory = np.frombuffer(buffer.data, np.uint8)
        self._buffers.appendleft((buffer, weakref.ref(memory)))
        return np.ndarray(shape, dtype, memory)

    def keep(self, array: Array) -> Array:
        self.bytes += array.nbytes
        if array.base is None and self._adopts and array.flags.carray:
            self._adopted.append(array)
            return array
        return array.copy()

    def confirm(self) -> None:
        adopted, self._adopted = self._adopted, []
        if adopted and max(map(sys.getrefcount, adopted)) > _IN_ONE_LIST + 1:
            self._adopts = False
            raise WrongGuess

    def settle(self, values: list[Any], at: int, ours: bool) -> None:
        if ours:
            return
        self.bytes += values[at].nbytes
        alone = sys.getrefcount(values[at]) == _IN_ONE_LIST
        if not (alone and values[at].base is None and values[at].flags.carray):
            values[at] = values[at].copy()


[_IN_ONE_LIST] = map(sys.getrefcount, [object()])
