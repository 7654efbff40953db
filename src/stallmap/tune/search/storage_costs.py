"""What it costs to write, compress and read back the output of one step."""

import time

import numpy as np

from stallmap.tune.loading.memory import Slot
from stallmap.tune.shards import record
from stallmap.tune.shards.file import (
    COMPRESSIONS,
    ShardReader,
    ShardWriter,
    compressor,
    decompressor,
)
from stallmap.tune.shards.store import Shards
from stallmap.tune.steps import Keyed

_KEPT_BYTES = 32 * 2**20
_EXCERPT_BYTES = 64 * 2**10
_COMPRESSED_BYTES = 2**20
"""gzip is slower than most steps, so it sees only excerpts from the middle of some records."""


class StorageMeter:
    """Sizes every sample. With `keep`, it puts the first into a real shard, to time the rest by."""

    def __init__(self, *, keep: bool) -> None:
        self.bytes = 0
        self.unstorable: str | None = None
        self.kept: tuple[Shards, int] | None = None
        """After `totals`: the shard, and the open file that holds it."""
        self._keep = keep
        self._encoding_ns = self._writing_ns = 0
        self._excerpts: list[bytearray] = []
        self._excerpt_bytes = 0
        self._memory = Slot()
        self._writer = ShardWriter(open(self._memory.descriptor, "wb", closefd=False), "none")  # noqa: SIM115

    def add(self, samples: list[Keyed]) -> None:
        for key, value in samples if self.unstorable is None else ():
            start = time.process_time_ns()
            try:
                data = record.encode(key, value)
            except record.UnstorableError as error:
                self.unstorable = str(error)
                return
            encoded = time.process_time_ns()
            self._encoding_ns += encoded - start
            self.bytes += len(data)
            if self._keep and self._writer.bytes < _KEPT_BYTES:
                self._writer.add(key[0], data)
                self._writing_ns += time.process_time_ns() - encoded
            if self._keep and self._excerpt_bytes < _COMPRESSED_BYTES:
                middle = max(0, len(data) - _EXCERPT_BYTES) // 2
                self._excerpts.append(data[middle : middle + _EXCERPT_BYTES])
                self._excerpt_bytes += len(self._excerpts[-1])

    def totals(self) -> dict[str, float]:
        """`bytes`, and for each compression C: `bytes C`, and `write C` and `read C` in ns."""
        totals: dict[str, float] = {"bytes": self.bytes}
        scale = self.bytes / max(1, self._writer.bytes)
        info = self._writer.finish()
        if not info.records or self.unstorable:
            return totals
        self.kept = Shards("memory", 0, "none", ("kept",), (info,)), self._memory.descriptor
        write, read = self._encoding_ns + self._writing_ns * scale, self._reading_ns() * scale
        for compression in COMPRESSIONS:
            compress, expand = compressor(compression), decompressor(compression)
            start = time.process_time_ns()
            packed = [np.frombuffer(compress(excerpt), np.uint8) for excerpt in self._excerpts]
            compressed = time.process_time_ns()
            for data in packed:
                expand(data)
            expanding = time.process_time_ns() - compressed
            scale = self.bytes / self._excerpt_bytes
            timed = scale if compression != "none" else 0
            totals[f"bytes {compression}"] = sum(map(len, packed)) * scale
            totals[f"write {compression}"] = write + (compressed - start) * timed
            totals[f"read {compression}"] = read + expanding * timed
        return totals

    def _reading_ns(self) -> int:
        reader = ShardReader(self._memory.descriptor, "memory")
        start = time.process_time_ns()
        for number in range(reader.info.records):
            record.decode(reader.record(number))
        return time.process_time_ns() - start
