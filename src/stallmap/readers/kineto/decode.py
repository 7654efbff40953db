"""Decode one piece of the array of events. This is what worker processes run."""

import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from stallmap.readers.kineto import repair, schema
from stallmap.readers.kineto.columns import Builder, EventColumns
from stallmap.readers.kineto.pieces import CUT, Piece
from stallmap.readers.kineto.schema import Clock

_SEPARATORS = re.compile(rb"[\s,]*")
_ARRAY_END = re.compile(rb'\]\s*(?:,\s*"|,?\s*\}|,?\s*\Z)')
_LONG_STAMP = re.compile(rb'"ts"\s*:\s*(?:\d{14,}|9\d{12})(\.)?')
_WINDOW_BYTES = 1 << 17
_USUAL_EVENT_BYTES = 1 << 15
"""A longer event is read on its own. The bound keeps the work linear in a damaged file."""


@dataclass
class Damage:
    repaired: int = 0
    lost: int = 0
    first: int | None = None
    """The offset of the first event that was repaired or lost."""

    def add(self, other: "Damage") -> None:
        self.repaired += other.repaired
        self.lost += other.lost
        self.first = other.first if self.first is None else self.first


@dataclass
class Decoded:
    batch: EventColumns
    damage: Damage = field(default_factory=Damage)
    closed: bool = False
    """Whether the array ended in this piece."""
    rest: bytes = b""
    """What follows the array if it is closed, and otherwise an unfinished event."""


class _FractionError(Exception):
    """A start has decimals, where the first few had none."""


def decode(piece: Piece, clock: Clock | None = None) -> Decoded:
    """The piece must begin where an event does."""
    data = piece.read()
    try:
        return _Cursor(piece, data, clock or _likely_clock(data)).run()
    except _FractionError:
        return _Cursor(piece, data, Clock.TEXT).run()


def _likely_clock(data: bytes) -> Clock:
    stamp = _LONG_STAMP.search(data, 0, 1 << 14)
    if stamp is None:
        return Clock.DOUBLE
    return Clock.TEXT if stamp[1] else Clock.WHOLE


class _Cursor:
    """Takes many events at a time while they are well formed, and closes in on one that is not."""

    def __init__(self, piece: Piece, data: bytes, clock: Clock) -> None:
        self._piece, self._data, self._clock = piece, data, clock
        self._decode = schema.decoder(clock).decode
        self._builder = Builder(clock)
        self._damage = Damage()

    def run(self) -> Decoded:
        data, position, window = self._data, 0, _WINDOW_BYTES
        while (position := _skip(_SEPARATORS, data, position)) < len(data):
            if _ARRAY_END.match(data, position):
                return Decoded(self._builder.finish(), self._damage, True, data[position + 1 :])
            stop = self._likely_end(position + window)
            if stop > position and self._take(position, stop):
                position, window = stop, min(2 * window + 1, _WINDOW_BYTES)
            elif window:
                window = min(window, len(data) - position) // 4
            elif (after := self._take_odd(position)) is None:
                break
            else:
                position = after
        return Decoded(self._builder.finish(), self._damage, False, data[position:])

    def _likely_end(self, aim: int) -> int:
        """The end of an event soon after `aim`, or 0."""
        if cut := CUT.search(self._data, aim, aim + _USUAL_EVENT_BYTES):
            return cut.start() + 1
        # The last stretch of a file holds the end of the array, and would only fail.
        whole = not self._piece.last and aim + _USUAL_EVENT_BYTES >= len(self._data)
        return self._data.rfind(b"}") + 1 if whole else 0

    def _take(self, start: int, stop: int) -> bool:
        return self._add(b"".join((b"[", memoryview(self._data)[start:stop], b"]")))

    def _add(self, array: bytes) -> bool:
        try:
            events: list[Any] = self._decode(array)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
        self._builder.add(events)
        return True

    def _take_odd(self, start: int) -> int | None:
        """Deal with one event, and return its end. None if it does not end in this piece."""
        found = repair.next_event(self._data, start)
        if found is None:
            return None
        if found.fields == {}:  # XLA ends its array with an empty object
            self._builder.details.phases[""] += 1
            return found.stop
        if self._clock is Clock.WHOLE and not isinstance((found.fields or {}).get("ts", 0), int):
            raise _FractionError
        usable = found.fields is not None and self._add(repair.encoded(found.fields))
        if found.repaired or not usable:
            lost = 0 if usable else max(1, self._data.count(b'"ph"', start, found.stop))
            self._damage.add(Damage(int(usable), lost, self._piece.start + start))
        return found.stop


def _skip(pattern: re.Pattern[bytes], data: bytes, position: int) -> int:
    match = pattern.match(data, position)
    return match.end() if match else position
