"""Uncompressed shards, end to end in one stretch of this process's memory.

The mapping is private: a write to it reaches neither the files nor another process.
"""

import mmap
import os
import resource
import weakref
from contextlib import suppress
from itertools import accumulate

import numpy as np

from stallmap.tune.arrays import Array
from stallmap.tune.region import HUGE_PAGE, Region
from stallmap.tune.shards.file import INDEX_BYTES, index_start
from stallmap.tune.shards.store import OPEN_FILES, Shards

_PRESENT, _SWAPPED = 4, 2
"""The top three bits of a page's entry in Linux's pagemap. The third marks a file's page."""


class Mapping:
    def __init__(self, shards: Shards, memory: int | None) -> None:
        """With `memory`, the shards lie end to end in that open file."""
        sizes = [info.bytes for info in shards.infos]
        room = sizes if memory is not None else [size + -size % HUGE_PAGE for size in sizes]
        self._region = Region(sum(room))
        self.bytes, self._address = self._region.memory, self._region.address
        starts = list(accumulate(room[:-1], initial=0))
        self._files: list[tuple[int | str, int, int]] = []
        """Each one's descriptor or path, length and time of change."""
        if memory is None:
            for each in zip(shards.paths, starts, sizes, strict=True):
                self._open(*each)
            self._region.read_in_huge_pages()
        else:
            self._region.overlay(memory, 0, sum(sizes), mmap.MAP_PRIVATE)
        self._starts = np.array(starts)
        self._firsts = np.array([0, *accumulate(info.records for info in shards.infos)])
        self._indexes = self._starts + [index_start(info) for info in shards.infos]
        self._rows: dict[int, Array] = {}

    def gather(self, offsets: Array, size: int) -> Array:
        """A copy of the `size` bytes at each offset, as one element each."""
        if size not in self._rows:
            count = len(self.bytes) - size + 1
            self._rows[size] = np.ndarray(count, f"V{size}", self.bytes, strides=(1,))
        rows: Array = self._rows[size][offsets]
        return rows

    def entries(self, positions: Array) -> tuple[Array, Array, Array, Array]:
        """Each record's start, end, checksum and number in its shard."""
        shards = self._shards_of(positions)
        numbers = positions - self._firsts[shards]
        index = self.gather(self._indexes[shards] + INDEX_BYTES * numbers, INDEX_BYTES).view("<i8")
        starts = self._starts[shards] + index[0::4]
        return starts, starts + index[1::4], index[2::4].view("<u8"), numbers

    def whole(self, positions: Array) -> bool:
        """Whether these records' files have kept their length. To read a cut one is a bus error."""
        files = self._files
        if len(files) > len(positions):
            files = [files[at] for at in set(self._shards_of(positions).tolist())]
        try:
            for file, size, _ in files:
                now = os.lseek(file, 0, os.SEEK_END) if type(file) is int else os.stat(file).st_size
                if now != size:
                    return False
        except OSError:
            return False
        return True

    def unchanged(self) -> bool:
        try:
            return all(os.stat(file).st_mtime_ns == modified for file, _, modified in self._files)
        except OSError:
            return False

    def written_to(self, positions: Array) -> bool:
        starts, ends, _, _ = self.entries(positions)
        return _any_private(self._address + starts, self._address + ends)

    def shows_writes(self) -> bool:
        """Whether this system counts a first write as a page fault, and tells us of its page."""
        page = np.array([self._address])
        with suppress(OSError):
            first = self.bytes[0]
            if not _any_private(page, page + 1):
                before = page_faults()
                self.bytes[0] = first
                shown = page_faults() != before and _any_private(page, page + 1)
                self._region.forget_first_page()
                return shown
        return False

    def loan(self) -> Array:
        """All the bytes. Any view of this array keeps it alive."""
        return np.frombuffer(self.bytes, np.uint8)

    def _shards_of(self, positions: Array) -> Array:
        return self._firsts.searchsorted(positions, side="right") - 1

    def _open(self, path: str, start: int, size: int) -> None:
        with open(path, "rb", buffering=0) as file:
            state = os.fstat(file.fileno())
            if state.st_size != size:
                raise OSError(f"{path} has the wrong size")
            self._region.overlay(file.fileno(), start, size, mmap.MAP_PRIVATE)
            # Asking by descriptor is several times quicker, but a process gets only so many.
            held: int | str = path
            if len(self._files) < OPEN_FILES:
                held = os.dup(file.fileno())
                weakref.finalize(self, os.close, held)
        self._files.append((held, size, state.st_mtime_ns))


def page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def _any_private(starts: Array, ends: Array) -> bool:
    """Whether any page between these addresses has become this process's own copy."""
    firsts, lasts = starts // mmap.PAGESIZE, (ends - 1) // mmap.PAGESIZE
    with open("/proc/self/pagemap", "rb", buffering=0) as file:
        spans = zip((8 * (lasts - firsts + 1)).tolist(), (8 * firsts).tolist(), strict=True)
        entries = b"".join([os.pread(file.fileno(), *span) for span in spans])
    flags = np.frombuffer(entries, np.uint64) >> np.uint64(61)
    return bool(((flags == _PRESENT) | (flags == _SWAPPED)).any())
