"""Pack decoded events into records. Workers run this, so it does without NumPy."""

import re
import struct
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from stallmap.readers.kineto import allocations
from stallmap.readers.kineto.messages import Message, message_of
from stallmap.readers.kineto.operators.calls import Calls, is_wanted
from stallmap.readers.kineto.schema import (
    MOST_US,
    NONE,
    Begin,
    Clock,
    Complete,
    End,
    Instant,
    Metadata,
)
from stallmap.readers.work.cost import LEAST_SMALL_GRID_NS

Key = int | str
INVALID = -(2**63)
"""Stands for a time that does not fit."""
FIELDS = ("start", "duration", "correlation", "external_id", "signature")

_LEAST_SMALL_GRID_US = LEAST_SMALL_GRID_NS / 1000
_THREE_DECIMALS = re.compile(rb"(?:(?:[1-3]\d{15}|[1-9]\d{0,14})\.\d{3},)*+")
_COLLECTIVE = re.compile(r"[nr]ccl|^gloo:|^record_param_comms", re.IGNORECASE)
_SIZE = re.compile(r"\b(?:size|num_bytes):(\d+)")


class Signature(NamedTuple):
    """What many events have in common. They are classified once for each."""

    cat: str
    name: str
    pid: Key
    tid: Key
    stream: Key | None
    device: Key | None


@dataclass
class Details:
    """What only a few complete events have, by row, and what the other events say."""

    sizes: dict[int, int] = field(default_factory=dict)
    correlations: dict[int, int] = field(default_factory=dict)
    step_numbers: dict[int, int] = field(default_factory=dict)
    messages: dict[int, Message] = field(default_factory=dict)
    calls: Calls = field(default_factory=Calls)
    small_grids: dict[int, float] = field(default_factory=dict)
    """The blocks for each multiprocessor, where that is below 1."""
    opens: dict[int, bool] = field(default_factory=dict)
    """For half of a range, whether it is the beginning."""
    allocations: dict[str, bytearray] = field(default_factory=dict)
    """The memory events of each process."""
    titles: dict[tuple[str, str | None], str] = field(default_factory=dict)
    """The name of each `(pid, tid)`, and of each `(pid, None)`."""
    phases: Counter[str] = field(default_factory=Counter)

    def extend(self, later: "Details", first_row: int) -> None:
        for name in ("sizes", "correlations", "step_numbers", "messages", "small_grids", "opens"):
            sparse = getattr(later, name).items()
            getattr(self, name).update((first_row + row, value) for row, value in sparse)
        self.calls.extend(later.calls, first_row)
        for pid, records in later.allocations.items():
            self.allocations.setdefault(pid, bytearray()).extend(records)
        self.titles.update(later.titles)
        self.phases.update(later.phases)


@dataclass(frozen=True)
class EventColumns:
    """The events of one piece."""

    clock: Clock
    records: bytes
    """`FIELDS` for each complete event, in the types of `layout`. Signatures count from 1."""
    signatures: list[tuple[Any, ...]]
    details: Details


def layout(clock: Clock) -> str:
    """Times are microseconds, except that a start that was read as text is nanoseconds."""
    return "qdqqq" if clock is Clock.TEXT else "ddqqq"


class Builder:
    """Takes events a few hundred at a time, while they are still in the processor's cache."""

    def __init__(self, clock: Clock) -> None:
        self.details = Details()
        self._clock = clock
        self._pack = struct.Struct(layout(clock)).pack
        self._codes: dict[tuple[Any, ...], int] = {}
        self._plain: dict[tuple[Any, ...], int] = {}
        self._with_formula: set[str] = set()
        self._parts: list[bytes] = []
        self._rows = 0

    def add(self, events: list[Any]) -> None:
        types: Counter[Any] = Counter(map(type, events))
        for kind, total in types.items():
            self.details.phases[kind.__struct_config__.tag] += total
        if Metadata in types:
            self._add_titles(event for event in events if type(event) is Metadata)
        if Instant in types:
            self._add_allocations([event for event in events if type(event) is Instant])
        if Begin in types or End in types:
            events = [event for event in events if isinstance(event, Complete)]
            for row, event in enumerate(events, self._rows):
                if type(event) is not Complete:
                    self.details.opens[row] = type(event) is Begin
        elif len(types) > 1 or Complete not in types:
            events = [event for event in events if type(event) is Complete]
        if self._clock is Clock.TEXT:
            for event, start in zip(events, _nanoseconds(events), strict=True):
                event.ts = start
        # This is the hot loop. One pass costs half as much as a pass for each column.
        pack, plain, look_closer = self._pack, self._plain.get, self._look_closer
        records = [
            pack(
                event.ts,
                event.dur,
                (args := event.args).correlation,
                args.external_id or args.old_external_id,
                plain((event.cat, event.name, event.pid, event.tid, args.stream, args.device))
                or look_closer(row, event),
            )
            for row, event in enumerate(events, self._rows)
        ]
        self._parts.append(b"".join(records))
        self._add_work(events)
        self._rows += len(events)

    def finish(self) -> EventColumns:
        return EventColumns(self._clock, b"".join(self._parts), list(self._codes), self.details)

    def _add_titles(self, events: Iterable[Metadata]) -> None:
        for event in events:
            if event.name in ("process_name", "thread_name"):
                tid = str(event.tid) if event.name == "thread_name" else None
                self.details.titles[str(event.pid), tid] = str(event.args.name).strip()

    def _add_work(self, events: list[Complete[Any]]) -> None:
        wanted, first = self._with_formula, self._rows
        chosen = [
            (row, event)
            for row, event in enumerate(events, first)
            if event.name in wanted or event.args.blocks_per_sm < 1.0
        ]
        self.details.calls.add([own for own in chosen if own[1].args.dims])
        self.details.small_grids.update(
            (row, event.args.blocks_per_sm)
            for row, event in chosen
            if event.dur >= _LEAST_SMALL_GRID_US and event.args.blocks_per_sm < 1.0
        )

    def _add_allocations(self, events: list[Instant]) -> None:
        events = [event for event in events if event.name == allocations.NAME]
        for event, time in zip(events, _nanoseconds(events), strict=True):
            if time != INVALID and (record := allocations.packed(time, event.args)):
                pid = bytes(event.pid).strip(b'"').decode(errors="replace")
                self.details.allocations.setdefault(pid, bytearray()).extend(record)

    def _look_closer(self, row: int, event: Complete[Any]) -> int:
        """The signature of an event that is the first of its kind, or that may have details."""
        details, args, cat = self.details, event.args, event.cat
        key = (cat, event.name, event.pid, event.tid, args.stream, args.device)
        code = self._codes.setdefault(key, len(self._codes) + 1)
        if not cat:
            self._add_xla_details(row, event)
        elif cat.lower().endswith(("memcpy", "memset")):
            details.sizes[row] = max(NONE, args.bytes)
        elif args.step_num is not None:
            details.step_numbers[row] = max(0, _whole(args.step_num))
        elif cat != "python_function" and _is_collective(event.name):
            if message := message_of(event.name, args):
                details.messages[row] = message
        else:
            self._plain[key] = code
            if cat != "python_function" and is_wanted(event.name):
                self._with_formula.add(event.name)
        return code

    def _add_xla_details(self, row: int, event: Complete[Any]) -> None:
        details, args = self.details, event.args
        if args.correlation_id is not None:
            details.correlations[row] = _whole(args.correlation_id)
        if args.step_num is not None:
            details.step_numbers[row] = max(0, _whole(args.step_num))
        if args.memcpy_details and (size := _SIZE.search(args.memcpy_details)):
            details.sizes[row] = _whole(size[1])


@lru_cache(maxsize=4096)
def _is_collective(name: str) -> bool:
    """Each piece meets the same long names again."""
    return bool(_COLLECTIVE.search(name))


def _whole(value: int | str) -> int:
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 19 else NONE


def _nanoseconds(events: list[Any]) -> list[int]:
    text = b",".join([*(event.ts for event in events), b""])
    if _THREE_DECIMALS.fullmatch(text):
        return msgspec.json.decode(b"[%b]" % text[:-1].replace(b".", b""), type=list[int])
    return [_scaled(bytes(event.ts)) for event in events]


def _scaled(micros: bytes) -> int:
    try:
        value = Decimal(micros.strip(b'"').decode("latin-1"))
        return round(value * 1000) if abs(value) <= MOST_US else INVALID
    except ArithmeticError:
        return INVALID
