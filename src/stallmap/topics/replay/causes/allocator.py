"""Memory is taken from the driver, and given back, inside the step."""

from functools import cached_property

import polars as pl

from stallmap.model import units
from stallmap.model.statistics import Floats
from stallmap.timeline.host import ALLOCATOR
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.span_arrays import NONE
from stallmap.topics.replay.causes.base import (
    LEAST_GAIN,
    Cause,
    Draft,
)
from stallmap.topics.replay.job.job import State


class Allocator(Cause):
    kind, name, label = "hotspot", "allocator", "No calls to allocate or free memory"
    spread = (0.9, 1)
    caveat = "The gain assumes that the memory of a step fits, so that it can be kept."

    def _calls(self, member: int) -> Intervals:
        host = self.facts.detail.host(member)
        return host.spans.union(host.spans.named(host.driving, ALLOCATOR.search))

    @cached_property
    def _shares(self) -> Floats:
        return self.facts.shares_in(self._calls)

    def applies(self, fixed: State, won: float) -> bool:
        return self.job.steps.marked and self.facts.share("allocator_ns") >= LEAST_GAIN

    def change(self, state: State) -> State:
        return state.lasting(state.durations * (1 - self._shares))

    def describe(self) -> Draft:
        facts, job = self.facts, self.job
        window = facts.longest(job.step != NONE, self._shares * job.recorded.durations)
        steps = job.steps
        spans = facts.detail.during(
            window.member, steps.start_ns[window.member, 0], steps.end_ns[window.member, -1]
        )
        name = pl.col("name").cast(pl.String)
        known = [text for text in spans["name"].unique().drop_nulls() if ALLOCATOR.search(text)]
        calls = spans.filter(name.is_in(known)).group_by(name).agg(pl.len(), pl.sum("duration_ns"))
        ranked = calls.sort("duration_ns", "name", descending=True).rows()
        count = len(steps.numbers)
        advice = (
            "Let PyTorch keep its memory: remove `torch.cuda.empty_cache()` from the loop, and "
            "set `PYTORCH_ALLOC_CONF=expandable_segments:True`."
        )
        if "Host" in ranked[0][0]:
            advice = (
                "Pin one buffer before the loop, and copy into it: `torch.empty(shape, "
                "pin_memory=True)`."
            )
        return Draft(
            f"Calls to `{ranked[0][0]}` cost",
            [
                f"{call}: {facts.each(time / count)}, in "
                f"{units.counted(max(round(n / count), 1), 'call')}."
                for call, n, time in ranked[:2]
            ],
            advice=advice,
            window=window,
            culprit=facts.sampled(window.member, self._shares > 0.5),
        )
