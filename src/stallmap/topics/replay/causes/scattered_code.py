"""One of the user's functions runs between operators, too briefly each time to be a stretch."""

from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.statistics import Floats
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.stretches import STRETCH_NS
from stallmap.topics.replay.causes.base import (
    NAMES_A_CULPRIT,
    REWRITTEN_REACH,
    THINNED,
    Cause,
    Draft,
)
from stallmap.topics.replay.causes.host_code import title_for
from stallmap.topics.replay.culprits import Culprit, sampled_culprit
from stallmap.topics.replay.graph.tasks import HOST_WORK, Task
from stallmap.topics.replay.job.job import State

_BEYOND_DISPATCH_NS = 100_000
_LONGEST_NS = 2 * STRETCH_NS
"""A gap in which a sample is taken gets longer, and may then be a stretch."""
_LEAST_SURE = 10


def _as_seen(samples: pl.DataFrame, gaps: Intervals) -> pl.DataFrame:
    """A sampler is late by about as long as a gap lasts. If it was due in an operator, it shows
    that operator's call, so such samples are left out where there are enough others."""
    due, lag = samples["time_ns"].to_numpy(), samples["lag_ns"].fill_null(0).to_numpy()
    is_inside = gaps.within(due + lag, due + lag + 1) > 0
    is_sure = gaps.within(due, due + lag + 1) > lag
    seen = samples.with_columns(time_ns=due + lag)
    return seen.filter(is_sure | ~is_inside) if is_sure.sum() >= _LEAST_SURE else seen


class ScatteredCode(Cause):
    kind, name, label = "hotspot", "host_code", "That function out from between the operators"
    caveat = "The gain assumes that this code takes a tenth as long."

    def _between_operators(self, member: int) -> Intervals:
        job = self.job
        long = job.of_kind(Task.STRETCH) & (job.recorded.durations >= _LONGEST_NS)
        time = self.facts.time_of(member, job.of_kind(*HOST_WORK) & ~long)
        for busy in self.facts.detail.host(member).activities.values():
            time -= busy
        brief = (time.lengths >= _BEYOND_DISPATCH_NS) & (time.lengths < _LONGEST_NS)
        return Intervals(time.starts[brief], time.ends[brief])

    @cached_property
    def _gaps(self) -> Intervals:
        """Of the first member, whose samples name the function."""
        return self._between_operators(0)

    @cached_property
    def _culprit(self) -> Culprit | None:
        """PyTorch's own Python is the cost of launching."""
        if (samples := self.facts.samples(0)).is_empty():
            return None
        gaps = self._gaps
        if 2 * gaps.lengths[gaps.lengths < STRETCH_NS].sum() <= gaps.total:
            return None
        found = sampled_culprit(_as_seen(samples, gaps), gaps)
        if not found or found.in_loop or (found.callee or "").startswith("torch."):
            return None
        return found if found.share >= NAMES_A_CULPRIT else None

    @property
    def _seen(self) -> float:
        return self._culprit.share if self._culprit else 0

    @property
    def _credited(self) -> float:
        """Late samples show the call that follows, so it has from what was seen to all the gaps."""
        return (self._seen + 1) / 2

    @cached_property
    def _shares(self) -> Floats:
        found = self.facts.shares_in(
            lambda own: self._between_operators(own) if own else self._gaps
        )
        return self._credited * found

    def reach(self, gain: float) -> tuple[float, float]:
        whole = gain / self._credited
        return whole * self._seen * REWRITTEN_REACH[0], whole * REWRITTEN_REACH[1]

    def applies(self, fixed: State, won: float) -> bool:
        return self._culprit is not None

    def change(self, state: State) -> State:
        """The profiler slows the operators, and not the Python between them."""
        shares = np.minimum(self._shares / self.job.unprofiled, 1)
        return state.lasting(state.durations * (1 - shares * (1 - THINNED)))

    def describe(self) -> Draft:
        facts, job, culprit = self.facts, self.job, self._culprit
        assert culprit is not None
        times = job.by_step(self._shares * job.recorded.durations, job.of_kind(*HOST_WORK))[0]
        return Draft(
            title_for(culprit, float(times.mean()), facts),
            [
                f"`{units.shorten(culprit.name, 70)}` runs between operators for "
                f"{facts.each(float(times.mean()))}, mostly in pieces of under a millisecond."
            ],
            advice=f"Compute once what `{culprit.name}` repeats, as with `@functools.cache`, or "
            "replace its Python loops with operations on whole tensors.",
            window=facts.step_window(0, int(np.argsort(times)[len(times) // 2])),
            culprit=culprit,
            whole_title=True,
        )
