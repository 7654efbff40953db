"""Some steps are much longer than the rest, and no label says why."""

from functools import cached_property

import numpy as np

from stallmap.model import units
from stallmap.model.statistics import Floats
from stallmap.topics.replay.causes.base import (
    EXPLAINS,
    Cause,
    Draft,
)
from stallmap.topics.replay.evidence import described
from stallmap.topics.replay.graph.tasks import COMMUNICATION, DEVICE_WORK, HOST_WORK, Task
from stallmap.topics.replay.job.job import State
from stallmap.topics.replay.job.pauses import SIDES, Pauses, find_pauses, without_pauses
from stallmap.topics.replay.job.rhythm import Rhythm

_ADVICE = {
    HOST_WORK: "Look for what the training loop does in those steps only, and do that less often. "
    "`stallmap record` names the function, and labels saves, evaluation and garbage collection.",
    DEVICE_WORK: "The device has more to do in those steps. If it evaluates, do that less often; "
    "if "
    "their batches are longer, cap the tokens in a batch; if the same kernels are slower, check "
    "`nvidia-smi -q -d PERFORMANCE` for throttling.",
    COMMUNICATION: "A collective lasts until its last rank arrives. Record every rank to see if "
    "one "
    "pauses; if none does, run with NCCL_DEBUG=WARN and look for network retries.",
}


class Pause(Cause):
    kind, name, label = "pause", "unexplained", "Long steps like the typical one"
    caveat = "The gain assumes that pauses come as often as in the recording, and can all go."
    spread = (0.75, 1)

    @cached_property
    def pauses(self) -> Pauses:
        return find_pauses(self.job, self.phases)

    @cached_property
    def rhythm(self) -> Rhythm:
        return Rhythm(self.pauses.total.max(axis=0), self.job.steps.numbers)

    def change(self, state: State) -> State:
        return without_pauses(self.job, self.phases, self.pauses, state)

    def savings(self, state: State) -> Floats:
        return self.rhythm.over_a_run(super().savings(state))

    def period(self) -> int:
        return self.rhythm.period

    def locate(self, gain: float) -> None:
        lost = self.pauses.total.sum(axis=1)
        if lost.max() >= EXPLAINS * lost.sum():
            self.member = int(lost.argmax())

    def describe(self) -> Draft:
        facts, job, lost = self.facts, self.job, self.pauses.total
        member = int(lost.sum(axis=1).argmax())
        step = int(lost[member].argmax())
        kinds = SIDES[int(np.argmax([part[member, step] for part in self.pauses.excess]))]
        window = facts.longest(job.of_kind(*kinds) & (job.member == member) & (job.step == step))
        draft = Draft(f"Pauses{self.on_rank} cost", [str(self.rhythm)], _ADVICE[kinds], window)
        if kinds == COMMUNICATION:
            name = next(iter(facts.names(window, "comm")), "a collective")
            return draft._replace(
                title=f"Stalled collectives{self.on_rank} cost",
                evidence=[*draft.evidence, f"The time is in {units.shorten(name)}."],
                name="stalled_collective",
            )
        paused = job.of_kind(Task.STRETCH) & np.isin(job.step, np.flatnonzero(lost[member]))
        culprit = facts.culprit(member, paused) if kinds == HOST_WORK else None
        if culprit and culprit.share >= EXPLAINS:
            return draft._replace(
                title=f"{culprit} holds up some steps{self.on_rank}, which costs",
                advice=f"Run `{culprit.name}` less often, or in another process.",
                name="host_code",
                culprit=culprit,
            )
        tasks, calm = job.of_kind(*kinds), np.flatnonzero(lost[member] == 0)
        extra = facts.detail.activity(member, tasks & (job.step == step), 1)
        if len(calm):
            extra = extra.beyond(facts.detail.activity(member, tasks & (job.step == calm[-1]), 1))
        names = described(extra, on_device=kinds == DEVICE_WORK)
        doing = names and f"In step {job.steps.numbers[step]} the extra time is in {names}."
        return draft._replace(evidence=[*draft.evidence, doing])
