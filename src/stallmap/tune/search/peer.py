"""A pipeline's own functions under torch's DataLoader, as a skilled user would write it.

Nothing is seeded by sample, and nothing is checked. Only the race's own process imports this.
"""

import copy
import os
import pickle
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data

from stallmap.tune.chain import yields
from stallmap.tune.source import Indexed
from stallmap.tune.steps import Step


@cache
def _generator(process: int) -> np.random.Generator:
    return np.random.default_rng(process)


def _functions(steps: Iterable[Step]) -> list[Any]:
    rng = _generator(os.getpid())
    return [partial(s.function, rng=rng) if s.takes_rng else s.function for s in steps]


@dataclass(frozen=True)
class Work:
    """A map-style data set of `laps` times the items."""

    items: Indexed
    steps: Sequence[Step]
    one_to_one: bool = True
    laps: int = 1

    def __len__(self) -> int:
        return len(self.items) * self.laps

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        items, count, samples = self.items, len(self.items), []
        functions = _functions(step for step in self.steps if not step.batched)
        if not functions and isinstance(items, np.ndarray):
            return items.take(indices, axis=0, mode="wrap")
        if not functions:
            return [items[index % count] for index in indices]
        for index in indices:
            value = items[index % count]
            for function in functions:
                value = function(value)
            samples.append(value)
        return samples


class _Stream(data.IterableDataset):  # type: ignore[misc]
    """A map-style data set cannot give no sample, or several, for an index."""

    def __init__(self, work: Work) -> None:
        self.work = work

    def __iter__(self) -> Iterator[Any]:
        work, worker = self.work, data.get_worker_info()
        start, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        order = np.random.permutation(np.arange(start, len(work), stride)) % len(work.items)
        samples: Iterator[Any] = map(work.items.__getitem__, order.tolist())
        for function in _functions(step for step in work.steps if not step.batched):
            results = map(function, samples)
            parts = (part for each in results for part in (each if yields(each) else (each,)))
            samples = (part for part in parts if part is not None)
        return samples


class _Joined(NamedTuple):
    """Arrays of different lengths travel quickest as one tensor, which is then split."""

    values: Any
    lengths: list[int]


def _stacked(samples: Sequence[Any], by_torch: bool) -> Any:
    if isinstance(samples, np.ndarray):
        return samples
    first = samples[0]
    if isinstance(first, tuple):
        return tuple([_stacked(same, by_torch) for same in zip(*samples, strict=True)])
    if isinstance(first, dict):
        return {key: _stacked([each[key] for each in samples], by_torch) for key in first}
    dense = isinstance(first, np.ndarray | np.number | torch.Tensor)
    if isinstance(first, int | float) or (dense and first.shape == samples[-1].shape):
        with suppress(ValueError, RuntimeError):  # shapes differ
            if by_torch or isinstance(first, torch.Tensor):
                return data.default_collate(samples)
            return np.array(samples)
    return list(samples)


def _as_tensors(batch: Any, travels: bool) -> Any:
    if isinstance(batch, tuple):
        return tuple([_as_tensors(member, travels) for member in batch])
    if isinstance(batch, dict):
        return {key: _as_tensors(member, travels) for key, member in batch.items()}
    first = batch[0] if type(batch) is list and batch else batch
    if not isinstance(first, np.ndarray) or first.dtype.kind not in "biufc":
        return batch
    if first is batch:
        return torch.from_numpy(batch)
    with suppress(ValueError):  # they differ in more than length
        if travels:
            return _Joined(torch.from_numpy(np.concatenate(batch)), [*map(len, batch)])
    return [*map(torch.from_numpy, batch)]


def _arrive(batch: Any) -> None:
    if isinstance(batch, _Joined):
        batch.values.split(batch.lengths)
    elif isinstance(batch, tuple | dict):
        for member in batch.values() if isinstance(batch, dict) else batch:
            _arrive(member)


class _Collate:
    def __init__(self, steps: Sequence[Step], setting: "Setting") -> None:
        self._steps, self._setting = [step for step in steps if step.batched], setting
        self._copies: bool | None = None
        """Whether batched steps change the samples that they get, which the first batch shows."""

    def __call__(self, samples: Sequence[Any]) -> tuple[int, Any]:
        setting = self._setting
        if self._steps and self._copies is None:
            self._finished(spare := copy.deepcopy(samples))
            self._copies = type(samples) is list and pickle.dumps(spare) != pickle.dumps(
                copy.deepcopy(samples)
            )
        if self._copies:
            samples = [s.copy() if type(s) is np.ndarray else copy.deepcopy(s) for s in samples]
        batch, travels = self._finished(samples), setting.workers > 0
        return len(samples), _as_tensors(batch, travels) if travels or setting.tensors else batch

    def _finished(self, samples: Sequence[Any]) -> Any:
        batch = _stacked(samples, self._setting.by_torch and not self._steps)
        for function in _functions(self._steps) if self._steps else ():
            batch = function(batch)
        return batch


class Setting(NamedTuple):
    workers: int
    by_torch: bool
    """Stack with `default_collate`, which in a worker goes straight into shared memory."""
    prefetch: int = 2
    tensors: bool = True


class Peer:
    """Its workers persist."""

    def __init__(self, work: Work, batch_size: int, setting: Setting) -> None:
        warnings.filterwarnings("ignore", message=".*(worker processes|not writable|fork)")
        parallel = {
            "prefetch_factor": setting.prefetch,
            "persistent_workers": True,
            "multiprocessing_context": "fork",
        }
        self._loader = data.DataLoader(
            work if work.one_to_one else _Stream(work),
            batch_size,
            shuffle=work.one_to_one,
            num_workers=setting.workers,
            collate_fn=_Collate(work.steps, setting),
            **parallel if setting.workers else {},
        )
        next(iter(self._loader))

    def epoch(self) -> int:
        """How many samples it gave."""
        total = 0
        for count, batch in self._loader:
            total += count
            if self._loader.num_workers:
                _arrive(batch)
        return total
