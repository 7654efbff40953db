"""How many samples each unit gives, where ranks must agree on that without communicating."""

import warnings

import numpy as np

from stallmap.tune.arrays import Array
from stallmap.tune.loading.feed import Feed
from stallmap.tune.loading.producer import Assignment

_PROBED = 256
_TASK = 16


class Census:
    """A few units show whether counts vary. Only if they do is every unit counted."""

    def __init__(self, job: Assignment) -> None:
        self._job = job
        self._lasting: Array | int | None = None if job.steps else 1
        self._changer: int | None = None

    def counts(self, feed: Feed, epoch: int) -> Array | int:
        job = self._job
        if self._lasting is None and self._changer is None:
            self._probe(feed)
        if self._lasting is not None:
            return self._lasting
        assert self._changer is not None
        counts, _ = _count(feed, epoch, np.arange(job.units), self._changer + 1)
        if all(step.deterministic for step in job.steps[: self._changer + 1 - job.first]):
            self._lasting = counts
        return counts

    def _probe(self, feed: Feed) -> None:
        job = self._job
        few = np.unique(np.random.RandomState(0).randint(job.units, size=_PROBED))
        units = np.arange(job.units) if job.units <= _PROBED else few
        counts, changer = _count(feed, 0, units, job.first + len(job.steps))
        if changer < 0 or counts.min() == counts.max() > 0:
            self._lasting = int(counts[0])
            return
        self._changer = changer
        warnings.warn(
            f"step {job.steps[changer - job.first].name!r} changes the number of samples, so each "
            "rank must run the whole source up to it before the samples can be divided evenly; "
            "storing that step avoids this",
            stacklevel=2,
        )


def _count(feed: Feed, epoch: int, units: Array, stop: int) -> tuple[Array, int]:
    tasks = (units[at : at + _TASK] for at in range(0, len(units), _TASK))
    counts, changers = zip(*feed.counts(epoch, tasks, stop), strict=True)
    return np.concatenate(counts), max(changers)
