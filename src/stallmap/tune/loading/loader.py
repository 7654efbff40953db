"""The loader that a training loop iterates over. docs/tune.md describes its public side."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from stallmap.model.errors import UsageError
from stallmap.model.units import counted
from stallmap.tune.arrays import Array
from stallmap.tune.errors import StepError, name_sample, naming_samples
from stallmap.tune.loading import batches, state
from stallmap.tune.loading.census import Census
from stallmap.tune.loading.collator import Collator
from stallmap.tune.loading.epoch import Cursor, Epoch, Tally
from stallmap.tune.loading.feed import Feed
from stallmap.tune.loading.order import Share, Shuffle, divide, epoch_order
from stallmap.tune.loading.pool import Pool
from stallmap.tune.loading.producer import Assignment
from stallmap.tune.shards.store import Shards, Store
from stallmap.tune.steps import Recipe


@dataclass(frozen=True, kw_only=True)
class Settings:
    batch_size: int
    shuffle: Shuffle
    drop_last: bool
    rank: int
    world_size: int
    workers: int
    assist: bool
    prefetch: int
    in_memory: bool
    output: batches.Output | None
    collate: Callable[[list[Any]], Any] | None
    timeout: float | None

    def __post_init__(self) -> None:
        for name, least in {"batch_size": 1, "world_size": 1, "workers": 0, "prefetch": 1}.items():
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}")
        if not 0 <= self.rank < self.world_size:
            raise UsageError(f"rank must be from 0 to {self.world_size - 1}, not {self.rank}")
        if self.shuffle not in (True, False, "samples"):
            raise UsageError(f'shuffle is True, False or "samples", not {self.shuffle!r}')
        if self.output not in (None, "numpy", "torch"):
            raise UsageError(f'output is "numpy" or "torch", not {self.output!r}')


class Loader:
    """Each `for` loop over it is the next epoch."""

    def __init__(self, recipe: Recipe, job: Assignment, settings: Settings) -> None:
        self._recipe, self._job, self._settings = recipe, job, settings
        stored = isinstance(job.origin, Shards)
        if settings.in_memory and not stored:
            raise UsageError("in_memory keeps shards in memory, and no step is stored")
        self._items = Store(job.origin).items() if isinstance(job.origin, Shards) else None
        self._collator = Collator(
            recipe.steps, job.seed, settings.rank, settings.output, settings.collate
        )
        self._census = Census(job)
        self._running: tuple[Pool, Feed, int] | None = None
        self._number = 0
        self._resume: state.State | None = None
        self._started = False
        """Whether a loop has taken epoch `_number`, so that the next one moves on."""
        self._current: Epoch | None = None
        self._turn = object()
        self._ordered: tuple[int, Array] | None = None
        self._planned: tuple[int, Array, Share] | None = None
        self._tally = Tally()

    @property
    def epoch(self) -> int:
        """The epoch that is under way or, between epochs, the next."""
        return self._number

    @property
    def skipped(self) -> int:
        """Samples that a step failed on in this rank's latest epoch."""
        return self._tally.skipped

    @property
    def errors(self) -> list[StepError]:
        """The first hundred of those failures."""
        return [name_sample(error, self._recipe.source) for error in self._tally.errors]

    def set_epoch(self, epoch: int) -> None:
        """The next loop is this epoch. A position that was loaded for the same epoch is kept."""
        if self._resume is not None and self._resume.epoch != epoch:
            self._resume = None
        self._number, self._started, self._current, self._turn = int(epoch), False, None, object()

    def state_dict(self) -> dict[str, Any]:
        """The place just after the last batch, as plain values."""
        if self._resume is not None:
            return state.dump(self._resume)
        cursor = self._current.cursor if self._current else Cursor(0, 0)
        return state.dump(self._state(cursor))

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        resume = state.load(saved, self._state(Cursor(0, 0)))
        self.set_epoch(resume.epoch)
        self._resume = resume if resume.given else None

    def __len__(self) -> int:
        """Batches in an epoch: exact, except that a lone rank cannot foresee online drops."""
        settings, samples = self._settings, self._job.units
        if settings.world_size > 1:
            with self._guarded():
                samples = self._plan()[1].quota or 0
        elif name := next((step.name for step in self._job.steps if step.is_generator), None):
            raise TypeError(f"the length is unknown while step {name!r} runs online")
        size = settings.batch_size
        return samples // size if settings.drop_last else -(-samples // size)

    def __iter__(self) -> Iterator[Any]:
        self.set_epoch(self._number + self._started)
        self._started = True
        return self._batches(self._turn)

    def close(self) -> None:
        """Stop the workers. Batches stay valid, and another loop starts new workers."""
        if self._running is not None and self._running[2] == os.getpid():
            self._running[0].close()
        self._running, self._turn = None, object()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _batches(self, turn: object) -> Iterator[Any]:
        self._check_turn(turn)
        settings = self._settings
        with self._guarded():
            order, share = self._plan()
            cursor = state.cursor(self._resume, settings.rank, share)
            rank = None if settings.collate else settings.rank
            # A rank's share of the next epoch may need counting, which would keep this one waiting.
            ahead = partial(self._order, self._number + 1) if share.quota is None else None
            size = settings.batch_size
            epoch = Epoch(self._feed(), self._number, order, share, cursor, size, rank, ahead)
        self._current, self._tally, self._resume = epoch, epoch.tally, None
        for batch in self._collated(epoch):
            yield batch
            self._check_turn(turn)
        self.set_epoch(self._number + 1)
        self._tell(epoch)

    def _collated(self, epoch: Epoch) -> Iterator[Any]:
        settings = self._settings
        with self._guarded():
            for pieces in epoch.batches(settings.drop_last):
                number = (epoch.cursor.given - 1) // settings.batch_size
                batch = self._collator.batch(pieces, self._number, number)
                try:
                    yield batch
                except GeneratorExit:  # a loop that is left early keeps the workers
                    return

    def _check_turn(self, turn: object) -> None:
        if turn is not self._turn:
            raise UsageError("this loop is over: the loader was closed, or began another epoch")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """After any error, even Ctrl-C, the workers' replies can no longer be matched up."""
        try:
            with naming_samples(self._recipe.source):
                yield
        except BaseException:
            self.close()
            raise

    def _feed(self) -> Feed:
        if self._running is None or self._running[2] != os.getpid():
            settings = self._settings
            pool = Pool(settings.prefetch, settings.timeout)
            try:
                feed = Feed.of(
                    self._job,
                    self._recipe.steps,
                    pool,
                    settings.workers,
                    in_memory=settings.in_memory,
                    assist=settings.assist,
                )
            except BaseException:
                pool.close()
                raise
            self._running = pool, feed, os.getpid()
        return self._running[1]

    def _order(self, epoch: int) -> Array:
        if self._ordered is None or self._ordered[0] != epoch:
            items, shuffle = len(self._recipe.source), self._settings.shuffle
            self._ordered = epoch, epoch_order(items, self._items, shuffle, self._job.seed, epoch)
        return self._ordered[1]

    def _plan(self) -> tuple[Array, Share]:
        if self._planned is None or self._planned[0] != self._number:
            settings, order = self._settings, self._order(self._number)
            share = Share(0, len(order))
            if settings.world_size > 1:
                counts = self._census.counts(self._feed(), self._number)
                multiple = settings.batch_size if settings.drop_last else None
                share = divide(order, counts, settings.rank, settings.world_size, multiple)
            self._planned = self._number, order, share
        return self._planned[1:]

    def _state(self, cursor: Cursor) -> state.State:
        settings = self._settings
        return state.State(
            seed=self._job.seed,
            shuffle=settings.shuffle,
            units=self._job.units,
            batch_size=settings.batch_size,
            drop_last=settings.drop_last,
            world_size=settings.world_size,
            rank=settings.rank,
            epoch=self._number,
            **cursor._asdict(),
        )

    def _tell(self, epoch: Epoch) -> None:
        tally, notes = epoch.tally, []
        if tally.skipped:
            notes.append(f"skipped {counted(tally.skipped, 'sample')}; the first: {self.errors[0]}")
        if tally.repeated:
            notes.append(f"repeated {counted(tally.repeated, 'sample')} to keep the ranks level")
        if tally.left_out:
            notes.append(f"left out {counted(tally.left_out, 'sample')} to keep the ranks level")
        for note in notes:
            warnings.warn(f"the loader {note}", stacklevel=3)
