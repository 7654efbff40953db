"""The order of an epoch, and each rank's stretch of it."""

import threading
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stallmap.tune import seeding
from stallmap.tune.arrays import Array

Shuffle = bool | Literal["samples"]
_SHUFFLER, _SHUFFLING = np.random.RandomState(), threading.Lock()
"""NumPy promises that RandomState, unlike Generator, gives the same numbers in every release. To
make one takes as long as a cheap batch does."""


def epoch_order(
    items: int, item_of_unit: Array | None, shuffle: Shuffle, seed: int, epoch: int
) -> Array:
    """Units in the order of their shuffled source items, so that a split changes nothing.

    `item_of_unit` is None where unit and item are the same.
    """
    units = items if item_of_unit is None else len(item_of_unit)
    if not shuffle:
        return np.arange(units)
    bits = seeding.derive(seed, epoch)
    flat = item_of_unit is None or shuffle == "samples"
    with _SHUFFLING:
        _SHUFFLER.seed([bits >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)])
        shuffled = _SHUFFLER.permutation(units if flat else items)
    if flat:
        return shuffled
    turn = np.empty(items, np.int64)
    turn[shuffled] = np.arange(items)
    return np.argsort(turn[item_of_unit], kind="stable")


@dataclass(frozen=True)
class Share:
    """A rank's part of an epoch. Positions are in the epoch's order, and wrap around."""

    start: int
    stop: int
    skip: int = 0
    """Samples of the first unit that belong to the rank before."""
    spare: int = 0
    """Samples of the last unit that belong to the rank after."""
    quota: int | None = None
    """How many samples the rank must give. A lone rank gives whatever comes."""


def divide(
    order: Array, counts: Array | int, rank: int, world_size: int, multiple: int | None
) -> Share:
    """Equal stretches of samples, where each unit gives `counts` of them.

    The last rank wraps around to fill up. With `multiple`, the stretches are cut down to one.
    """
    ends = None if isinstance(counts, int) else np.cumsum(counts[order])
    total = int(counts) * len(order) if ends is None else int(ends[-1])
    quota = total // world_size // multiple * multiple if multiple else -(-total // world_size)
    if not quota:
        return Share(0, 0, quota=0)

    def locate(sample: int) -> tuple[int, int, int]:
        """Its unit's position, and how many of that unit's samples lie before and after it."""
        lap, sample = divmod(sample, total)
        if ends is None:
            position, before = divmod(sample, int(counts))
            return lap * len(order) + position, before, int(counts) - before - 1
        position = int(np.searchsorted(ends, sample, side="right"))
        before = sample - int(ends[position - 1] if position else 0)
        return lap * len(order) + position, before, int(ends[position]) - sample - 1

    start, skip, _ = locate(rank * quota)
    last, _, spare = locate((rank + 1) * quota - 1)
    return Share(start, last + 1, skip, spare, quota)
