"""Samples a second, over whole epochs."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

Epoch = Callable[[], int]
"""Runs one epoch, and says how many samples it gave."""
Name = TypeVar("Name")


def count(loader: Iterable[Any]) -> int:
    return sum(len(batch[0] if type(batch) is tuple else batch) for batch in loader)


def rate(epoch: Epoch, seconds: float = 0.2) -> float:
    """After one epoch, so that no loader gains by what it fetched while it was not timed."""
    epoch()
    start, samples = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds or not samples:
        samples += epoch()
    return samples / elapsed


def race(contenders: Mapping[Name, Epoch], rounds: int = 21) -> dict[Name, float]:
    """Medians over short rounds, each scaled to the machine's usual speed by its geometric mean."""
    for epoch in contenders.values():
        rate(epoch)
    rates = np.array([[rate(epoch, 0.05) for epoch in contenders.values()] for _ in range(rounds)])
    speeds = np.exp(np.log(rates).mean(axis=1, keepdims=True))
    usual = np.median(rates / speeds, axis=0) * np.median(speeds)
    return dict(zip(contenders, usual.tolist(), strict=True))
