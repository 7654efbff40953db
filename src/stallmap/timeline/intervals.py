"""Sets of time, as sorted half-open intervals of integer nanoseconds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

Times = NDArray[np.int64]
_AT_ONCE = 1 << 15
"""So many windows stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Intervals:
    """A set of time. Its intervals are sorted, not empty, and neither overlap nor touch.

    Make one with `of`, and combine them with `|`, `&` and `-`.
    """

    starts: Times
    ends: Times

    @classmethod
    def of(cls, starts: ArrayLike = (), ends: ArrayLike = ()) -> "Intervals":
        """The union of intervals in any order. One that ends before it starts is empty."""
        starts, ends = np.asarray(starts, np.int64), np.asarray(ends, np.int64)
        if not len(starts):
            return cls(starts, ends)
        real = ends > starts
        if not real.all():
            starts, ends = starts.compress(real), ends.compress(real)
        if len(starts) < 2:
            return cls(starts, ends)
        if (starts[1:] < starts[:-1]).any():
            # The stable sort is nearly free on spans that are in order on each of a few lanes.
            order = np.argsort(starts, kind="stable")
            starts, ends = starts.take(order), ends.take(order)
        ends = np.maximum.accumulate(ends)
        breaks = np.ones(len(starts) + 1, bool)
        np.greater(starts[1:], ends[:-1], out=breaks[1:-1])
        edges = np.flatnonzero(breaks)
        return cls(starts.take(edges[:-1]), ends.take(edges[1:] - 1))

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Times:
        return self.ends - self.starts

    @property
    def total(self) -> int:
        return int(self.lengths.sum())

    def __or__(self, other: "Intervals") -> "Intervals":
        if not (self and other):
            return self or other
        return Intervals.of(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def __and__(self, other: "Intervals") -> "Intervals":
        if not (self and other):
            return other if self else self
        few, many = sorted((self, other), key=len)
        _, starts, ends = many.pieces(few.starts, few.ends)
        return Intervals(starts, ends)

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not (self and other):
            return self
        return self & other.gaps(self.starts[0], self.ends[-1])

    def gaps(self, start: int, end: int) -> "Intervals":
        """The time from `start` to `end` that is not in the set."""
        starts = np.maximum(np.append(start, self.ends), start)
        ends = np.minimum(np.append(self.starts, end), end)
        real = ends > starts
        return Intervals(starts[real], ends[real])

    def before(self, times: ArrayLike) -> Times:
        """For each time, how much of the set lies before it."""
        times = np.asarray(times, np.int64)
        if not self:
            return np.zeros_like(times)
        begun = np.searchsorted(self.starts, times)
        # Of the intervals that have begun, only the last can still be going on.
        totals, ends = self._running
        last_end = ends.take(begun)
        return np.asarray(totals.take(begun) - (np.maximum(last_end, times) - times))

    @cached_property
    def _running(self) -> tuple[Times, Times]:
        """The total length and the end of the first so many intervals, from none to all."""
        totals = np.concatenate([[0], np.cumsum(self.lengths)])
        return totals, np.concatenate([[np.iinfo(np.int64).min], self.ends])

    def within(self, starts: ArrayLike, ends: ArrayLike) -> Times:
        """For each window, how much of the set lies in it. Windows may overlap."""
        starts, ends = np.asarray(starts, np.int64), np.asarray(ends, np.int64)
        if starts.ndim == 1 and starts.shape == ends.shape and len(starts) > _AT_ONCE:
            parts = (slice(at, at + _AT_ONCE) for at in range(0, len(starts), _AT_ONCE))
            return np.concatenate([self.within(starts[part], ends[part]) for part in parts])
        return np.asarray(np.maximum(self.before(ends) - self.before(starts), 0))

    def pieces(self, starts: Times, ends: Times) -> tuple[Times, Times, Times]:
        """The set cut by windows that are not empty: each piece's window, start and end."""
        first = np.searchsorted(self.ends, starts, side="right")
        counts = np.searchsorted(self.starts, ends) - first
        window = np.repeat(np.arange(len(starts)), counts)
        own = np.arange(len(window)) + (first - (np.cumsum(counts) - counts))[window]
        return (
            window,
            np.maximum(self.starts[own], starts[window]),
            np.minimum(self.ends[own], ends[window]),
        )
