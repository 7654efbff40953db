"""Some steps are much longer than the rest."""

from functools import cached_property

import numpy as np

from stallmap.model import units
from stallmap.timeline.host import COLLECTION, SAVING
from stallmap.topics.replay.causes.base import EXPLAINS, Cause, Draft
from stallmap.topics.replay.evidence import Evidence, Window, described
from stallmap.topics.replay.graph.tasks import COMMUNICATION, DEVICE_WORK, HOST_WORK, Task
from stallmap.topics.replay.job.job import State
from stallmap.topics.replay.job.pauses import SIDES, Pauses, find_pauses, without_pauses

_SAVE = (
    "Save in the background with torch.distributed.checkpoint.async_save (Megatron: --async-save), "
    "or less often (--save-interval)."
)
_COLLECT = (
    "Call gc.freeze() after set-up, or gc.disable() with gc.collect() at the same step on every "
    "rank (Megatron: --manual-gc)."
)


_SUBJECTS = {
    "checkpoint": "Checkpoints",
    "garbage_collection": "Garbage collections",
    "stalled_collective": "Stalled collectives",
    "unexplained": "Pauses",
}


class Pause(Cause):
    kind, label = "pause", "Long steps like the typical one"
    caveat = "The gain assumes that pauses come as often as in the recording."

    @cached_property
    def pauses(self) -> Pauses:
        return find_pauses(self.job, self.phases)

    def change(self, state: State) -> State:
        return without_pauses(self.job, self.phases, self.pauses, state)

    def locate(self, gain: float) -> None:
        lost = self.pauses.total.sum(axis=1)
        if lost.max() >= EXPLAINS * lost.sum():
            self.member = int(lost.argmax())

    def describe(self, facts: Evidence) -> Draft:
        job, pauses = facts.job, self.pauses
        lost = pauses.total
        member = int(lost.sum(axis=1).argmax()) if self.member is None else self.member
        step = int(lost[member].argmax())
        long = np.flatnonzero(lost.max(axis=0) >= lost.max() / 4)
        numbers = [job.steps.numbers[index] for index in long]
        parts = [pauses.labelled, *pauses.excess]
        kinds = [(Task.PAUSE,), *SIDES][int(np.argmax([part[member, step] for part in parts]))]
        window = facts.longest(job.of_kind(*kinds) & (job.member == member) & (job.step == step))
        name, doing, advice = self._explained(facts, kinds, member, step, window)
        gaps = set(np.diff(numbers).tolist())
        rhythm = (
            f", every {gaps.pop()} steps"
            if len(numbers) > 2 and len(gaps) == 1 and gaps != {1}
            else ""
        )
        when = (
            f"{len(long):,} of {units.counted(lost.shape[1], 'step')} pause "
            f"({units.listed(numbers)}{rhythm}), each for about "
            f"{units.duration(float(np.median(lost.max(axis=0)[long])))}."
        )
        if len(long) == 1:
            when = (
                f"Step {numbers[0]} pauses for {units.duration(lost.max())}. It is the only one of "
                f"{lost.shape[1]:,}, so over a whole run the gain depends on how often it recurs."
            )
        return Draft(
            f"{_SUBJECTS[name]}{self.on_rank} cost",
            [when, doing],
            advice=advice,
            name=name,
            window=window,
        )

    def _explained(
        self, facts: Evidence, kinds: tuple[Task, ...], member: int, step: int, window: Window
    ) -> tuple[str, str | None, str]:
        """The cause, what the rank did in it, and the advice."""
        job = facts.job
        if kinds == COMMUNICATION:
            name = next(iter(facts.names(window, "comm")), "a collective")
            return (
                "stalled_collective",
                f"The time is in {units.shorten(name)}.",
                "A collective lasts until its last rank arrives. Record every rank to see if one "
                "pauses; if none does, run with NCCL_DEBUG=WARN and look for network retries.",
            )
        if kinds == (Task.PAUSE,):
            names = facts.names(window, "annotation", "host")
            saves = [name for name in names if SAVING.search(name)]
            name = next(iter(saves or filter(COLLECTION.search, names)), "a labelled range")
            doing = f"The time is in {units.shorten(name)}."
            return (
                ("checkpoint", doing, _SAVE) if saves else ("garbage_collection", doing, _COLLECT)
            )
        tasks, calm = job.of_kind(*kinds), np.flatnonzero(self.pauses.total[member] == 0)
        extra = facts.detail.activity(member, tasks & (job.step == step), 1)
        if len(calm):
            extra = extra.beyond(facts.detail.activity(member, tasks & (job.step == calm[-1]), 1))
        names_text = described(extra)
        doing_text = (
            names_text and f"In step {job.steps.numbers[step]} the extra time is in {names_text}."
        )
        advice = {
            HOST_WORK: "Look for what the training loop does in those steps only. If it saves a "
            "checkpoint, use torch.distributed.checkpoint.async_save; if it logs or evaluates, do "
            "that less often; if it does nothing, suspect garbage collection and call gc.freeze() "
            "after set-up. `stallmap record` labels saves and collections.",
            DEVICE_WORK: "The device has more to do in those steps. If it evaluates, do that less "
            "often; if their batches are longer, cap the tokens in a batch; if the same kernels "
            "are slower, check `nvidia-smi -q -d PERFORMANCE` for throttling.",
        }
        return "unexplained", doing_text, advice[kinds]
