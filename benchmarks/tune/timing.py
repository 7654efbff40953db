"""Samples a second, over whole epochs."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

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


def race(contenders: Mapping[Name, Epoch], rounds: int) -> dict[Name, float]:
    """The median of rounds in which they take turns, after one that warms them up."""
    rates = [{name: rate(epoch) for name, epoch in contenders.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in rates[1:]) for name in contenders}
