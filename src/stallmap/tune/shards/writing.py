"""The task that writes one shard. It can run anywhere, twice, or again after being killed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from stallmap.execute.executor import Executor
from stallmap.io.atomic import atomic_file
from stallmap.model.errors import InputError
from stallmap.tune.chain import Chain
from stallmap.tune.errors import StepError
from stallmap.tune.shards import folders, record
from stallmap.tune.shards.file import Compression, ShardInfo, ShardWriter, open_shard
from stallmap.tune.shipping import Parcel
from stallmap.tune.source import Source
from stallmap.tune.steps import Recipe, Step


@dataclass(frozen=True)
class _Task:
    steps: Parcel[tuple[Step, ...]]
    source: Parcel[Source]
    path: str
    compression: Compression
    skip_errors: bool


def write_shards(
    recipe: Recipe,
    paths: Sequence[str],
    compression: Compression,
    executor: Executor,
    skip_errors: bool,
) -> Iterator[ShardInfo]:
    """Run all the recipe's steps, with an equal stretch of the source going to each path."""
    steps, items = Parcel.of(recipe.steps), len(recipe.source)

    def task(number: int) -> _Task:
        stretch = range(items * number // len(paths), items * (number + 1) // len(paths))
        source = Parcel.of(recipe.source.pick(stretch))
        return _Task(steps, source, paths[number], compression, skip_errors)

    return executor.map(_write_shard, map(task, range(len(paths))))


@lru_cache(maxsize=1)
def _opened(steps: Parcel[tuple[Step, ...]], build: str) -> tuple[Step, ...]:
    """A step that loads a model on first use then does so once a build, and not once a shard."""
    return steps.open()


def _write_shard(task: _Task) -> ShardInfo:
    with suppress(InputError), folders.on_disk(task.path) as path:
        existing = open_shard(path)
        existing.verify()
        if task.skip_errors or not existing.info.skipped:
            return existing.info
    # The name, less its number, holds the plan's digest.
    steps, source = _opened(task.steps, task.path.rpartition("-")[0]), task.source.open()
    chain = Chain(steps, skip_errors=task.skip_errors)
    with chain.as_guest(), atomic_file(task.path) as scratch, scratch.open("wb") as file:
        writer = ShardWriter(file, task.compression)
        for position in range(len(source)):
            for key, value in chain.run(chain.fetch(source, position)):
                try:
                    writer.add(key[0], record.encode(key, value))
                except record.UnstorableError as error:
                    cause = f"it {record.cannot_store(str(error))}"
                    raise StepError(steps[-1].name, key[0], cause) from None
        info = writer.finish(len(chain.skipped))
        os.fsync(file.fileno())
    return info
