"""The host spends long in code that is not the model's, while the device or the model waits."""

from functools import cached_property

import numpy as np

from stallmap.model import units
from stallmap.model.statistics import Floats
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.span_arrays import Mask
from stallmap.topics.replay import roles
from stallmap.topics.replay.causes.base import (
    EXPLAINS,
    LEAST_GAIN,
    NAMES_A_CULPRIT,
    REWRITTEN_REACH,
    THINNED,
    Cause,
    Draft,
)
from stallmap.topics.replay.causes.host_fixes import (
    IN_THE_LOSS,
    HostFix,
    advice_by_name,
    fix_for,
    makes_batches,
)
from stallmap.topics.replay.culprits import Culprit
from stallmap.topics.replay.evidence import Evidence, described
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.activity import UNLABELLED, Activity
from stallmap.topics.replay.job.job import State

_FIND_IT = {
    "pytorch": "Find the function with `stallmap record`, which samples Python stacks.",
    "xla": "Record with the Python tracer on, `python_tracer_level=1`, to see the function.",
    "nsys": "Put NVTX ranges around the loop's parts, to see which one it is.",
}
_MAYBE_SET_UP = " With no other step to compare, this may be set-up or compilation."


class HostCode(Cause):
    kind, name, label = "hotspot", "host_code", "That host code out of most steps"
    caveat = "The gain assumes that this code takes a tenth as long, or runs in every tenth step."

    @cached_property
    def _times(self) -> Floats:
        return self.job.by_step(self.job.recorded.durations, self._tasks)

    @cached_property
    def _tasks(self) -> Mask:
        return self.job.of_kind(Task.STRETCH)

    @cached_property
    def _worst(self) -> int:
        return int(self._times.sum(axis=1).argmax())

    @cached_property
    def _culprit(self) -> Culprit | None:
        if self._times[self._worst].mean() < LEAST_GAIN * self.job.timeline.step_ns:
            return None
        found = self.facts.culprit(self._worst, self._tasks)
        return found if found and found.share >= NAMES_A_CULPRIT else None

    @cached_property
    def _kept(self) -> float:
        """Batches are needed in every step, so making them is moved, and not thinned."""
        return 0 if self._culprit and makes_batches(self._culprit) else THINNED

    def _backward_of(self, member: int) -> Intervals:
        host, time = self.facts.detail.host(member), self.facts.time_of(member, self._tasks)
        return roles.backward_of(host, time, len(self.job.steps.numbers))

    @cached_property
    def _backward(self) -> Floats | None:
        """Where the code is a loop within the loss, each task's share in its backward pass."""
        is_most = self._culprit and self._culprit.share >= EXPLAINS
        if self.facts.on_device or not is_most or not self._backward_of(self._worst):
            return None
        return self.facts.shares_in(self._backward_of)

    @cached_property
    def _shares(self) -> Floats:
        """Of each task, what the culprit accounts for."""
        own = self._tasks * (self._culprit.share if self._culprit else 1.0)
        return np.asarray(own if self._backward is None else own + self._backward)

    @cached_property
    def _fix(self) -> HostFix:
        facts, member, culprit = self.facts, self._worst, self._culprit
        assert culprit is not None
        if self._backward is not None:
            return IN_THE_LOSS
        early = roles.follows_fetch(facts.detail.host(member), facts.time_of(member, self._tasks))
        return fix_for(culprit, has_device=facts.on_device, follows_fetch=early)

    def change(self, state: State) -> State:
        if self._backward is not None:
            self.label = "That loop as operations on whole tensors"
        return state.lasting(state.durations * (1 - self._shares * (1 - self._kept)))

    def reach(self, gain: float) -> tuple[float, float]:
        """Freeing what a function made is charged to its caller's lines."""
        if not (culprit := self._culprit):
            return gain * REWRITTEN_REACH[0], gain * REWRITTEN_REACH[1]
        low, high = self._fix.reach
        return gain * low, gain * high / (culprit.share if culprit.share >= EXPLAINS else 1)

    def locate(self, gain: float) -> None:
        self._locate_among(self._tasks, gain)

    def describe(self) -> Draft:
        facts, job, member, culprit = self.facts, self.job, self._worst, self._culprit
        times, tasks = self._times[member], self._tasks & (job.member == self._worst)
        activity = facts.detail.activity(member, tasks, len(times))
        names, (subject, advice) = described(activity), self._unnamed(activity)
        on_rank = self.on_rank * (len(job.ranks) > 1)
        idle = "launches nothing" if facts.on_device else "runs no operator of the model"
        lasting = (
            f"For {facts.each(float(times.mean()))}, the host {idle} for a millisecond or more at "
            "a time." + _MAYBE_SET_UP * (len(times) == 1)
        )
        draft = Draft(
            f"{subject}{on_rank} costs",
            [lasting, names and f"It is then in {names}."],
            advice=self._fix.advice if culprit else advice,
            window=facts.longest(tasks),
            culprit=culprit,
            caveat=None if self._kept else "The gain assumes that the batches are ready in time.",
            bound=None if culprit and culprit.location else "some of that work may be needed",
        )
        if culprit:
            time = float(times.mean()) * culprit.share
            inside = f", mostly in `{culprit.callee}`" * bool(culprit.callee)
            where = "that line" if culprit.in_loop else f"`{units.shorten(culprit.name, 70)}`"
            own = f"Of that, {units.duration(time)} is in {where}{inside}."
            if self._backward is not None:
                after = job.by_step(self._backward * job.recorded.durations, job.step >= 0)[member]
                own += f" Its backward pass takes another {units.duration(float(after.mean()))}."
                draft = draft._replace(caveat="The gain assumes that a tenth of the time remains.")
            spent = self._shares * job.recorded.durations * job.unprofiled
            unprofiled = float(job.by_step(spent, job.step >= 0)[member].mean())
            title = title_for(culprit, unprofiled, facts) + on_rank
            draft = draft._replace(title=title, evidence=[lasting, own], whole_title=True)
        if job.steps.marked:
            return draft
        return draft._replace(
            title=draft.title if culprit else f"{subject} takes",
            advice=f"Record a few marked steps after warm-up, to see if it recurs. {draft.advice}",
            predicts=False,
        )

    def _unnamed(self, activity: Activity) -> tuple[str, str]:
        """What to call it, and the advice, where no one function or range has most of the time."""
        total = max(sum(activity.names.values()), 1)
        top = max(activity.names, key=activity.names.__getitem__, default=UNLABELLED)
        advice = _FIND_IT.get(self.facts.run.stated.get("producer") or "", _FIND_IT["pytorch"])
        if top == UNLABELLED:
            sides = (("after", activity.blank_after), ("before", activity.blank_before))
            where = [f"{word} `{units.shorten(name, 40)}`" for word, name in sides if name]
            return f"Unrecorded code on the host {' and '.join(where)}".strip(), advice
        small = sum(ns for name, ns in activity.names.items() if name.startswith("aten::"))
        if activity.names[top] < 0.2 * total < small / 3:
            advice = (
                "Remove views and reshapes from Python loops, or trace them once with "
                "`torch.compile`."
            )
            return "A run of small operators that launch nothing", advice
        advice = advice_by_name(top) or advice
        return f"Host code, led by `{units.shorten(top, 50)}`,", advice


def title_for(culprit: Culprit, unprofiled_ns: float, facts: Evidence) -> str:
    """Its share is of the step without the profiler, like the gain."""
    share = min(unprofiled_ns / facts.job.unprofiled_step_ns, 1)
    whole = "each step" if facts.job.steps.marked else "the recording"
    return f"{culprit} takes {share:.0%} of {whole}" + " on the host" * facts.on_device
