"""Gradients are reduced after every micro-batch, and not once a step."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model.cores import cores_of_a_rank
from stallmap.model.statistics import Floats
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.span_arrays import NONE
from stallmap.topics.replay.causes.base import (
    Cause,
    Draft,
)
from stallmap.topics.replay.graph.tasks import HOST_WORK, Task
from stallmap.topics.replay.job.job import State

_ADVICE = {
    "fsdp2": "Reduce once a step: `model.set_requires_gradient_sync(is_last_micro_batch)`.",
    "deepspeed": "ZeRO stages 2 and 3 reduce every micro-batch. If memory allows, use stage 1.",
}
_NO_SYNC = "Reduce once a step: run every micro-batch but the last under `with model.no_sync():`."
_REDUCER = re.compile(
    r"^torch(?:::|\.)distributed.*reducer|^FSDP::post_backward_reduce|^c10d::(?:allreduce|.*reduce_scatter)"
)


class GradientSync(Cause):
    kind, name, label = "communication", "gradient_sync", "Gradients reduced once a step"
    caveat = "Under FSDP, whole gradients are then kept between micro-batches, which takes memory."

    @cached_property
    def _calls(self) -> pl.DataFrame:
        reduces = pl.col("op").is_in(["all_reduce", "reduce_scatter"])
        calls = self.job.calls.filter(reduces, pl.col("step") != NONE)
        return calls.with_columns(
            place=pl.int_range(1, pl.len() + 1).over("member", "step")
            / pl.len().over("member", "step")
        )

    @cached_property
    def _times(self) -> int:
        """How often a step reduces its gradients."""
        if stated := self.facts.settings.get("reductions_per_step"):
            return round(stated)
        calls = self._calls.filter(member=0, step=0)
        if calls.height < 2:
            return 1
        spans = self.facts.detail.during(*self.facts.step_window(0, 0))
        step = self.job.steps.numbers[0]
        passes = spans.filter(name="DistributedDataParallel.forward", step=step)["start_ns"].sort()
        launches = spans.filter(
            pl.col("name").is_in(["nccl:all_reduce", "c10d::allreduce_"]), step=step
        )
        reducing = set(passes.search_sorted(launches["start_ns"])) - {0}
        # Synchronised batch norms and logged losses are reduced in every pass too, but are small.
        sizes = calls["bytes"].drop_nulls()
        repeated = sizes.is_empty() or (sizes == sizes.max()).sum() >= len(reducing)
        return len(reducing) if reducing and repeated else 1

    def applies(self, fixed: State, won: float) -> bool:
        return self.job.world_size > 1 and self._times > 1 and not self._calls.is_empty()

    def change(self, state: State) -> State:
        job, needless = self.job, 1 - 1 / self._times
        durations = state.durations * (1 - needless * self._copying)
        computing = max(float(self.facts.times(Task.HOST).mean()), self._competing_ns, 1)
        durations[job.of_kind(Task.HOST)] *= 1 - self._competing_ns / 2 / computing
        durations[job.of_kind(Task.COMM_WAIT)] *= 1 - needless
        early = self._calls.filter(pl.col("place") <= needless + 1e-9)
        durations[early["transfer"]] = durations[early["arrival"]] = 0
        return state.lasting(durations)

    def reach(self, gain: float) -> tuple[float, float]:
        """FSDP has to add up the gradients instead."""
        doubt = self._competing_ns / 2 / self.job.timeline.step_ns
        return (gain - doubt) * (0.5 if self.facts.sharding else 0.85), gain + doubt

    @cached_property
    def _competing_ns(self) -> float:
        """A step's needless transfers that seem hidden. Without a core of its own, gloo takes
        from none to all of that time from the computation."""
        settings, rows = self.facts.settings, self.job.timeline.windows
        if self.facts.on_device or cores_of_a_rank(settings) > settings.get("intra_op_threads", 1):
            return 0
        hidden = float((rows["comm_ns"] - rows["comm_exposed_ns"]).sum()) / max(rows.height, 1)
        return hidden * (1 - 1 / self._times)

    @cached_property
    def _copying(self) -> Floats:
        """Without a device, the host copies gradients into and out of buckets itself."""

        def copying(member: int) -> Intervals:
            spans = self.facts.detail.host(member).spans
            return spans.union(spans.named(spans.on_host, _REDUCER.search))

        if self.facts.on_device:
            return np.zeros(len(self.job.kind))
        return np.asarray(self.facts.shares_in(copying) * self.job.of_kind(*HOST_WORK))

    def describe(self) -> Draft:
        facts, job = self.facts, self.job
        each = len(job.ranks) * len(job.steps.numbers)
        return Draft(
            f"Gradients are reduced {self._times} times a step, not once, which costs",
            [
                "The reductions transfer for "
                f"{facts.each(float(self._calls['transfer_ns'].sum()) / each)}, in "
                f"{self._calls.height / each:,.0f} calls."
            ],
            advice=_ADVICE.get(facts.sharding or "", _NO_SYNC),
            window=facts.step_window(0, len(job.steps.numbers) // 2),
            caveat=None
            if facts.sharding
            else "The gain assumes that the last reduction takes as long as now.",
        )
