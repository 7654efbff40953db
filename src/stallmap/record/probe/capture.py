"""One run of PyTorch's profiler, from its preparation to a file."""

from __future__ import annotations

import ctypes
import gzip
import json
import os
import threading
import time
from contextlib import suppress

import torch
from torch.profiler import ProfilerActivity

from . import kineto
from .plan import Plan, current_rank, is_distributed

# Unlike `record_function`, these two skip the dispatcher, so they are safe while code is traced.
open_range = torch.autograd._record_function_with_args_enter
close_range = torch.autograd._record_function_with_args_exit

_MARKER = "stallmap::step#"


class Capture:
    """Making one prepares the profiler. That is slow and uneven, so it is done a step ahead."""

    def __init__(self, plan: Plan, *, shapes: bool, memory: bool, stacks: bool) -> None:
        self._plan = plan
        self._open: tuple[int, int, object] | None = None
        self.thread = threading.get_ident()
        """Only this thread can stop it."""
        self.started = False
        self.steps = 0
        self._profiler = torch.profiler.profile(
            activities=_activities(),
            record_shapes=shapes,
            profile_memory=memory,
            with_stack=stacks,
            experimental_config=_configuration(stacks),
        )
        with kineto.only_warnings(plan):
            self._profiler.prepare_trace()

    def start(self) -> None:
        self.rank, world_size = current_rank()
        with kineto.only_warnings(self._plan):
            self._profiler.start_trace()
            self.started = True
        if not is_distributed():
            placement = {"rank": self.rank, "world_size": world_size}
            self._profiler.add_metadata_json("distributedInfo", json.dumps(placement))

    def open_step(self, number: int) -> None:
        self._open = number, time.time_ns(), open_range(f"{_MARKER}{number}")

    def close_step(self) -> dict[str, int]:
        assert self._open is not None
        (number, start, marker), self._open = self._open, None
        duration = time.time_ns() - start
        close_range(marker)
        self.steps += 1
        return {"rank": self.rank, "step": number, "start_ns": start, "duration_ns": duration}

    def stop(self) -> None:
        if threading.get_ident() != self.thread:
            raise RuntimeError("PyTorch's profiler cannot be stopped from another thread")
        try:
            if self._open is not None:
                close_range(self._open[2])
        finally:
            self._release()

    def _release(self) -> None:
        """A profiler that is left running crashes the process at its exit."""
        try:
            with kineto.only_warnings(self._plan):
                if not self.started:  # a prepared profiler can only be released by running it
                    self._profiler.start_trace()
                    close_range(open_range(_MARKER))  # or it warns that it has nothing
                self._profiler.stop_trace()
        finally:
            if torch.autograd._profiler_enabled():
                torch.autograd._disable_profiler()

    def save(self, path: str) -> None:
        raw = self._plan.scratch("raw.json")
        try:
            with kineto.only_warnings(self._plan):
                self._profiler.export_chrome_trace(raw)
            _check_written(raw)
            self._pack(raw, path)
        except BaseException:
            _remove(path)
            raise
        finally:
            # It is part of a cycle, so its events would stay until the next full collection.
            self._profiler.profiler = None
            _remove(raw, f"{raw}.tmp")

    def _pack(self, raw: str, packed: str) -> None:
        """Compress, and let only our finished steps bear the name that tools take for steps."""
        renames = [('"ProfilerStep#', '"script step#')]
        if self._open is not None:
            renames.append((f'"{_MARKER}{self._open[0]}"', '"stallmap::unfinished"'))
        renames.append((f'"{_MARKER}', '"ProfilerStep#'))
        with open(raw, "rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
            while text := source.read(1 << 22) + source.readline():
                for old, new in renames:
                    text = text.replace(old.encode(), new.encode())
                target.write(text)


def _check_written(raw: str) -> None:
    """Kineto ignores a failed write. Writing on where it ended brings out the cause."""
    with suppress(OSError), open(raw, "rb") as file:
        file.seek(max(0, os.path.getsize(raw) - 4096))
        if b'"traceName"' in file.read():
            return
    with open(raw if os.path.exists(raw) else f"{raw}.tmp", "ab") as more:
        more.write(bytes(1 << 20))
    raise OSError("PyTorch did not write the whole trace")


def _remove(*paths: str) -> None:
    for path in paths:
        with suppress(OSError):
            os.remove(path)


def _configuration(stacks: bool) -> object:
    options = {"enable_cuda_sync_events": torch.cuda.is_initialized()}
    if not stacks and hasattr(torch.profiler._ExperimentalConfig, "trace_only"):
        options["trace_only"] = True  # it spares the time and memory of events for Python
    return torch.profiler._ExperimentalConfig(**options)


def _activities() -> list[ProfilerActivity]:
    """Only accelerators that the script uses: profiling another would start its runtime."""
    used = [
        name.upper()
        for name in ("cuda", "xpu")
        if hasattr(torch, name) and getattr(torch, name).is_initialized()
    ]
    supported = torch.profiler.supported_activities()
    return [activity for activity in supported if activity.name in ("CPU", *used)]


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _mute(_: object) -> int:
    if torch.autograd._profiler_enabled():
        torch.autograd._enable_record_function(False)
    return 0


def mute_main_thread() -> None:
    """Stop the profiler's growth in a loop that has no safe point. This is safe anywhere."""
    ctypes.pythonapi.Py_AddPendingCall(_mute, None)
