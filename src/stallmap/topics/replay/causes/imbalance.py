"""Work is spread unevenly over ranks, stages or micro-batches."""

from functools import cached_property

import numpy as np

from stallmap.model import units
from stallmap.topics.replay.causes.base import EXPLAINS, LEAST_GAIN, Cause, Draft
from stallmap.topics.replay.evidence import Evidence
from stallmap.topics.replay.graph.tasks import DEVICE_WORK, HOST_WORK, Task
from stallmap.topics.replay.job import arrivals, balancing
from stallmap.topics.replay.job.balancing import is_lasting
from stallmap.topics.replay.job.job import State

HOST_JITTER = 0.10
"""Equal work on shared cores varies enough between ranks to cost this much."""
_SLOWER = 1.2


class Imbalance(Cause):
    kind, name, label = "imbalance", "uneven_work", "Every computation at its mean"
    spread = (0.8, 1)
    caveat = "The gain assumes that the work can be split evenly; layers and samples may not be."

    @property
    def least(self) -> float:
        return LEAST_GAIN if self.facts.on_device or self.may_be_the_cores else HOST_JITTER

    @cached_property
    def may_be_the_cores(self) -> bool:
        work = self.job.by_step(self.job.recorded.durations, self.job.of_kind(*HOST_WORK))
        return not self.facts.on_device and is_lasting(work)

    def applies(self, fixed: State, won: float) -> bool:
        return len(self.job.ranks) > 1

    def change(self, state: State) -> State:
        return balancing.evened(self.job, self.phases, state)

    def locate(self, gain: float) -> None:
        job = self.job
        if None in job.steps.stages:
            return
        stages = np.array(job.steps.stages)
        work = job.by_step(job.recorded.durations, job.of_kind(Task.COMPUTE)).sum(axis=1)
        # Slow ranks do not make their stage heavy, so its faster half stands for it.
        usual = {s: np.quantile(work[stages == s], 0.25) for s in np.unique(stages).tolist()}
        heaviest = max(usual, key=usual.__getitem__)
        only = balancing.evened(job, self.phases, job.recorded, stages == heaviest)
        if usual[heaviest] > work.mean() * (1 + LEAST_GAIN) and job.gain(only) >= EXPLAINS * gain:
            self.stage = heaviest

    def describe(self) -> Draft:
        facts = self.facts
        if None not in facts.job.steps.stages and len(set(facts.job.steps.stages)) > 1:
            return self._of_pipeline(facts)
        job = facts.job
        sides = [
            job.by_step(job.recorded.durations, job.of_kind(*k)) for k in (DEVICE_WORK, HOST_WORK)
        ]
        work = max(sides, key=lambda side: (side.max(axis=0) - side.mean(axis=0)).sum())
        means, slowest = work.mean(axis=1), work.argmax(axis=0)
        lasting = is_lasting(work)
        slow = np.flatnonzero(means - means.mean() > (means.max() - means.mean()) / 2)
        who = (
            f"The same ranks are slow throughout: {units.listed(job.ranks[w] for w in slow)}."
            if lasting
            else f"The slowest rank changes from step to step: {len(set(slowest)):,} of "
            f"{len(means):,} take a turn."
        )
        step = int((work.max(axis=0) - work.mean(axis=0)).argmax())
        return Draft(
            "Uneven work across ranks costs",
            [
                f"The slowest rank works {facts.each(float(work.max(axis=0).mean()))}, and the "
                f"mean rank {units.duration(float(work.mean()))}.",
                f"{who} {arrivals.latecomer(job) or ''}".strip(),
            ],
            advice="If those ranks are one pipeline stage, give it fewer layers. If they share "
            "a host, check it for throttling and other jobs. Otherwise even out their shards of "
            "the data."
            if lasting
            else "Give the ranks equal work in each step: batch by length (group_by_length, or a "
            "bucketing batch_sampler), or pack sequences to a fixed number of tokens. If the "
            "batches are equal already, the ranks compete for cores or devices.",
            window=facts.step_window(int(slowest[step]), step),
            members=slow[np.argsort(-means[slow])].tolist() if lasting else (),
        )

    def _of_pipeline(self, facts: Evidence) -> Draft:
        job, stage = facts.job, self.stage
        stages, work = np.array(job.steps.stages), facts.times(Task.COMPUTE)
        means = {int(number): float(work[stages == number].mean()) for number in np.unique(stages)}
        heaviest = max(means, key=means.__getitem__) if stage is None else stage
        rest = float(np.mean([time for number, time in means.items() if number != heaviest]))
        ends = {max(means): "last", min(means): "first"}
        if stage is None:
            title, advice = (
                "Uneven work across stages and micro-batches",
                "Even out the micro-batches: pack sequences so that the sum of their squared "
                "lengths is alike. Then share the layers by time (Megatron: "
                "--pipeline-model-parallel-layout).",
            )
        else:
            flag = "--pipeline-model-parallel-layout"
            flag = f"--decoder-{ends[stage]}-pipeline-num-layers" if stage in ends else flag
            title, advice = (
                f"Stage {stage} has more work than the other stages, which",
                f"Move layers from stage {stage} to the others (Megatron: {flag})."
                + (" The last stage also computes the loss." if ends.get(stage) == "last" else ""),
            )
        member = int(np.flatnonzero(stages == heaviest)[0])
        best = np.array([work[stages == number].min() for number in stages])
        slow = [job.ranks[other] for other in np.flatnonzero(work > _SLOWER * best)]
        return Draft(
            f"{title} costs",
            [
                f"Stage {heaviest} computes for {facts.each(means[heaviest])}, and the mean other "
                f"stage for {units.duration(rest)}.",
                f"Ranks that are slower than others of their stage: {units.listed(slow)}."
                if slow
                else None,
            ],
            advice=advice,
            window=facts.step_window(member, len(job.steps.numbers) // 2),
        )
