"""Print Grain's best rate on the tuned split. It runs in Grain's own environment."""

import itertools
import json
import sys
from typing import Any

import grain
import numpy as np
from absl import flags

from benchmarks.tune.data import BY_SAMPLE, EXAMPLES
from benchmarks.tune.timing import count, rate
from benchmarks.tune.work import BATCH, works
from stallmap.tune.search.peer import Work
from stallmap.tune.shipping import Parcel

SETTINGS = [(0, 0), (0, 2), (2, 0)]
"""Worker processes, and reading threads in each."""


class Shipped(Work):
    def __reduce__(self) -> tuple[Any, ...]:
        # Grain's own pickling cannot carry a script's cached functions to its workers.
        return _opened, (Parcel.of((self.items, self.steps)),)


def _opened(parcel: Parcel[Any]) -> Work:
    return Shipped(*parcel.open())


def collate(samples: list[Any]) -> Any:
    if isinstance(samples[0], tuple):
        return tuple(map(np.stack, zip(*samples, strict=True)))
    return np.stack(samples) if len({sample.shape for sample in samples}) == 1 else list(samples)


def measure(work: Work, processes: int, threads: int) -> float:
    """On an endless stream, so that Grain never pays for starting an epoch."""
    batches = grain.MapDataset.source(work).shuffle(0).repeat().batch(BATCH, batch_fn=collate)
    stream = batches.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
    if processes:
        options = grain.MultiprocessingOptions(processes, per_worker_buffer_size=2)
        stream = stream.mp_prefetch(options)
    iterator = iter(stream)

    def some() -> int:
        return count(itertools.islice(iterator, 8))

    some()
    try:
        return rate(some, seconds=1)
    finally:
        iterator.close()


def main(name: str) -> None:
    flags.FLAGS.mark_as_parsed()
    example = EXAMPLES[name]
    listed = works(example.pipeline(), example.shards(BY_SAMPLE))["a list"]
    work = Shipped(listed.items, listed.steps)
    best, (processes, threads) = max((measure(work, *each), each) for each in SETTINGS)
    print(json.dumps((best, f"{processes} processes, {threads} threads")))


if __name__ == "__main__":
    main(sys.argv[1])
