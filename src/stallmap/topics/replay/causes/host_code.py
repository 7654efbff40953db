"""The host spends long in code that is not the model's, while the device or the model waits."""

from functools import cached_property

import numpy as np

from stallmap.model import units
from stallmap.model.statistics import Floats
from stallmap.timeline.span_arrays import Mask
from stallmap.topics.replay.causes.base import (
    EXPLAINS,
    LEAST_GAIN,
    NAMES_A_CULPRIT,
    REWRITTEN_REACH,
    THINNED,
    Cause,
    Draft,
)
from stallmap.topics.replay.causes.host_fixes import advice_by_name
from stallmap.topics.replay.causes.named_code import THINNED_CAVEAT, THINNED_LABEL, NamedCode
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
    kind, name, caveat = "hotspot", "host_code", THINNED_CAVEAT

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
    def code(self) -> NamedCode | None:
        if self._times[self._worst].mean() < LEAST_GAIN * self.job.timeline.step_ns:
            return None
        found = self.facts.culprit(self._worst, self._tasks)
        if found is None or found.share < NAMES_A_CULPRIT:
            return None
        return NamedCode(self.facts, self._worst, found)

    @cached_property
    def _shares(self) -> Floats:
        """Of each task, what the named code accounts for, with its backward pass."""
        code = self.code
        own = self._tasks * (code.culprit.share if code else 1.0)
        backward = self.facts.shares_in(code.backward_of) if code and code.in_the_loss else 0
        return np.asarray(own + backward)

    @cached_property
    def label(self) -> str:  # type: ignore[override]
        return self.code.label if self.code else THINNED_LABEL

    def change(self, state: State) -> State:
        kept = self.code.kept if self.code else THINNED
        return state.lasting(state.durations * (1 - self._shares * (1 - kept)))

    def reach(self, gain: float) -> tuple[float, float]:
        """Freeing what a function made is charged to its caller's lines."""
        if not self.code:
            return gain * REWRITTEN_REACH[0], gain * REWRITTEN_REACH[1]
        (low, high), share = self.code.fix.reach, self.code.culprit.share
        return gain * low, gain * high / (share if share >= EXPLAINS else 1)

    def locate(self, gain: float) -> None:
        self._locate_among(self._tasks, gain)

    def describe(self) -> Draft:
        facts, job, member, code = self.facts, self.job, self._worst, self.code
        culprit = code.culprit if code else None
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
            advice=code.fix.advice if code else advice,
            window=facts.longest(tasks),
            culprit=culprit,
            caveat=code.caveat if code else None,
            bound=None if culprit and culprit.location else "some of that work may be needed",
        )
        if code and culprit:
            time = float(times.mean()) * culprit.share
            inside = f", mostly in `{culprit.callee}`" * bool(culprit.callee)
            where = "that line" if culprit.in_loop else f"`{units.shorten(culprit.name, 70)}`"
            own = f"Of that, {units.duration(time)} is in {where}{inside}.{code.about_backward}"
            unprofiled = facts.spent(member, self._shares * job.unprofiled)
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
