"""Real runs of strategies over the measured items, with the loader's own machinery."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stallmap.io.scratch import temporary_folder
from stallmap.model.errors import OutputError
from stallmap.tune.arrays import Array
from stallmap.tune.loading import batches
from stallmap.tune.loading.epoch import Cursor, Epoch
from stallmap.tune.loading.feed import Feed
from stallmap.tune.loading.order import Share, epoch_order
from stallmap.tune.loading.pool import Pool, PoolExecutor
from stallmap.tune.loading.producer import Assignment
from stallmap.tune.search import page_cache
from stallmap.tune.search.grid import Storage, Strategy
from stallmap.tune.search.prediction import Pass
from stallmap.tune.shards.store import Shards, Store
from stallmap.tune.shards.writing import write_shards
from stallmap.tune.steps import Recipe

SHORTEST_TRIAL_NS = 120e6
"""A quicker pass is repeated for this long, and the trial is the mean of its passes."""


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
class _Built:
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
    cores: int
    batch_size: int
    skip_errors: bool

    def run(
        self, strategies: Sequence[Strategy], repeats: int, done: Callable[[], None]
    ) -> list[Pass]:
        """The repeats take turns, so that a drift in the machine's speed favours no strategy."""
        built = {
            storage: self._build(storage)
            for storage in dict.fromkeys(s.storage for s in strategies)
        }
        outcomes = []
        for repeat in range(repeats):
            for strategy in strategies:
                outcomes.append(self._trial(strategy, built[strategy.storage], repeat))
                done()
        for each in built.values():
            for path in each.shards.paths if each.shards else ():
                os.unlink(path)
        return outcomes

    def _build(self, storage: Storage) -> _Built:
        source = self.recipe.source
        if not storage.split:
            return _Built(None, 0, epoch_order(len(source), None, True, 0, 0))
        stem = "-".join(map(str, storage))
        names = tuple(f"{stem}-{number}" for number in range(storage.shards))
        paths = [str(self.scratch / name) for name in names]
        stored = Recipe(source, self.recipe.steps[: storage.split])
        executor = PoolExecutor(self.pool, self.cores, self.recipe.steps)
        start = time.perf_counter_ns()
        infos = tuple(write_shards(stored, paths, storage.compression, executor, self.skip_errors))
        offline_ns = time.perf_counter_ns() - start
        shards = Shards(str(self.scratch), storage.split, storage.compression, names, infos)
        return _Built(
            shards, offline_ns, epoch_order(self.items, Store(shards).items(), True, 0, 0)
        )

    def _trial(self, strategy: Strategy, built: _Built, repeat: int) -> Pass:
        job = Assignment.of(self.recipe, built.shards, 0, self.skip_errors)
        files = built.shards.paths if built.shards else self.source_files
        feed = Feed(job, self.recipe.steps, self.pool, strategy.workers, strategy.cache == "memory")
        # Steps arrive afresh with each job, and may load a model on their first call.
        _one_pass(feed, built.order[: max(1, strategy.workers)], 1)
        if strategy.cache == "warm":
            page_cache.preload(files)
        times: list[int] = []
        cold, began = strategy.cache == "cold", time.time_ns()
        while not times or time.time_ns() - began < SHORTEST_TRIAL_NS:
            cold = cold and page_cache.evict(files)
            times.append(_one_pass(feed, built.order, self.batch_size))
        if strategy.cache == "cold" and not cold:
            strategy = strategy._replace(cache="warm")
        steady = times[1:] or times  # the first pass also pays for its buffers' pages
        return Pass(
            strategy,
            sum(steady) / len(steady),
            built.offline_ns if not repeat or not built.shards else None,
            built.shards.stored_bytes if built.shards else 0,
            repeat,
            (began, time.time_ns()),
        )


def _one_pass(feed: Feed, order: Array, batch_size: int) -> int:
    start = time.perf_counter_ns()
    epoch = Epoch(feed, 0, order, Share(0, len(order)), Cursor(0, 0), batch_size)
    for pieces in epoch.batches(drop_last=False):
        with suppress(batches.MismatchError):  # such samples get the user's own `collate`
            batches.collate(pieces, None)
    return time.perf_counter_ns() - start
