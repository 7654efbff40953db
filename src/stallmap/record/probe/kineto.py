"""What Kineto, the engine of PyTorch's profiler, does to the process around it."""

from __future__ import annotations

import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .plan import Plan, release_of

_LEVEL, _WARNINGS = "KINETO_LOG_LEVEL", "2"
_TEARDOWN = "TEARDOWN_CUPTI"
_SAFE_WITH_GRAPHS = (12, 6)
_ANNOUNCEMENT = re.compile(rb"^(?:STAGE|USDT):\d{4}-.*\n", re.MULTILINE)
_COMPLAINT = re.compile(
    rb"^(?:WARNING|ERROR):\d{4}-[^\]\n]*\] (.*(?:[Bb]uffer|CUPTI).*)", re.MULTILINE
)
"""One that means missing events."""


@contextmanager
def only_warnings(plan: Plan) -> Iterator[None]:
    """Let Kineto warn, as it does when its buffers are full, without announcing each stage.

    It ranks announcements above warnings, so they are taken out of what it writes in the block.
    """
    if _LEVEL in os.environ:
        yield
        return
    with tempfile.TemporaryFile() as held:
        try:
            own = os.dup(2)
        except OSError:  # the script has closed it
            yield
            return
        os.environ[_LEVEL] = _WARNINGS  # read once, by the first profiler
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(own, 2)
            os.close(own)
            del os.environ[_LEVEL]
            held.seek(0)
            if written := _ANNOUNCEMENT.sub(b"", held.read()):
                for complaint in _COMPLAINT.findall(written)[:1]:
                    plan.note("kineto", text=complaint.decode(errors="replace"))
                os.write(2, written)


def detaches_always() -> bool:
    return os.environ.get(_TEARDOWN) == "1"


def may_detach(uses_graphs: bool) -> bool:
    """Whether to take CUPTI off the process. Left on, it slows every later CUDA call.

    Before CUDA 12.6 that crashes a job with CUDA graphs. What the user or PyTorch chose stands.
    """
    if _TEARDOWN in os.environ or not (torch.version.cuda and torch.cuda.is_initialized()):
        return False
    return release_of(torch.version.cuda) >= _SAFE_WITH_GRAPHS or not uses_graphs


@contextmanager
def detaching() -> Iterator[None]:
    """Have the profiler that stops in the block detach CUPTI. No other may follow at once."""
    os.environ[_TEARDOWN] = "1"
    try:
        yield
        # A thread of Kineto's does it on the way out of the next CUDA call, and waits for one.
        for _ in range(3):
            time.sleep(0.05)
            torch.cuda.synchronize()
    finally:
        del os.environ[_TEARDOWN]
