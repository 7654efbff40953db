"""Random access to the records of a finished build."""

import os
from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import psutil

from stallmap.io.locations import absolute, join
from stallmap.model.errors import InputError, UsageError
from stallmap.model.units import size
from stallmap.tune.arrays import Array
from stallmap.tune.shards import folders, manifest, record
from stallmap.tune.shards.file import (
    Compression,
    ShardInfo,
    ShardReader,
    ShardWriter,
    damaged,
    decompressor,
    open_shard,
)
from stallmap.tune.steps import Keyed, Recipe

OPEN_FILES = 128


@dataclass(frozen=True, repr=False)
class Shards:
    """A stored split. `Pipeline.build` returns it; docs/tune.md lists the public fields."""

    folder: str
    split: int
    compression: Compression
    names: tuple[str, ...]
    infos: tuple[ShardInfo, ...]
    workers: int | None = None
    assist: bool = False

    @classmethod
    def open(cls, folder: str | os.PathLike[str], recipe: Recipe) -> "Shards":
        """The shards in a folder, if they are complete and were made by this recipe."""
        folder = absolute(folder)
        found = manifest.read(folder)
        again = "Build again, with `stallmap tune --build` or Pipeline.build"
        if found is None:
            raise InputError(folder, f"it has no {folders.MANIFEST}: nothing was built there")
        if found.shards is None:
            raise InputError(folder, f"the build has not finished. {again}, to resume it")
        plan = found.plan
        if reason := plan.staleness(recipe):
            raise InputError(folder, f"the shards are stale: {reason}. {again}")
        names, sizes = tuple(plan.shard_names()), folders.our_files(folder)
        for name, info in zip(names, found.shards, strict=True):
            if sizes.get(name) != info.bytes:
                raise damaged(join(folder, name), "it is missing or has the wrong size")
        return cls(
            folder, plan.split, plan.compression, names, found.shards, found.workers, found.assist
        )

    @property
    def paths(self) -> list[str]:
        return [join(self.folder, name) for name in self.names]

    @property
    def records(self) -> int:
        return sum(info.records for info in self.infos)

    @property
    def skipped(self) -> int:
        return sum(info.skipped for info in self.infos)

    @property
    def stored_bytes(self) -> int:
        return sum(info.bytes for info in self.infos)

    def __fspath__(self) -> str:
        return self.folder

    def __repr__(self) -> str:
        return f"<Shards: {self.records:,} records, {size(self.stored_bytes)}, in {self.folder}>"


class Store:
    """One process's reader. With `memory`, the shards lie end to end in that open file."""

    def __init__(self, shards: Shards, memory: int | None = None) -> None:
        self._shards, self._memory = shards, memory
        self._firsts = [0, *accumulate(info.records for info in shards.infos)]
        self._starts = [0, *accumulate(info.bytes for info in shards.infos)]
        self._expand = decompressor(shards.compression)
        self._readers: dict[int, ShardReader] = {}

    def sample(self, position: int) -> Keyed:
        data = self.record(position)
        try:
            return record.decode(data)
        except (ValueError, TypeError, IndexError) as error:
            raise damaged(self._shards.folder, f"record {position}: {error}") from error

    def record(self, position: int) -> Array:
        number = bisect_right(self._firsts, position) - 1
        return self._expand(self.reader(number).record(position - self._firsts[number]))

    def items(self) -> Array:
        """For each record, the number of the source item that it came from."""
        return np.concatenate([self.reader(at).items() for at in range(len(self._shards.names))])

    def reader(self, number: int) -> ShardReader:
        if number in self._readers:
            return self._readers[number]
        path, info = (
            join(self._shards.folder, self._shards.names[number]),
            self._shards.infos[number],
        )
        if len(self._readers) >= OPEN_FILES:
            del self._readers[next(iter(self._readers))]
        if self._memory is not None:
            reader = ShardReader(self._memory, path, self._starts[number], info.bytes)
        else:
            reader = open_shard(path)
        if reader.info != info:
            raise damaged(path, "it is not the one that the manifest lists")
        self._readers[number] = reader
        return reader


def spare_memory() -> float:
    """What shards may take, in the page cache or in a copy, and leave room for training."""
    return float(psutil.virtual_memory().available) * 0.6


def copy_to_memory(shards: Shards, descriptor: int) -> Shards:
    """Write the shards, without compression, into a file that lives in memory."""
    os.ftruncate(descriptor, 0)
    store, infos, position, room = Store(shards), [], 0, spare_memory()
    with open(descriptor, "wb", closefd=False) as memory:
        memory.seek(0)
        for number, info in enumerate(shards.infos):
            writer = ShardWriter(memory, "none")
            for at, item in enumerate(store.reader(number).items().tolist(), position):
                writer.add(item, store.record(at).tobytes())
            position += info.records
            infos.append(writer.finish(info.skipped))
            if position and (needed := memory.tell() * shards.records / position) > room:
                raise UsageError(
                    f"the shards need about {size(needed)} in memory, and {size(room)} can be "
                    "spared; leave in_memory off"
                )
    return replace(shards, compression="none", infos=tuple(infos))
