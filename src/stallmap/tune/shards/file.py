"""One shard: records, then their index, then a footer."""

import os
import struct
import weakref
import zlib
from collections.abc import Callable
from typing import BinaryIO, Literal

import msgspec
import numpy as np
import xxhash

from stallmap.io.compression import zstd
from stallmap.model.errors import InputError
from stallmap.tune.arrays import Array
from stallmap.tune.region import HUGE_PAGE

Compression = Literal["none", "gzip", "zstd"]
COMPRESSIONS: tuple[Compression, ...] = ("none", "gzip", "zstd")

record_checksum = xxhash.xxh3_64_intdigest
"""Of a record as it is stored, and its number in the shard."""

_MAGIC = b"STALLSH1"
_ENTRY = struct.Struct("<4Q")  # offset, length, checksum, source item
INDEX_BYTES = _ENTRY.size
_FOOTER = struct.Struct("<3Q8s")  # records, skipped, checksum, magic
_GZIP = 31  # zlib's code for a gzip header, which it writes without a time


class ShardInfo(msgspec.Struct, frozen=True):
    """A shard's entry in the manifest."""

    records: int
    skipped: int
    bytes: int
    checksum: str


def index_start(info: ShardInfo) -> int:
    return info.bytes - _FOOTER.size - info.records * INDEX_BYTES


def compressor(compression: Compression) -> Callable[[bytes | bytearray], bytes | bytearray]:
    if compression == "zstd":
        return lambda data: zstd.compress(data, level=1)
    if compression == "gzip":
        return lambda data: zlib.compress(data, 1, _GZIP)
    return lambda data: data


def decompressor(compression: Compression) -> Callable[[Array], Array]:
    """The result can be written to, as a step that works in place expects."""
    if compression == "none":
        return lambda data: data

    def expand(data: Array) -> Array:
        plain = (
            zstd.decompress(data.data)
            if compression == "zstd"
            else zlib.decompress(data.data, _GZIP)
        )
        return np.frombuffer(plain, np.uint8).copy()

    return expand


def _index_checksum(index: bytes | bytearray, skipped: int) -> int:
    return xxhash.xxh3_64_intdigest(index, skipped)


class ShardWriter:
    """It writes whole huge pages. Linux then caches them as such, and maps them in one piece."""

    def __init__(self, file: BinaryIO, compression: Compression) -> None:
        self._file = file
        self._compress = compressor(compression)
        self._index, self._unwritten = bytearray(), bytearray()
        self.bytes = 0

    def add(self, item: int, record: bytes | bytearray) -> None:
        stored = self._compress(record)
        checksum = record_checksum(stored, len(self._index) // _ENTRY.size)
        self._index += _ENTRY.pack(self.bytes, len(stored), checksum, item)
        self._write(stored)

    def finish(self, skipped: int = 0) -> ShardInfo:
        records, checksum = len(self._index) // _ENTRY.size, _index_checksum(self._index, skipped)
        self._write(self._index + _FOOTER.pack(records, skipped, checksum, _MAGIC))
        self._file.write(self._unwritten)
        self._file.flush()
        return ShardInfo(records, skipped, self.bytes, f"{checksum:016x}")

    def _write(self, data: bytes | bytearray) -> None:
        self._unwritten += data
        self.bytes += len(data)
        if whole := len(self._unwritten) // HUGE_PAGE * HUGE_PAGE:
            self._file.write(memoryview(self._unwritten)[:whole])
            del self._unwritten[:whole]


class ShardReader:
    """Reads with `pread`, and checks a record each time. It alone says what damage there is."""

    def __init__(self, descriptor: int, path: str, start: int = 0, size: int | None = None) -> None:
        """The shard is `size` bytes from `start`, or else the whole file."""
        self._descriptor, self._path, self._start = descriptor, path, start
        size = os.fstat(descriptor).st_size if size is None else size
        footer = self._read(_FOOTER.size, size - _FOOTER.size) if size >= _FOOTER.size else b""
        if not footer.endswith(_MAGIC):
            raise damaged(path, "its end is missing")
        records, skipped, checksum, _ = _FOOTER.unpack(footer)
        self.info = ShardInfo(records, skipped, size, f"{checksum:016x}")
        self._index_at = index_start(self.info)
        if self._index_at < 0:
            raise damaged(path, "its footer is wrong")

    def record(self, number: int) -> Array:
        """A record as it is stored, in memory of its own, checked against its checksum."""
        entry = self._read(_ENTRY.size, self._index_at + number * _ENTRY.size)
        offset, length, checksum, _ = _ENTRY.unpack(entry)
        if offset + length <= self._index_at:
            data = np.empty(length, np.uint8)
            view = data.data
            try:
                os.preadv(self._descriptor, (view,), self._start + offset)
            except OSError as error:
                raise damaged(self._path, str(error.strerror)) from error
            if record_checksum(view, number) == checksum:
                return data
        raise damaged(self._path, f"record {number} does not match its checksum")

    def items(self) -> Array:
        """For each record, the number of the source item that it came from."""
        index = self._read(self.info.records * _ENTRY.size, self._index_at)
        if f"{_index_checksum(index, self.info.skipped):016x}" != self.info.checksum:
            raise damaged(self._path, "its index does not match its checksum")
        return np.frombuffer(index, "<i8")[3::4].copy()

    def verify(self) -> None:
        self.items()
        for number in range(self.info.records):
            self.record(number)

    def _read(self, length: int, offset: int) -> bytes:
        try:
            data = os.pread(self._descriptor, length, self._start + offset)
        except OSError as error:
            raise damaged(self._path, str(error.strerror)) from error
        if len(data) < length:
            raise damaged(self._path, "it was cut short")
        return data


def open_shard(path: str) -> ShardReader:
    """The file closes when the reader is dropped."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise InputError(path, f"cannot read the shard: {error.strerror}") from error
    try:
        reader = ShardReader(descriptor, path)
    except InputError:
        os.close(descriptor)
        raise
    weakref.finalize(reader, os.close, descriptor)
    return reader


def damaged(path: str, how: str) -> InputError:
    return InputError(path, f"the shard is damaged: {how}. Build again to repair it")
