"""A stretch of address space that starts on a huge page, and into which files are mapped.

Python's `mmap` cannot choose an address, and would keep a descriptor open for each file.
"""

import ctypes
import mmap
import sys
from contextlib import suppress

import numpy as np

HUGE_PAGE = 2**21
_MAP_FIXED = 0x10
_MADV_COLLAPSE = 25


class Region:
    """It is unmapped when it and every view of its `memory` are gone."""

    def __init__(self, size: int) -> None:
        self._map = mmap.mmap(-1, size + HUGE_PAGE, mmap.MAP_PRIVATE)
        address = np.frombuffer(self._map, np.uint8).ctypes.data
        self._lead = -address % HUGE_PAGE
        self.address = address + self._lead
        self.memory = memoryview(self._map)[self._lead : self._lead + size]

    def overlay(self, descriptor: int, start: int, size: int, sharing: int) -> None:
        call = ctypes.CDLL(None, use_errno=True).mmap
        call.restype = ctypes.c_void_p
        call.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
        address, access = self.address + start, mmap.PROT_READ | mmap.PROT_WRITE
        if call(address, size, access, sharing | _MAP_FIXED, descriptor, 0) != address:
            raise OSError(ctypes.get_errno(), "a file cannot be mapped")

    def forget_first_page(self) -> None:
        """Undo any private write to it."""
        self._map.madvise(mmap.MADV_DONTNEED, self._lead, mmap.PAGESIZE)

    def read_in_huge_pages(self) -> None:
        """What is not yet cached, where Linux and the file system can."""
        if sys.platform == "linux":
            with suppress(OSError):
                self._map.madvise(mmap.MADV_HUGEPAGE)

    def use_huge_pages(self, size: int) -> None:
        """For the first `size` bytes, where Linux can. Copies into them are a tenth quicker."""
        if sys.platform == "linux":
            with suppress(OSError):
                self._map.madvise(_MADV_COLLAPSE, self._lead, size)
