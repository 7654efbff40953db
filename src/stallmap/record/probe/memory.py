"""The process's own memory, which bounds a capture, and the history of the GPU's."""

from __future__ import annotations

import ctypes
import pickle
import resource
import sys
from contextlib import suppress

import torch

from .patches import Patches
from .plan import Plan, current_rank

_TRIM_SHARE, _SLACK_SHARE, _LIMIT_SHARE = 0.17, 0.02, 0.25
_LEAST_LIMIT, _MOST_LIMIT = 512 << 20, 4 << 30
_SCRAPS, _HOLES = (24, 40, 56, 72, 88), 12_000
_HISTORY_ENTRIES = 250_000


def peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _resident_bytes() -> int:
    with suppress(OSError), open("/proc/self/statm", "rb") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize()
    return peak_bytes()


def trim() -> None:
    """Give the heap's free pages back."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def reserve_for_names() -> None:
    """Give glibc small holes, side by side, for the names of operators that the profiler keeps.

    It would otherwise put them in the scraps that aligning a tensor leaves. The tensor's own hole
    is then too small to be aligned again, and each step touches new pages. The blocks between the
    holes keep them from merging, and stay for good: they are 4 MB.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "gnu_get_libc_version") and not torch.cuda.is_initialized():
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        blocks = [libc.malloc(size) for size in _SCRAPS for _ in range(2 * _HOLES)]
        for hole in blocks[::2]:
            libc.free(hole)


class Allowance:
    """How far the process may grow while a profiler runs. The job's own growth counts too."""

    def __init__(self) -> None:
        self.peak_before = peak_bytes()
        self.limit = min(max(_LEAST_LIMIT, round(self.peak_before * _LIMIT_SHARE)), _MOST_LIMIT)
        self._trim_at = self.peak_before * (1 + _TRIM_SHARE)
        self._just_trimmed = False

    def tidy(self) -> None:
        """Between steps. A trim slows the next one, so there are as few as will do."""
        needed = _resident_bytes() > self._trim_at
        if needed and self._just_trimmed:  # the job itself may have grown
            self._trim_at = _resident_bytes() * (1 + _SLACK_SHARE)
        if needed:
            trim()
        self._just_trimmed = needed

    def is_used_up(self) -> bool:
        return _resident_bytes() > self.peak_before + self.limit


class GpuHistory:
    """For `record --memory`. It is kept to the end of the job, which may yet run out."""

    def __init__(self, plan: Plan, patches: Patches) -> None:
        self._plan = plan
        self._recording = False
        self._save_on_failure = patches.shielded(self.save)
        if torch.backends.cuda.is_built():
            # This runs once CUDA starts, before its first allocation, and does not start it.
            torch.cuda._lazy_call(patches.shielded(self._start))
            patches.callback(self._stop)

    def save(self, *_: object) -> None:
        if self._recording:
            snapshot = pickle.dumps(torch.cuda.memory._snapshot())
            self._plan.publish(f"memory.rank{current_rank()[0]}.pickle", snapshot)

    def _start(self) -> None:
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=_HISTORY_ENTRIES)
        torch._C._cuda_attach_out_of_memory_observer(self._save_on_failure)
        self._recording = True

    def _stop(self) -> None:
        if self._recording:
            self._recording = False
            torch.cuda.memory._record_memory_history(None)
