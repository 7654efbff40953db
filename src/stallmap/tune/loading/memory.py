"""Memory that is shared through files without a name, so that no kind of death can leak it."""

import mmap
import os
import sys
import tempfile
import weakref

import numpy as np

from stallmap.tune.arrays import Array
from stallmap.tune.region import HUGE_PAGE, Region


def anonymous_file() -> int:
    """On Linux it lies outside /dev/shm, which containers keep small."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.memfd_create("stallmap")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Slot:
    """A growing buffer that a worker fills and its parent reads."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = anonymous_file() if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor)
        self._region: Region | None = None
        self._huge = 0
        self._loan: weakref.ref[Array] | None = None
        self.busy = False
        """A task that will fill it has been sent."""

    def mapping(self, size: int) -> memoryview:
        """At least `size` bytes. Earlier mappings stay valid, and show the same memory."""
        if self._region is None or len(self._region.memory) < size:
            length = os.fstat(self.descriptor).st_size
            if length < max(size, 1):
                length = 2 * size + mmap.PAGESIZE  # pages cost nothing until they are written
                os.ftruncate(self.descriptor, length)
            self._region, self._huge = Region(length), 0
            self._region.overlay(self.descriptor, 0, length, mmap.MAP_SHARED)
        return self._region.memory

    def filled(self, size: int) -> None:
        """It will be filled about as far again."""
        if self._region and (whole := size - size % HUGE_PAGE) > self._huge:
            self._region.use_huge_pages(whole)
            self._huge = whole

    def lend(self, size: int) -> Array:
        """The slot counts as lent for as long as this array, or any view of it, is alive."""
        memory = np.frombuffer(self.mapping(size), np.uint8, size)
        self._loan = weakref.ref(memory)
        return memory

    @property
    def lent(self) -> bool:
        return self._loan is not None and self._loan() is not None
