"""Real runs of strategies over the measured items, with the loader's own machinery."""

import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from stallmap.io.scratch import temporary_folder
from stallmap.model.errors import OutputError
from stallmap.tune.arrays import Array
from stallmap.tune.loading.collator import Collator, MixedSamples
from stallmap.tune.loading.epoch import Cursor, Epoch
from stallmap.tune.loading.feed import Feed
from stallmap.tune.loading.order import Share, epoch_order
from stallmap.tune.loading.pool import Pool, PoolExecutor
from stallmap.tune.loading.producer import Assignment
from stallmap.tune.search import page_cache
from stallmap.tune.search.grid import Storage, Strategy
from stallmap.tune.search.prediction import Model, Pass
from stallmap.tune.shards.store import Shards, Store
from stallmap.tune.shards.writing import write_shards
from stallmap.tune.steps import Recipe

SHORTEST_TRIAL_NS = 120e6
"""A quicker pass is repeated for this long, and the trial is the median of its passes."""
_LONGEST_WARM_UP_NS = 500e6
_STILL_FALLING = 0.8


def _warm_up(times: Sequence[int]) -> int:
    """How many of the first passes paid for buffers, and for each worker to check each record."""
    falling = (later < _STILL_FALLING * earlier for earlier, later in itertools.pairwise(times))
    return len(list(itertools.takewhile(bool, falling)))


def _lasting_ns(times: Sequence[int]) -> float:
    return _LONGEST_WARM_UP_NS if _warm_up(times) == len(times) - 1 else SHORTEST_TRIAL_NS


@contextmanager
def scratch_folder(parent: str | None) -> Iterator[Path]:
    parent = parent or tempfile.gettempdir()
    with ExitStack() as stack:
        try:
            os.makedirs(parent, exist_ok=True)
            folder = stack.enter_context(temporary_folder(parent))
        except OSError as error:
            raise OutputError(f"cannot write into {parent}: {error.strerror}") from error
        yield folder


@dataclass(frozen=True)
class Built:
    shards: Shards | None
    offline_ns: int
    order: Array


@dataclass(frozen=True, kw_only=True)
class Lab:
    recipe: Recipe
    """With only the measured items as its source."""
    items: int
    """In the whole source."""
    source_files: Sequence[str]
    pool: Pool
    scratch: Path
    model: Model
    skip_errors: bool
    _built: dict[Storage, Built] = field(default_factory=dict)

    def built(self, storage: Storage) -> Built:
        if storage not in self._built:
            self._built[storage] = self._build(storage)
        return self._built[storage]

    def clear(self) -> None:
        while self._built:
            shards = self._built.popitem()[1].shards
            for path in shards.paths if shards else ():
                os.unlink(path)

    def laps(self, storage: Storage) -> int:
        """An epoch starts and ends with idle workers. So that this weighs no more than it will in
        training, a quick pass goes round the measured items until it is as long as a real one."""
        quickest = self.model.predict(Strategy(storage, self.model.cores, "warm")).online_ns
        return max(
            1, int(min(self.items / len(self.recipe.source), SHORTEST_TRIAL_NS / 4 / quickest))
        )

    def trial(self, strategy: Strategy, repeat: int) -> Pass:
        built, steps, cold = (
            self.built(strategy.storage),
            self.recipe.steps,
            strategy.cache == "cold",
        )
        job = Assignment.of(self.recipe, built.shards, 0, self.skip_errors)
        files = built.shards.paths if built.shards else self.source_files
        in_memory, laps = strategy.cache == "memory", 1 if cold else self.laps(strategy.storage)
        feed = Feed.of(
            job,
            steps,
            self.pool,
            strategy.workers,
            in_memory=in_memory,
            cached=not cold,
            assist=self.model.assist,
        )
        collator, size = Collator(steps), self.model.batch_size
        # Steps arrive afresh with each job, and may load a model on their first call.
        first = size if steps and steps[-1].batched else 1
        _one_pass(feed, collator, built.order, first * max(1, strategy.workers), first)
        if strategy.cache == "warm":
            page_cache.preload(files)
        began, units = time.time_ns(), laps * len(built.order)
        one_pass = partial(
            _one_pass, feed, collator, built.order, units, size, None if cold else itertools.count()
        )
        times, was_cold = self.passes(one_pass, files if cold else None)
        window = began, time.time_ns()
        feed.leave()
        return Pass(
            strategy._replace(cache="warm") if cold and not was_cold else strategy,
            statistics.median(times) / laps,
            built.offline_ns if not repeat or not built.shards else None,
            built.shards.stored_bytes if built.shards else 0,
            repeat,
            window,
        )

    @staticmethod
    def passes(
        one_pass: Callable[[], int], evicted: Sequence[str] | None
    ) -> tuple[list[int], bool]:
        """The time of each steady pass, and whether the files could be made cold before each."""
        times: list[int] = []
        cold, began = evicted is not None, time.time_ns()
        while not times or time.time_ns() - began < _lasting_ns(times):
            cold = cold and page_cache.evict(evicted or ())
            times.append(one_pass())
        return times[max(_warm_up(times), (len(times) + 1) // 3) :], cold

    def _build(self, storage: Storage) -> Built:
        source = self.recipe.source
        if not storage.split:
            return Built(None, 0, epoch_order(len(source), None, True, 0, 0))
        stem = "-".join(map(str, storage))
        names = tuple(f"{stem}-{number}" for number in range(storage.shards))
        paths = [str(self.scratch / name) for name in names]
        stored = Recipe(source, self.recipe.steps[: storage.split])
        executor = PoolExecutor(self.pool, self.model.cores, self.recipe.steps)
        start = time.perf_counter_ns()
        infos = tuple(write_shards(stored, paths, storage.compression, executor, self.skip_errors))
        offline_ns = time.perf_counter_ns() - start
        shards = Shards(str(self.scratch), storage.split, storage.compression, names, infos)
        return Built(shards, offline_ns, epoch_order(self.items, Store(shards).items(), True, 0, 0))


def _one_pass(
    feed: Feed,
    collator: Collator,
    order: Array,
    units: int,
    batch_size: int,
    epochs: Iterator[int] | None = None,
) -> int:
    """With `epochs`, each pass is the next, and the feed may run ahead as it would in training."""
    start = time.perf_counter_ns()
    number, ahead = (next(epochs), lambda: order) if epochs else (0, None)
    epoch = Epoch(feed, number, order, Share(0, units), Cursor(0, 0), batch_size, 0, ahead)
    for pieces in epoch.batches(drop_last=False):
        # Samples that differ in their keys get the user's own `collate`.
        with suppress(MixedSamples):
            collator.batch(pieces, 0, 0)
    return time.perf_counter_ns() - start
