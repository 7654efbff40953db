"""The replay itself: every task ends as soon as all that it depends on allows."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stallmap.model.statistics import Floats
from stallmap.timeline.span_arrays import Rows

Events = NDArray[np.int32] | Rows
DROPPED = -math.inf
"""As a link's length, removes the dependency."""
WIDE = 48
"""From this many independent events on, array operations beat a plain loop."""


class Graph:
    """Events, and links that say how long after its source a target can happen at the earliest.

    One rank's graph is deep and narrow, and a big job's is wide. So the events are put in waves
    that depend only on earlier ones, and a wide wave is handled at once.
    """

    def __init__(self, sources: Events, targets: Events, recorded: Floats) -> None:
        position, degree = np.empty(len(recorded), np.int32), _counts(sources, recorded)
        self._batches: list[tuple[int, int, bool]] = []
        events = links = 0
        for batch, wide in _Sorter(sources, targets, recorded).batches():
            position[batch] = np.arange(events, events + len(batch))
            self._batches.append((links, links + int(degree[batch].sum()), wide))
            events, links = events + len(batch), self._batches[-1][1]
        self._order = np.argsort(position[sources], kind="stable").astype(np.int32)
        self._sources = sources[self._order].astype(np.int32)
        self._targets = targets[self._order].astype(np.int32)

    def replay(self, earliest: Floats, lengths: Floats) -> Floats:
        """The time of each event, given the earliest that it may be and each link's length."""
        result, ordered = earliest.copy(), lengths[self._order]
        times = result.data
        for first, after, wide in self._batches:
            sources, targets = self._sources[first:after], self._targets[first:after]
            lengths = ordered[first:after]
            if wide:
                np.maximum.at(result, targets, result[sources] + lengths)
                continue
            for source, target, length in zip(
                sources.data, targets.data, lengths.data, strict=True
            ):
                time = times[source] + length
                if time > times[target]:
                    times[target] = time
        return result


class _Sorter:
    """Kahn's algorithm. Wrong clocks can imply a cycle, which is broken at its earliest event."""

    def __init__(self, sources: Events, targets: Events, recorded: Floats) -> None:
        self._first = np.append(0, np.cumsum(_counts(sources, recorded)))
        self._following = targets[np.argsort(sources, kind="stable")]
        self._unmet = _counts(targets, recorded)
        self._recorded = recorded

    def batches(self) -> Iterator[tuple[Rows, bool]]:
        """Each is one wide wave, or a run of narrow ones in order."""
        ready, left, earliest = np.flatnonzero(self._unmet == 0), len(self._unmet), None
        while left:
            if not len(ready):
                earliest = earliest or iter(np.argsort(self._recorded, kind="stable").data)
                ready = np.array([next(event for event in earliest if self._unmet[event] > 0)])
                self._unmet[ready] = 0
            wide = len(ready) >= WIDE
            done, ready = (ready, self._at_once(ready)) if wide else self._in_turn(ready)
            left -= len(done)
            yield done, wide

    def _at_once(self, wave: Rows) -> Rows:
        counts = self._first[wave + 1] - self._first[wave]
        shift = np.repeat(self._first[wave] - (np.cumsum(counts) - counts), counts)
        reached = self._following[np.arange(len(shift)) + shift]
        reached = reached[self._unmet[reached] > 0]
        np.subtract.at(self._unmet, reached, 1)
        return np.unique(reached[self._unmet[reached] == 0])

    def _in_turn(self, wave: Rows) -> tuple[Rows, Rows]:
        """Go on until many events are ready, or none."""
        first, following, unmet = self._first.data, self._following.data, self._unmet.data
        queue, done = wave.tolist(), 0
        while 0 < len(queue) - done < WIDE:
            event = queue[done]
            done += 1
            for target in following[first[event] : first[event + 1]]:
                unmet[target] -= 1
                if not unmet[target]:
                    queue.append(target)
        return np.array(queue[:done], np.intp), np.array(queue[done:], np.intp)


def _counts(events: Events, recorded: Floats) -> Rows:
    return np.bincount(events, minlength=len(recorded))
