"""The optimizer goes over its tensors one by one, in several passes."""

from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model.statistics import Floats
from stallmap.record.probe.trial.fixes.optimizer import can_fuse
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.span_arrays import NONE
from stallmap.topics.replay.causes.base import (
    LEAST_GAIN,
    Cause,
    Draft,
)
from stallmap.topics.replay.graph.tasks import HOST_WORK
from stallmap.topics.replay.job.job import State

_FUSED_PASS = 7 / 3
"""Fused Adam reads four arrays and writes three. One of its plain operators touches three."""
_LEAST_TENSORS = 8


class Optimizer(Cause):
    kind, name, label = "hotspot", "optimizer", "The optimizer in one pass"
    caveat = "The gain assumes one pass over the tensors, as fast as one of today's operators."

    @cached_property
    def _updates(self) -> tuple[str, pl.DataFrame]:
        """The optimizer's class, and each kind of operator that it calls, with its time a step."""
        host, steps = self.facts.detail.host(0), self.job.steps
        spans = host.spans
        time = host.activities["optimizer"] & Intervals.of(steps.start_ns[0], steps.end_ns[0])
        inside = host.is_operator & host.driving & (time.within(spans.start, spans.start + 1) > 0)
        rows = spans.frame.filter(spans.outermost(inside)).group_by(pl.col("name").cast(pl.String))
        names = spans.frame["name"].unique().cast(pl.String).sort()
        classes = names.str.extract(r"^Optimizer\.step#(\w+)").drop_nulls()
        each = len(steps.numbers)
        totals = rows.agg(calls=pl.len() / each, time=pl.sum("duration_ns") / each)
        return next(iter(classes), "The optimizer"), totals

    @cached_property
    def _shares(self) -> Floats:
        found = self.facts.shares_in(lambda m: self.facts.detail.host(m).activities["optimizer"])
        return np.asarray(found * self.job.of_kind(*HOST_WORK))

    @cached_property
    def _time(self) -> float:
        job = self.job
        return float(job.by_step(self._shares * job.recorded.durations, job.step != NONE)[0].mean())

    @cached_property
    def _kept(self) -> float:
        updates = self._updates[1]
        passes = updates.filter(pl.col("time") >= pl.col("time").max() / 10)
        one = float(passes["time"].sum()) / max(passes.height, 1)
        return min(_FUSED_PASS * one / max(self._time, 1), 1)

    @cached_property
    def _can_fuse(self) -> bool:
        version = self.facts.settings.get("torch_version")
        return can_fuse(self._updates[0], self.facts.on_device, version)

    def applies(self, fixed: State, won: float) -> bool:
        if self.facts.share("optimizer_ns") < LEAST_GAIN:
            return False
        updates = self._updates[1]
        operators = " ".join(updates["name"])
        if "_fused_" in operators or updates["calls"].sum() < _LEAST_TENSORS:
            return False
        return self._can_fuse or (self.facts.on_device and "_foreach_" not in operators)

    def change(self, state: State) -> State:
        return state.lasting(state.durations * (1 - self._shares * (1 - self._kept)))

    def reach(self, gain: float) -> tuple[float, float]:
        """From twice the time that is assumed to remain, to none of it: on small tensors
        nearly all of an operator's time is the call."""
        whole = gain / max(1 - self._kept, 1e-9)
        return whole * max(1 - 2 * self._kept, 0), whole

    def describe(self) -> Draft:
        facts, job = self.facts, self.job
        name, updates = self._updates
        flag = "fused" if self._can_fuse else "foreach"
        advice = f"Update all tensors at once: `torch.optim.{name}(..., {flag}=True)`."
        if not name.isidentifier() or flag == "foreach":
            advice = (
                "Update all tensors at once, with `foreach=True` or the `torch._foreach_*` "
                "operators."
            )
        return Draft(
            f"{name} updates its tensors in many small operations, which costs",
            [
                f"It takes {facts.each(self._time)} of the host's time, in "
                f"{updates['calls'].sum():,.0f} operators."
            ],
            advice=advice,
            window=facts.longest(job.step != NONE, self._shares * job.recorded.durations),
        )
