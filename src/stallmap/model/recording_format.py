"""What `record` adds to PyTorch's traces: labels in them, and two kinds of file beside them.

A host has a file of machine counters, and a rank a probe file of settings and Python samples. Both
hold JSON objects, one a line, and are appended to, so that a death loses one line at most.
"""

from typing import Annotated

import msgspec

VERSION = 1

CHECKPOINT_SAVE = "stallmap::checkpoint_save"
GARBAGE_COLLECTION = "stallmap::garbage_collection"
COLLATE = "stallmap::collate"
WORKER_START = "stallmap::worker_start"
EVALUATION = "stallmap::evaluation"
CLIP_GRAD = "stallmap::clip_grad"
ANOMALY_TRACEBACK = "stallmap::anomaly_traceback"
COMPILE = "stallmap::compile#"
"""The reason follows: `FIRST_COMPILE`, or the guard that failed."""
FIRST_COMPILE = "first call"
ITERATOR = "enumerate({})#__next__"
"""With the name of the iterator's class or generator function."""

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Amount = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class Entry(msgspec.Struct, tag_field="entry", frozen=True):
    pass


class Header(Entry, tag="stallmap-counters", frozen=True):
    version: int
    units: dict[str, str] = {}
    cores: _Count | None = None
    memory_bytes: _Amount | None = None


class Gauges(Entry, tag="gauges", frozen=True):
    time_ns: _Amount
    values: dict[str, float]


class GpuGauges(Entry, tag="gpu", frozen=True):
    time_ns: _Amount
    device: _Count
    values: dict[str, float]


class Step(Entry, tag="step", frozen=True):
    """Only for a rank that died before it could write its trace."""

    rank: _Count
    step: _Count
    start_ns: _Amount
    duration_ns: _Amount


class Remark(Entry, tag="remark", frozen=True):
    """Something wrong with the recording, which later reports repeat."""

    text: str


class ProbeHeader(Entry, tag="stallmap-probe", frozen=True):
    version: int
    rank: _Count


class Noted(Entry, tag="settings", frozen=True):
    """Some of `Settings`. A later value replaces an earlier one."""

    values: dict[str, str | bool | int | float | None]


class Samples(Entry, tag="samples", frozen=True):
    """The times at which a thread had one stack."""

    frames: list[tuple[str, _Count, str]]
    """The user's own, outermost first: file, line and function."""
    times: list[tuple[_Amount, _Amount]]
    """Each with its duration."""
    callee: str | None = None
    leaf: str | None = None
    worker: _Count | None = None
    lags: list[_Amount] = []
    """For each of `times`, how much later the stack was seen."""


AnyEntry = Header | Gauges | GpuGauges | Step | Remark | ProbeHeader | Noted | Samples
