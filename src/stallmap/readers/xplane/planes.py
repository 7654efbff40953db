"""A file's planes, one at a time, so that a damaged one costs only itself."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from stallmap.io.source import Source
from stallmap.readers.xplane.schema import message

_PLANE, _ERROR, _WARNING = 1, 2, 3
_WITH_LENGTH = 2
_BLOCK_BYTES = 1 << 24
_REPLACED = "\ufffd".encode()


def text(raw: bytes) -> str:
    return raw.decode("utf-8", "replace")


class Plane:
    """A host's threads, a device's streams, or facts. Its ids mean nothing in another plane."""

    def __init__(self, content: Any) -> None:
        self.name, self.lines, self._content = text(content.name), content.lines, content
        self.kinds = {entry.id: entry.value for entry in content.kinds}
        """What events with one name have in common."""
        self.keys = {entry.id: text(entry.value.name) for entry in content.keys}

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self.values(self._content.stats)

    def values(self, stats: Iterable[Any]) -> dict[str, Any]:
        return {self.keys.get(stat.key, ""): self.value(stat) for stat in stats}

    def value(self, stat: Any) -> Any:
        if stat.reference:
            return self.keys.get(stat.reference)
        return text(stat.text) or stat.blob or stat.real or stat.signed or stat.unsigned


@dataclass
class Space:
    """Iterate it once. Its fields are filled in as that goes."""

    source: Source
    damaged: int = 0
    """Planes."""
    cut_off: bool = False
    complaints: list[str] = field(default_factory=list)
    """The profiler's own errors and warnings."""

    def __iter__(self) -> Iterator[Plane]:
        head = self.source.head_bytes
        if _REPLACED in head[:32] or head.count(_REPLACED) > 100:
            raise self.source.error(
                "it is an XPlane profile that was converted to text, which cannot be undone; "
                "copy it again as a binary file"
            )
        with self.source.open() as stream:
            for number, content in self._fields(stream):
                if number in (_ERROR, _WARNING):
                    self.complaints.append(text(content))
                elif number == _PLANE:
                    try:
                        yield Plane(message("Plane").FromString(content))
                    except DecodeError:
                        self.damaged += 1

    def _fields(self, stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
        """All of the outermost message's fields have a length."""
        while (tag := _varint(stream)) is not None:
            length = _varint(stream) if tag & 7 == _WITH_LENGTH else None
            content = b"" if length is None else _read(stream, length)
            if len(content) != length:
                self.cut_off = True
                return
            yield tag >> 3, content


def _varint(stream: BinaryIO) -> int | None:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            return None
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    return value


def _read(stream: BinaryIO, length: int) -> bytes:
    """In blocks, since a damaged length can be any number."""
    blocks = []
    while length and (block := stream.read(min(length, _BLOCK_BYTES))):
        blocks.append(block)
        length -= len(block)
    return b"".join(blocks)
