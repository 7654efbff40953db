"""One rank is slower than its peers, which wait for it."""

from functools import partial

import numpy as np

from stallmap.model import units
from stallmap.topics.replay.causes.base import EXPLAINS, Cause, Draft
from stallmap.topics.replay.evidence import Evidence, described
from stallmap.topics.replay.graph.tasks import DEVICE_WORK, HOST_WORK, LOADING
from stallmap.topics.replay.job import balancing
from stallmap.topics.replay.job.activity import UNLABELLED, Activity
from stallmap.topics.replay.job.balancing import excess
from stallmap.topics.replay.job.job import State

_COMPARED_STEPS = 4
_BATCH = "Check that its batches are no larger than the others' (batch_size, sequence lengths)"


class Straggler(Cause):
    kind, name, label = "straggler", "slow_rank", "Rank {rank} like the others"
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

    def change(self, state: State) -> State:
        return self._like_peers(self.member or 0, state)

    def includes(self, earlier: Cause) -> bool:
        own_loader = earlier.kind == "input" and earlier.member == self.member
        return own_loader and self._mostly_work(self.member or 0)

    def _like_peers(self, member: int, state: State) -> State:
        loading = self._mostly_work(member)
        return balancing.like_peers(self.job, self.phases, state, member, loading=loading)

    def _mostly_work(self, member: int) -> bool:
        """A rank whose batch is larger also takes longer to load it. That is one cause, not two."""
        behind = partial(excess, self.job, self.phases, self.job.recorded, member)
        return bool(behind(LOADING).sum() < behind(DEVICE_WORK + HOST_WORK).sum())

    def describe(self, facts: Evidence) -> Draft:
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
        names = described(extra)
        return Draft(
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
            f"...`, and move it out of the step; with_stack=True shows the line. {_BATCH}."
        )
    return (
        f"{_BATCH}. If they are equal, its cores are slow or shared: give each rank its own "
        "(OMP_NUM_THREADS, taskset, or torchrun --numa-binding)."
    )
