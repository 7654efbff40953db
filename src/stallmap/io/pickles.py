"""Pickles and JSON as plain data. Nothing in a file is ever imported or called.

The standard unpickler does the building, but sees only opcodes that were checked first: those
that make numbers, text, lists and dictionaries. Each tuple becomes a list as soon as it is made,
because hashing a nested tuple as a key can overflow the stack or take for ever.
"""

import gc
import io
import pickle
import re
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import msgspec
import psutil

from stallmap.io.source import Source

T = TypeVar("T")

_BLOCK_BYTES = 1 << 18
_TUPLES = b")t\x85\x86\x87"
_LENGTH_BYTES = {ord("X"): 4, ord("B"): 4, 0x8D: 8, 0x8E: 8}
_CODE = b"cRbio\x81\x82\x83\x84\x92\x93PQ"
"""Opcodes that import, call or build objects."""
_LONGEST_FIXED_BYTES = 260
_FRAME, _STOP, _LONG_PUT = 0x95, ord("."), ord("r")
_FREE_MEMORY_BYTES, _MEMORY_PER_BYTE = 128 * 2**20, 40
_FREE_S, _BYTES_PER_S = 10, 10**6
_FREE_ITEMS, _ITEMS_PER_BYTE = 10**5, 2
"""Real files take about 12 bytes of memory, 30 ns and at most one item for each of their bytes."""


@dataclass
class Data:
    """A file's content. A pickle can share one list a million times, so walking it is metered."""

    source: Source
    value: Any
    items_left: int

    def charge(self, lists: Iterable[Sized]) -> None:
        """Call before walking through the lists."""
        self.items_left -= sum(map(len, lists))
        if self.items_left < 0:
            raise self.source.error("its shared references repeat far more data than it holds")

    def distinct(self, lists: Iterable[Any]) -> tuple[list[int], list[Any]]:
        """Each list's number, and the list of each number. Those that share all items are one."""
        by_id: dict[int, int] = {}
        by_items: dict[tuple[int, ...], int] = {}
        codes, found = [], list[Any]()
        for one in lists:
            if (code := by_id.get(id(one))) is None:
                items = one if isinstance(one, list) else []
                code = by_id[id(one)] = by_items.setdefault(tuple(map(id, items)), len(found))
                if code == len(found):
                    found.append(items)
            codes.append(code)
        return codes, found

    def shaped(self, value: object, shape: type[T]) -> T:
        """The value in the given type. Nothing nested deeper than the type is looked at."""
        try:
            return msgspec.convert(value, shape, strict=False)
        except msgspec.ValidationError as error:
            raise self.source.error(f"it is damaged: {str(error)[:200]}") from error


def is_pickle(source: Source) -> bool:
    return re.match(rb"\x80[\x02-\x05]", source.head_bytes) is not None


def has_keys(source: Source, *keys: str) -> bool:
    """Whether it is a pickled or JSON dictionary whose start has all these strings."""
    if is_pickle(source):
        spelled = (rb"\x%02x(?:\0\0\0)?%b" % (len(key), key.encode()) for key in keys)
        return all(re.search(pattern, source.head_bytes) for pattern in spelled)
    if b"{" not in source.head_bytes[:256]:
        return False
    head = source.head
    return head.lstrip().startswith("{") and all(f'"{key}"' in head for key in keys)


@contextmanager
def plain_data(source: Source) -> Iterator[Data]:
    """The file's content. The cycle collector rests meanwhile: it would triple the time."""
    collecting = gc.isenabled()
    gc.disable()
    data = Data(source, None, _FREE_ITEMS)
    try:
        data.value, size = _unpickled(source) if is_pickle(source) else _json(source)
        data.items_left += _ITEMS_PER_BYTE * size
        yield data
    except UnicodeError as error:
        raise source.error("it is damaged: a name in it is not valid text") from error
    finally:
        data.value = None  # or the collector would wake up to all of it
        if collecting:
            gc.enable()


def _json(source: Source) -> tuple[Any, int]:
    with source.open_utf8() as stream:
        content = stream.read()
    try:
        return msgspec.json.decode(content), len(content)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise source.error(f"its JSON is cut off or damaged ({error})") from error


class _Unpickler(pickle.Unpickler):
    persistent_load: Any = staticmethod(list)

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError("it names a global")


def _unpickled(source: Source) -> tuple[Any, int]:
    with source.open() as stream:
        checked = _Checked(source, stream)
        try:
            return _Unpickler(io.BufferedReader(checked, _BLOCK_BYTES)).load(), checked.size
        except (pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError) as error:
            raise source.error(f"the pickle is cut off or damaged ({error})") from error
        except AttributeError as error:
            raise source.error("the pickle is damaged: it adds to what is no list") from error


@cache
def _runs(memo_bits: int) -> re.Pattern[bytes]:
    """Matches harmless opcodes and the tuple that follows them, or else all that is left."""
    short = b"|".join(rb"\x%02x.{%d}" % (length, length) for length in range(256))
    wide = b"|".join(rb"\x%02x\0\0\0.{%d}" % (length, length) for length in range(256))
    numbers = b"|".join(rb"\x%02x.{%d}" % (length, length) for length in range(10))
    tops = (max(0, min(255, (1 << memo_bits >> shift) - 1)) for shift in (16, 24))
    harmless = (
        rb"[hKq\x80].|[(\]e}uN\x88\x89\x94as]|j....|M..|J....|G.{8}"
        rb"|r..[\0-\x%02x][\0-\x%02x]"
        % tuple(tops)
        + rb"|\x8a(?:%b)|X(?:%b)|[\x8cC](?:%b)" % (numbers, wide, short)
    )
    # The atomic group works round possessive repeats that fail halfway, before Python 3.11.5.
    return re.compile(rb"(?s)((?:(?>%b))*+)(?:([%b])|(.*))" % (harmless, re.escape(_TUPLES)))


class _Checked(io.RawIOBase):
    """The pickle's opcodes, checked a block at a time, within a cap on memory and time."""

    def __init__(self, source: Source, stream: Any) -> None:
        self._source, self._stream = source, stream
        self._pieces, self._ready = self._checked(), memoryview(b"")
        self._start_s, self._start_bytes = time.thread_time(), 0
        self.size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._ready = self._ready or memoryview(next(filter(None, self._pieces), b""))
        count = min(len(buffer), len(self._ready))
        buffer[:count], self._ready = self._ready[:count], self._ready[count:]
        return count

    def _checked(self) -> Iterator[bytes]:
        rest = self._read(_BLOCK_BYTES)
        while rest:
            # The unpickler makes room for every memo slot up to the highest that is named.
            found = _runs(max(20, self.size.bit_length())).findall(rest)
            yield b"".join([run + made + b"Q" if made else run for run, made, _ in found])
            rest = b"".join([left for _, _, left in found[-2:]])
            if len(rest) < _LONGEST_FIXED_BYTES and (more := self._read(_BLOCK_BYTES)):
                rest += more
            elif not rest or rest[0] == _STOP:
                yield rest[:1]
                return
            elif rest[0] == _FRAME:  # only a hint at how much to read ahead
                rest = rest[9:] or self._read(_BLOCK_BYTES)
            else:
                rest = yield from self._long_text(rest)
            self._check_cost()

    def _long_text(self, rest: bytes) -> Any:
        if rest[0] in _CODE:
            raise self._source.error(
                "the pickle asks for a Python global (a class or function), which could run code. "
                "Only plain lists, dictionaries, numbers and text are read, so it is refused"
            )
        if rest[0] not in _LENGTH_BYTES:
            cause = "a reference out of range" if rest[0] == _LONG_PUT else f"opcode {rest[0]:#x}"
            raise self._source.error(f"the pickle is cut off, damaged or not plain data ({cause})")
        start = 1 + _LENGTH_BYTES[rest[0]]
        end = start + int.from_bytes(rest[1:start], "little")
        if end > (most := self._source.limits.max_line_bytes):
            cause = f"a string in the pickle is over {most:,} bytes long; raise --max-line-bytes"
            raise self._source.error(cause)
        rest += self._read(max(0, end + 1 - len(rest)))
        yield rest[:end]
        return rest[end:]

    def _read(self, count: int) -> bytes:
        block: bytes = self._stream.read(count)
        self.size += len(block)
        return block

    def _check_cost(self) -> None:
        if time.thread_time() - self._start_s > _FREE_S + self.size / _BYTES_PER_S:
            raise self._source.error("the pickle takes far longer to decode than its size explains")
        if self.size < 4 * _BLOCK_BYTES:
            return
        resident = psutil.Process().memory_info().rss
        self._start_bytes = self._start_bytes or resident
        earned = min(self.size, self._source.size * self._source.limits.max_ratio // 4)
        if resident - self._start_bytes > _FREE_MEMORY_BYTES + _MEMORY_PER_BYTE * earned:
            raise self._source.error("the pickle needs far more memory than its size explains")
