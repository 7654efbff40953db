"""Totals and percentiles of integers by group. One sort serves them all, in little memory."""

import numpy as np
from numpy.typing import NDArray

from stallmap.timeline.intervals import Times

Labels = NDArray[np.int32]


def dense(codes: NDArray[np.integer]) -> tuple[Labels, NDArray[np.intp]]:
    """Small codes renumbered from 0 without gaps, and one position for each new number."""
    example = np.full(int(codes.max(initial=0)) + 1, -1, np.int32)
    example[codes] = np.arange(len(codes), dtype=np.int32)
    used = example >= 0
    return (np.cumsum(used, dtype=np.int32) - 1)[codes], example[used].astype(np.intp)


def grouped(*keys: NDArray[np.integer]) -> tuple[Labels, NDArray[np.intp]]:
    """Like `dense`, for the combinations of any integers, in their order."""
    order = np.lexsort(keys[::-1])
    begins = np.arange(len(order)) == 0
    for key in keys:
        ordered = key[order]
        begins[1:] |= ordered[1:] != ordered[:-1]
    labels = np.empty(len(order), np.int32)
    labels[order] = np.cumsum(begins) - 1
    return labels, order[begins]


def sums(labels: NDArray[np.integer], values: Times, groups: int) -> Times:
    """Exact, where `bincount` would go through doubles."""
    totals = np.zeros(groups, np.int64)
    np.add.at(totals, labels, values)
    return totals


class Distributions:
    """The values of each group, in order. Labels come from `dense`, and no value is negative."""

    def __init__(self, labels: Labels, values: Times) -> None:
        self.count = np.bincount(labels)
        self._first = np.cumsum(self.count) - self.count
        bits = int(values.max(initial=0)).bit_length()
        if bits + len(self.count).bit_length() > 63:
            self._values = values[np.lexsort((values, labels))]
            return
        # Sorting one packed key is ten times faster than sorting by two.
        self._values = np.left_shift(labels, bits, dtype=np.int64)
        self._values |= values
        self._values.sort()
        self._values &= (1 << bits) - 1

    @property
    def least(self) -> Times:
        return np.asarray(self._values[self._first])

    @property
    def most(self) -> Times:
        return np.asarray(self._values[self._first + self.count - 1])

    @property
    def total(self) -> Times:
        return np.add.reduceat(self._values, self._first)

    def quantile(self, level: float) -> NDArray[np.float64]:
        """With linear interpolation."""
        place = (self.count - 1) * level
        low, high = (
            self._values[self._first + whole(place).astype(np.intp)]
            for whole in (np.floor, np.ceil)
        )
        return np.asarray(low + (high - low) * (place % 1))

    def deviation(self) -> NDArray[np.float64]:
        """The sample standard deviation, and NaN for a single value."""
        offsets = np.repeat(self.total / self.count, self.count)
        offsets -= self._values
        squares = np.add.reduceat(np.square(offsets, out=offsets), self._first)
        return np.sqrt(squares / np.where(self.count > 1, self.count - 1, np.nan))
