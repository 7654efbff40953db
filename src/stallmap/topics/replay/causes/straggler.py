"""One rank is slower than its peers, which wait for it."""

from functools import cached_property, partial

import numpy as np

from stallmap.model import units
from stallmap.model.noise import MOST_DRIFT
from stallmap.model.statistics import Floats
from stallmap.model.tables.settings import settings_of
from stallmap.topics.replay.causes.base import (
    EXPLAINS,
    LEAST_GAIN,
    REWRITTEN_REACH,
    THINNED,
    Cause,
    Draft,
)
from stallmap.topics.replay.causes.host_code import HostCode
from stallmap.topics.replay.causes.named_code import NamedCode
from stallmap.topics.replay.evidence import described
from stallmap.topics.replay.graph.tasks import DEVICE_WORK, HOST_WORK, LOADING, Task
from stallmap.topics.replay.job import balancing
from stallmap.topics.replay.job.activity import UNLABELLED, Activity
from stallmap.topics.replay.job.balancing import excess
from stallmap.topics.replay.job.job import State

_COMPARED_STEPS = 4
_LEAST_ON_SHARED_CORES = 0.15
_LEAST_FORWARD = 1 / 6
"""Of the extra time. With a backward pass of twice its own length, a loop then has half."""
_BATCH = "Check that its batches are no larger than the others' (batch_size, sequence lengths)"


class Straggler(Cause):
    kind, name = "straggler", "slow_rank"
    caveat = "The gain assumes that its extra work can go, and need not move to other ranks."
    counts_alone = True

    def applies(self, fixed: State, won: float) -> bool:
        job, phases = self.job, self.phases
        suspects = balancing.suspects(job, phases, fixed) if len(job.ranks) > 1 else []
        gains = {member: job.gain(self._like_peers(member, fixed)) - won for member in suspects}
        if not gains:
            return False
        self.member = member = max(gains, key=gains.__getitem__)
        even = job.gain(balancing.evened(job, phases, fixed)) - won
        # Both can be true of a pipeline, whose ranks are compared within their stage.
        return job.steps.stages[member] is not None or gains[member] >= EXPLAINS * even

    @property
    def least(self) -> float:
        """Equal work on shared cores takes unequal time."""
        explained = self.facts.on_device or self._larger_batch or self._runs_other_code
        return LEAST_GAIN if explained else _LEAST_ON_SHARED_CORES

    @cached_property
    def label(self) -> str:  # type: ignore[override]
        if self._larger_batch:
            return "Equal batches on all ranks"
        return self._code.label if self._code else "Rank {rank} like the others"

    def change(self, state: State) -> State:
        if self._larger_batch:
            return balancing.evened(self.job, self.phases, state)
        if code := self._code:
            return state.lasting(state.durations * (1 - self._shares(code) * (1 - code.kept)))
        return self._like_peers(self.member or 0, state)

    def _shares(self, code: NamedCode) -> Floats:
        """Of each task, what the code accounts for beyond the peers' own."""
        own = self.job.of_kind(Task.STRETCH) & (self.job.member == self.member)
        return np.asarray(self._beyond_peers * (own + code.own_backward))

    @cached_property
    def _beyond_peers(self) -> float:
        """The share of its stretches that its peers do not have."""
        return float(self._own_code_ns / self.facts.times(Task.STRETCH)[self.member or 0])

    @property
    def may_be_the_cores(self) -> bool:
        return not (self.facts.on_device or self._code)

    @cached_property
    def _own_code_ns(self) -> float:
        """In a step, beyond what its peers run."""
        job, member = self.job, self.member or 0
        return float(excess(job, self.phases, job.recorded, member, (Task.STRETCH,)).mean())

    def reach(self, gain: float) -> tuple[float, float]:
        """If its extra work has to move to the others, the total stays."""
        job = self.job
        if code := self._code:
            low, high = code.fix.reach
            if self.facts.on_device:
                return gain * low, gain * high
            # The code costs all of its time, unless a peer's cores are slower.
            own_ns = self.facts.spent(self.member or 0, self._shares(code) * job.unprofiled)
            most = own_ns * (1 - code.kept) / job.unprofiled_step_ns
            return min(gain, most - MOST_DRIFT * (1 - most)) * low, max(gain, most) * high
        if self._runs_other_code:
            return gain * REWRITTEN_REACH[0], gain
        shared = job.gain(balancing.evened(job, self.phases, job.recorded))
        return min(shared, 0.9 * gain, self._at_peers_pace()), gain

    def _at_peers_pace(self) -> float:
        """A rank that computes alone has the host's caches and memory to itself. With equal
        batches, a sample may take every rank as long as it takes its peers today."""
        if self.facts.on_device or not self._larger_batch:
            return 1
        own, other = self._larger_batch
        member, times = self.member or 0, self.facts.times(*HOST_WORK)
        even = other + (own - other) / len(times)
        peers = np.median(times[self.phases.peers(member)])
        return max(float(times[member] - peers * even / other), 0) / self.job.timeline.step_ns

    @cached_property
    def _larger_batch(self) -> tuple[int, int] | None:
        """Its batch size and that of a peer, if its own is the larger."""
        member, facts = self.member or 0, self.facts.run.facts
        peer = int(self.phases.peers(member).argmax())
        own, other = (
            settings_of(facts, self.job.ranks[m]).get("loader_batch_size") for m in (member, peer)
        )
        return (own, other) if own and other and own > other else None

    @cached_property
    def _extra_ns(self) -> float:
        """In a step, all its work beyond its peers'."""
        job, kinds = self.job, DEVICE_WORK + HOST_WORK
        return max(float(excess(job, self.phases, job.recorded, self.member or 0, kinds).mean()), 0)

    @property
    def _runs_other_code(self) -> bool:
        return bool(self._code) or 2 * self._own_code_ns > self._extra_ns

    @cached_property
    def _code(self) -> NamedCode | None:
        """The function that has most of the extra time, if need be with its backward pass."""
        member = self.member or 0
        if self._larger_batch or self._own_code_ns <= _LEAST_FORWARD * self._extra_ns:
            return None
        found = self.facts.culprit(member, self.job.of_kind(Task.STRETCH))
        if not (found and found.location and found.share >= EXPLAINS):
            return None
        code = NamedCode(self.facts, member, found)
        return code if 2 * self.facts.spent(member, self._shares(code)) > self._extra_ns else None

    def includes(self, other: Cause) -> bool:
        if other.kind == "imbalance":
            return self.job.steps.stages[self.member or 0] is None
        if isinstance(other, HostCode) and other.code and self._code:
            same = other.code.culprit.location == self._code.culprit.location
            return same and self._beyond_peers >= 1 - THINNED
        own_loader = other.name == "loader" and other.member == self.member
        return own_loader and self._mostly_work(self.member or 0)

    def _like_peers(self, member: int, state: State) -> State:
        loading = self._mostly_work(member)
        return balancing.like_peers(self.job, self.phases, state, member, loading=loading)

    def _mostly_work(self, member: int) -> bool:
        """A rank whose batch is larger also takes longer to load it. That is one cause, not two."""
        behind = partial(excess, self.job, self.phases, self.job.recorded, member)
        return bool(behind(LOADING).sum() < behind(DEVICE_WORK + HOST_WORK).sum())

    def describe(self) -> Draft:
        facts = self.facts
        job, phases, member = facts.job, self.phases, self.member or 0
        behind = {k: excess(job, phases, job.recorded, member, k) for k in (DEVICE_WORK, HOST_WORK)}
        kinds = max(behind, key=lambda side: behind[side].sum())
        times, peers = facts.times(*kinds), np.flatnonzero(phases.peers(member))
        peer = int(peers[np.argsort(times[peers], kind="stable")[(len(peers) - 1) // 2]])
        order = np.argsort(behind[kinds], kind="stable")
        steps = order[max(len(order) - _COMPARED_STEPS, 0) // 2 :][:_COMPARED_STEPS]
        tasks = job.of_kind(*kinds) & np.isin(job.step, steps)
        extra = facts.detail.activity(member, tasks, len(steps)).beyond(
            facts.detail.activity(peer, tasks, len(steps))
        )
        side = "Its device works" if kinds == DEVICE_WORK else "Its host works"
        names = described(extra, on_device=kinds == DEVICE_WORK)
        draft = Draft(
            f"Rank {job.ranks[member]} holds up the others, and costs",
            [
                f"{side} {facts.each(times[member])}, where that of a typical peer, rank "
                f"{job.ranks[peer]}, works {units.duration(times[peer])}.",
                names and f"While the others wait, its extra time is in {names}.",
                facts.others_wait(member),
            ],
            advice=_straggler_advice(kinds == DEVICE_WORK, extra),
            window=facts.step_window(member, int(steps[len(steps) // 2])),
        )
        rank = job.ranks[member]
        if self._larger_batch:
            own, other = self._larger_batch
            return draft._replace(
                title=f"Rank {rank} has larger batches, and holds up the others, which costs",
                evidence=[
                    draft.evidence[0],
                    f"Its batch_size is {own}, against {other}.",
                    *draft.evidence[2:],
                ],
                advice=(
                    "Give every rank the same `batch_size`, and share the data with a "
                    "DistributedSampler."
                ),
                caveat="The gain keeps the total work, and shares it evenly.",
            )
        if code := self._code:
            loop = code.in_the_loss * (
                f" The loop takes {units.duration(self._own_code_ns)} of that.{code.about_backward}"
            )
            return draft._replace(
                title=f"{code.culprit} runs on rank {rank} while the others wait, which costs",
                evidence=[f"{draft.evidence[0]}{loop}", *draft.evidence[2:]],
                advice=code.fix.advice,
                culprit=code.culprit,
                caveat=code.caveat,
            )
        return draft


def _straggler_advice(on_device: bool, extra: Activity) -> str:
    if on_device:
        return (
            f"{_BATCH}. If they are equal, its device is slow: look for throttling with "
            "`nvidia-smi -q -d PERFORMANCE` and for other processes on it, or run without that "
            "host (Slurm: --exclude)."
        )
    if 2 * extra.names.get(UNLABELLED, 0) > sum(extra.names.values()):
        return (
            "Look for code that only this rank runs, such as logging or metrics under `if rank == "
            f"...`, and move it out of the step; `stallmap record` shows the line. {_BATCH}."
        )
    return (
        f"{_BATCH}. If they are equal, its cores are slow or shared: give each rank its own "
        "(OMP_NUM_THREADS, taskset, or torchrun --numa-binding)."
    )
