"""The ranks of a host run more threads than it has cores."""

import math
from functools import cached_property

import polars as pl

from stallmap.model import units
from stallmap.model.cores import cores_of_a_rank
from stallmap.topics.replay.causes.base import (
    Cause,
    Draft,
)
from stallmap.topics.replay.graph.tasks import COMMUNICATION, Task
from stallmap.topics.replay.job.job import State


class Threads(Cause):
    kind, name, label = "hotspot", "threads", "No more threads than cores"
    caveat = (
        "The gain assumes that each operator is as fast as its quickest calls, slowed by having "
        "fewer threads. Only a run with fewer can tell."
    )

    @cached_property
    def _counts(self) -> tuple[int, int, float]:
        settings = self.facts.settings
        threads, ranks = settings.get("intra_op_threads", 1), settings.get("local_world_size", 1)
        return threads, ranks, settings.get("allowed_cores") or math.inf

    @cached_property
    def _kept(self) -> float:
        """An operator ends with its last thread, so most calls wait for one to get a core."""
        host = self.facts.detail.host(0)
        outermost = host.spans.outermost(host.is_operator & host.driving)
        calls = host.spans.frame.filter(outermost).drop_nulls("step").sort("start_ns")
        time = pl.col("duration_ns")
        same = calls.with_columns(turn=pl.int_range(pl.len()).over("step", "name"))
        totals = same.group_by("name", "turn").agg(best=time.min() * pl.len(), spent=time.sum())
        return float(totals["best"].sum()) / max(float(totals["spent"].sum()), 1)

    def applies(self, fixed: State, won: float) -> bool:
        threads, ranks, cores = self._counts
        return threads > 1 and threads * ranks > cores and not self.facts.on_device

    def change(self, state: State) -> State:
        return self.job.scaled(state, self.job.of_kind(Task.HOST, *COMMUNICATION), self._kept)

    def reach(self, gain: float) -> tuple[float, float]:
        return gain / 2, (1 + gain) / 2

    def describe(self) -> Draft:
        threads, ranks, cores = self._counts
        fitting = cores_of_a_rank(self.facts.settings)
        who = f"{ranks} ranks with {threads} threads each" if ranks > 1 else f"{threads} threads"
        return Draft(
            f"{who} compete for {cores:g} cores, which costs",
            [f"Operators take {1 / self._kept:,.1f} times as long as their quickest calls do."],
            advice=(
                f"Use {units.counted(fitting, 'thread')} a rank: "
                f"`torch.set_num_threads({fitting})`, or `OMP_NUM_THREADS={fitting}`."
            ),
            window=self.facts.step_window(0, len(self.job.steps.numbers) // 2),
        )
