"""Put given files out of the page cache, or into it. Neither needs root or affects other files."""

import ctypes
import mmap
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_LARGE_READ = 2**18
_STILL_COLD = 0.02
"""The share of the pages that may stay: another process can have a few in use."""


def evict(paths: Sequence[str]) -> bool:
    """Whether the files are cold now. The advice can be ignored, so the outcome is checked."""
    if sys.platform != "linux" or not paths:
        return False
    resident = pages = 0
    try:
        for path in paths:
            with open(path, "rb") as file:
                with suppress(OSError):  # pages that are not yet written cannot be dropped
                    os.fdatasync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                flags = _residence(file.fileno())
            resident, pages = resident + sum(flags), pages + len(flags)
    except OSError:
        return False
    return resident <= _STILL_COLD * pages


def _residence(descriptor: int) -> list[int]:
    """For each page, 1 if it is cached. Linux answers all ones for another user's file."""
    size = os.fstat(descriptor).st_size
    if not size:
        return []
    flags = np.zeros(-(-size // mmap.PAGESIZE), np.uint8)
    with mmap.mmap(descriptor, size, access=mmap.ACCESS_READ) as mapping:
        address = np.frombuffer(mapping, np.uint8).ctypes.data
        arguments = (
            ctypes.c_void_p(address),
            ctypes.c_size_t(size),
            ctypes.c_void_p(flags.ctypes.data),
        )
        if ctypes.CDLL(None).mincore(*arguments):
            raise OSError("mincore failed")
    return list((flags & 1).tolist())


def preload(paths: Sequence[str]) -> None:
    buffer = bytearray(2**20)
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


@dataclass(frozen=True)
class Disk:
    seek_ns: float
    ns_per_byte: float


def time_disk(folder: Path) -> Disk | None:
    """Cold reads at random, small and large, of our own file. None if it cannot be made cold."""
    path, size, seeks = folder / "disk", 32 * 2**20, 64
    path.write_bytes(np.random.default_rng(0).bytes(size))
    try:
        if not evict([str(path)]):
            return None
        with path.open("rb", buffering=0) as file:
            start = time.perf_counter_ns()
            for place in np.random.default_rng(0).permutation(seeks).tolist():
                os.pread(file.fileno(), 1, place * size // seeks)
            seek_ns = (time.perf_counter_ns() - start) / seeks
        evict([str(path)])
        buffer = bytearray(_LARGE_READ)
        with path.open("rb", buffering=0) as file:
            start = time.perf_counter_ns()
            for place in np.random.default_rng(0).permutation(size // _LARGE_READ).tolist():
                os.preadv(file.fileno(), [buffer], place * _LARGE_READ)
            spent = time.perf_counter_ns() - start
        return Disk(seek_ns, max(0, spent - seek_ns * size / _LARGE_READ) / size)
    finally:
        path.unlink()
