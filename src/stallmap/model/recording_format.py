"""The file of machine counters that `record` writes: JSON objects, one a line.

It is appended to while the command runs, so that whatever stops the recorder loses one line at
most.
"""

from typing import Annotated

import msgspec

VERSION = 1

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


class Step(Entry, tag="step", frozen=True):
    """Only for a rank that died before it could write its trace."""

    rank: _Count
    step: _Count
    start_ns: _Amount
    duration_ns: _Amount


class Remark(Entry, tag="remark", frozen=True):
    """Something wrong with the recording, which later reports repeat."""

    text: str


AnyEntry = Header | Gauges | Step | Remark
