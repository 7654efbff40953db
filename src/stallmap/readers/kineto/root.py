"""The object around the array of events.

It can hold the job's whole environment, secrets included. Only the values named here leave this
module, and no message quotes any of it.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, BinaryIO

import msgspec

from stallmap.io.source import Source
from stallmap.readers.work.peaks import Gpu

_BARE_ARRAY = re.compile(rb"\s*\[")
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*(?=\[)')
_KEYS = ("baseTimeNanoseconds", "distributedInfo", "deviceProperties")
_BACKEND = re.compile(r"[\w:,-]{1,60}")
_MOST_TRIES = 8
_AMD_WARP = 64
_Ranks = tuple[Annotated[int, msgspec.Meta(ge=0, lt=2**31)], ...]


@dataclass(frozen=True)
class Group:
    name: str
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class Root:
    intact: bool
    base_ns: int
    rank: int | None
    world_size: int | None
    backend: str | None
    gpus: dict[int | None, Gpu]
    groups: tuple[Group, ...]


def read_opening(source: Source, stream: BinaryIO) -> tuple[bytes, bytes]:
    """The text before the `[` of the events, and what has been read beyond it."""
    data, limit = b"", source.limits.max_line_bytes
    while more := stream.read(max(1 << 16, len(data))):
        data += more
        if bare := _BARE_ARRAY.match(data):
            return data[: bare.end() - 1], data[bare.end() :]
        if ends := [match.end() for match in _EVENTS.finditer(data)][:_MOST_TRIES]:
            # Metadata could have a key of that name too. The root's own leaves one object open.
            end = next((end for end in ends if _members(data[:end] + b"0}") is not None), ends[0])
            return data[:end], data[end + 1 :]
        if len(data) > limit:
            raise source.error(
                f"its first {limit:,} bytes hold no traceEvents; raise --max-line-bytes"
            )
    raise source.error("it has no traceEvents: the file ends before its first event")


def parse(opening: bytes, closing: bytes) -> Root:
    """From the text on either side of the array."""
    if not opening.strip():
        return Root(not closing.strip(), 0, None, None, None, {}, ())
    text = opening + b"0" + closing
    members = _members(text)
    values = {key: _find(text, key) if members is None else _value(members, key) for key in _KEYS}
    info = _of(dict, values["distributedInfo"]) or {}
    backend = _of(str, info.get("backend"))
    devices = _objects(values["deviceProperties"])
    return Root(
        intact=members is not None,
        base_ns=_count(values["baseTimeNanoseconds"], 2**62) or 0,
        rank=_count(info.get("rank")),
        world_size=_count(info.get("world_size")) or None,
        backend=backend if backend and _BACKEND.fullmatch(backend) else None,
        gpus={_count(device.get("id")): _gpu(device) for device in devices},
        groups=tuple(map(_group, _objects(info.get("pg_config")))),
    )


def _members(text: bytes) -> dict[str, msgspec.Raw] | None:
    try:
        return msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _value(members: dict[str, msgspec.Raw], key: str) -> Any:
    return _first_value(bytes(members[key])) if key in members else None


def _find(text: bytes, key: str) -> Any:
    """In text that is not valid as a whole. A number that the text ends in may be cut short."""
    match = re.search(rb'"%b"\s*:\s*(?!\d+\Z)(?=\S)' % key.encode(), text)
    return _first_value(text[match.end() :]) if match else None


def _first_value(text: bytes) -> Any:
    with suppress(ValueError):
        return json.JSONDecoder(strict=False).raw_decode(text.decode("utf-8", "replace"))[0]
    return None


def _gpu(device: dict[str, Any]) -> Gpu:
    major, minor = (_count(device.get(key)) for key in ("computeMajor", "computeMinor"))
    vendor = "AMD " if _count(device.get("warpSize")) == _AMD_WARP else ""
    return Gpu(
        name=_printable(_of(str, device.get("name")) or "") or None,
        capability=None if major is None else f"{vendor}{major}.{minor or 0}",
        units=_count(device.get("numSms")),
        memory_bytes=_count(device.get("totalGlobalMem"), 2**62),
    )


def _group(config: dict[str, Any]) -> Group:
    """The default group's members can be left out, and so can those of any big one."""
    members: tuple[int, ...] = ()
    with suppress(msgspec.ValidationError, UnicodeError):
        members = msgspec.convert(config.get("ranks"), _Ranks, strict=False)
    if _count(config.get("pg_size")) not in (None, len(members)):
        members = ()
    return Group(_printable(str(config.get("pg_name", ""))), members)


def _of(kind: type, value: Any) -> Any:
    return value if isinstance(value, kind) else None


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in _of(list, value) or () if isinstance(item, dict)]


def _count(value: Any, limit: int = 2**31) -> int | None:
    """A whole number from zero up. Hand-written metadata gives them as text."""
    if value is None:
        return None
    with suppress(msgspec.ValidationError, UnicodeError):
        number = msgspec.convert(value, int, strict=False)
        return number if 0 <= number < limit else None
    return None


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[:200].split())))
