"""One sample as bytes, without pickle. docs/formats/shards.md is the specification."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import msgspec
import numpy as np

from stallmap.tune import arrays
from stallmap.tune.arrays import Array
from stallmap.tune.seeding import Key
from stallmap.tune.steps import Keyed

_LENGTH = struct.Struct("<I")
_PLAIN = {type(None), bool, int, float, str}
_unpack = msgspec.msgpack.Decoder().decode
_unpack_key = msgspec.msgpack.Decoder(tuple[Key, msgspec.Raw]).decode


class UnstorableError(Exception):
    """The value has a type that would not come back from a shard as it went in."""


def cannot_store(what: str) -> str:
    return f"gives {what}, which cannot be stored without pickle; return arrays, text or numbers"


def encode(key: Key, value: Any) -> bytearray:
    blocks: list[Array] = []
    try:
        head = msgspec.msgpack.encode([key, _describe(value, blocks)])
    except (OverflowError, UnicodeEncodeError) as error:
        raise UnstorableError(f"a value that MessagePack cannot hold ({error})") from error
    data = bytearray(_LENGTH.pack(len(head)) + head)
    for block in blocks:
        data += bytes(-len(data) % 16)
        data += block.data
    return data


def _describe(value: Any, blocks: list[Array]) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind in (list, tuple):
        return [kind.__name__, *(_describe(part, blocks) for part in value)]
    if kind is dict:
        return ["dict", *(_describe(part, blocks) for pair in value.items() for part in pair)]
    if kind is bytes:
        blocks.append(np.frombuffer(value, np.uint8))
        return ["bytes", len(value)]
    if isinstance(value, PurePath):
        return ["path", str(value)]
    tag = "scalar" if isinstance(value, np.generic) else "array"
    array = arrays.as_array(np.asarray(value) if tag == "scalar" else value)
    if array is None or (array.dtype.names and array.dtype != arrays.BFLOAT16):
        what = f" of {value.dtype}" if hasattr(value, "dtype") else ""
        raise UnstorableError(f"a {kind.__module__}.{kind.__qualname__}{what}")
    # The order in memory is kept, because it decides the last bits of later sums.
    order = arrays.memory_order(array)
    stored = array.transpose(order)
    blocks.append(arrays.raw_bytes(stored))
    axes = None if order == sorted(order) else np.argsort(order).tolist()
    dtype = "bfloat16" if array.dtype.names else array.dtype.str
    return ["tensor" if arrays.is_tensor(value) else tag, dtype, stored.shape, axes]


def decode(data: Array) -> Keyed:
    """Arrays in the sample are views of `data`."""
    end = _LENGTH.size + _LENGTH.unpack_from(data.data)[0]
    key, node = _unpack(data.data[_LENGTH.size : end])

    def value(node: list[Any]) -> Any:
        nonlocal end
        start = end + -end % 16
        if node[0] == "bytes":
            end = start + node[1]
            return data[start:end].tobytes()
        tag, dtype, shape, axes = node
        array: Array = np.ndarray(shape, _dtype(dtype), data, start)
        end = start + array.nbytes
        if axes:
            array = array.transpose(axes)
        if tag == "array":
            return array
        return array[()] if tag == "scalar" else arrays.as_tensor(array)

    return tuple(key), _rebuild(node, value)


def head(data: memoryview) -> tuple[Key, bytes, int]:
    """A record's key, its node as stored, and where its blocks start."""
    end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
    key, node = _unpack_key(data[_LENGTH.size : end])
    return key, bytes(node), end + -end % 16


@dataclass(frozen=True)
class Block:
    """An array, tensor or scalar in C order, `offset` bytes after the start of the blocks."""

    tag: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    size: int


def outline(stored_node: bytes) -> tuple[Any, int] | None:
    """The sample with a `Block` for each block, and their bytes. None if any is of another kind."""
    end, plain = 0, True

    def block(node: list[Any]) -> Block | None:
        nonlocal end, plain
        if node[0] == "bytes" or node[3]:
            plain = False
            return None
        dtype, start = _dtype(node[1]), end + -end % 16
        end = start + math.prod(node[2]) * dtype.itemsize
        plain = plain and end > start
        return Block(node[0], dtype, tuple(node[2]), start, end - start)

    value = _rebuild(_unpack(stored_node), block)
    return (value, end) if plain else None


def _rebuild(node: Any, block: Callable[[list[Any]], Any]) -> Any:
    if type(node) is not list:
        return node
    tag = node[0]
    if tag in ("list", "tuple", "dict"):
        parts = [_rebuild(part, block) if type(part) is list else part for part in node[1:]]
        if tag == "dict":
            return dict(zip(parts[::2], parts[1::2], strict=True))
        return parts if tag == "list" else tuple(parts)
    return Path(node[1]) if tag == "path" else block(node)


@cache
def _dtype(name: str) -> np.dtype[Any]:
    dtype = arrays.BFLOAT16 if name == "bfloat16" else np.dtype(name)
    if dtype.hasobject:  # the file's bytes would be taken for pointers
        raise ValueError(f"{name} is not a stored type")
    return dtype
