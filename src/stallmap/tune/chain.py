"""Running a stretch of steps over one sample."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from stallmap.tune import fingerprint, seeding
from stallmap.tune.arrays import Array
from stallmap.tune.errors import StepError
from stallmap.tune.seeding import Key
from stallmap.tune.source import Source
from stallmap.tune.steps import SOURCE, Keyed, Step

FETCHING, IDLE = -1, -2
"""The places in `whereabouts` that are no step."""

whereabouts: MutableSequence[int] = [IDLE, 0]
"""The step and the item at work. A worker moves these to where its parent can read them."""
_VALUES = (np.ndarray, tuple, dict)
"""The commonest results, which are known to be no iterators."""


class Chain:
    """Steps that start at place `first`. A sample comes out the same wherever the chain is cut."""

    def __init__(
        self, steps: Sequence[Step], first: int = 0, *, seed: int = 0, skip_errors: bool = False
    ) -> None:
        self._all = dict(enumerate(steps, first))
        self.steps = {place: step for place, step in self._all.items() if not step.batched}
        self.batch_steps = {place: step for place, step in self._all.items() if step.batched}
        self.seed = seed
        self.epoch = 0
        self.skipped: list[StepError] = []
        self._skip_errors = skip_errors
        self._rng = seeding.Rng()
        self._expected: dict[tuple[int, int], dict[Key, bytes]] = {}
        self._own_generators: dict[int, list[Any]] = {}
        names: set[str] = set()
        for place, step in self._all.items():
            if not (step.deterministic or step.takes_rng):
                self._own_generators[place], imports, own_names = fingerprint.reach(step.function)
                names |= own_names
                if "torch" in imports:  # it can be seeded only once it is loaded
                    with suppress(ImportError):
                        importlib.import_module("torch")
        self.globals = seeding.Globals(all_used=bool(names & seeding.STATE_READERS))

    @contextmanager
    def as_guest(self) -> Iterator[None]:
        """For a process with other work to do: act as a worker would, and leave no trace.

        A sum that is spread over threads can differ in its last bits from a worker's.
        """
        pools = [(own.get_num_threads(), own.set_num_threads) for own in _thread_pools()]
        if torch := sys.modules.get("torch"):
            pools.append((torch.get_num_threads(), torch.set_num_threads))
        pools = [(threads, limit) for threads, limit in pools if threads and threads > 1]
        for _, limit in pools:
            limit(1)
        try:
            with seeding.globals_kept() if self._own_generators else nullcontext():
                yield
        finally:
            for threads, limit in reversed(pools):
                limit(threads)

    def fetch(self, source: Source, position: int) -> list[Keyed]:
        number = source.numbers[position]
        whereabouts[0], whereabouts[1] = FETCHING, number
        try:
            return [((number,), source.fetch(position))]
        except Exception as error:
            return self._failed(SOURCE, number, error)

    def expect(self, keys: list[Key], table: Array) -> None:
        """Work out the seeds of these keys together. The `table` has one of them in each row."""
        self._expected = {}
        for place, step in self.steps.items():
            if step.takes_rng:
                states = self._rng.states(self.seed, self.epoch, place, table)
                self._expected[self.epoch, place] = dict(zip(keys, states, strict=True))

    def run(self, samples: Iterable[Keyed]) -> list[Keyed]:
        return list(self.stream(samples))

    def stream(self, samples: Iterable[Keyed]) -> Iterable[Keyed]:
        """Each sample goes through every step before the next starts, and so stays in the cache."""
        for place in self.steps:
            samples = self._through(place, samples)
        return samples

    def apply(self, place: int, samples: list[Keyed]) -> list[Keyed]:
        return list(self._through(place, samples))

    def finish(self, key: Key, batch: Any) -> Any:
        """The batched steps. A batch's key is its first item, its rank and its number."""
        for place in self.batch_steps:
            batch = self.apply_to_batch(place, key, batch)
        return batch

    def apply_to_batch(self, place: int, key: Key, batch: Any) -> Any:
        step = self._all[place]
        whereabouts[0], whereabouts[1] = place, key[0]
        try:
            if step.takes_rng:
                self._rng.take(self._rng.state(self.seed, self.epoch, place, key))
                result = step.function(batch, rng=self._rng.generator)
            else:
                result = (
                    step.function(batch) if step.deterministic else self._seeded(place, key, batch)
                )
        except Exception as error:
            cause = f"in the batch that it begins, {_cause(error)}"
            raise StepError(step.name, key[0], cause) from error
        if result is None or yields(result):
            raise StepError(step.name, key[0], "a batched step must return its batch")
        return result

    def _through(self, place: int, samples: Iterable[Keyed]) -> Iterator[Keyed]:
        step, where, rng = self._all[place], whereabouts, self._rng.generator
        function, plain = step.function, step.deterministic
        take, epoch = step.takes_rng and self._rng.take, self.epoch
        expected = self._expected.get((epoch, place), {}).get
        for key, value in samples:
            where[0] = place
            where[1] = key[0]
            try:
                if take:
                    take(expected(key) or self._rng.state(self.seed, epoch, place, key))
                    result = function(value, rng=rng)
                else:
                    result = function(value) if plain else self._seeded(place, key, value)
                if type(result) in _VALUES:
                    yield key, result
                elif yields(result):
                    parts = enumerate(result)
                    yield from [((*key, at), part) for at, part in parts if part is not None]
                elif result is not None:
                    yield key, result
            except Exception as error:
                self._failed(step.name, key[0], error)

    def _seeded(self, place: int, key: Key, value: Any) -> Any:
        bits = seeding.derive(self.seed, self.epoch, place, *key)
        for number, generator in enumerate(self._own_generators[place]):
            seeding.seed_own(generator, seeding.derive(bits, number))
        self.globals.seed(bits)
        result = self._all[place].function(value)
        if yields(result):
            result = iter(list(result))
        self.globals.note_use(bits)
        return result

    def _failed(self, step: str, number: int, error: Exception) -> list[Keyed]:
        failure = StepError(step, number, _cause(error))
        # Lack of memory says nothing about the sample, and would make skipping unrepeatable.
        if not self._skip_errors or isinstance(error, MemoryError):
            raise failure from error
        self.skipped.append(failure)
        return []


def _cause(error: Exception) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
    where = [f" ({os.path.basename(f.filename)}, line {f.lineno})" for f in frames[:1]]
    return f"{type(error).__name__}: {error}{''.join(where)}"


def yields(result: object) -> bool:
    # An open file is an iterator too, but a step that returns one means it as a value.
    return hasattr(result, "__next__") and not hasattr(result, "read")


@cache
def _thread_pools() -> Any:
    """Finding the loaded libraries takes milliseconds, too long to do for each batch."""
    return ThreadpoolController().lib_controllers
