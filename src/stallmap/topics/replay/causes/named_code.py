"""A function or line that fills a rank's stretches: what it is to the step, and so its fix."""

from functools import cache, cached_property

from stallmap.model import units
from stallmap.model.statistics import Floats
from stallmap.timeline.intervals import Intervals
from stallmap.topics.replay import roles
from stallmap.topics.replay.causes.base import EXPLAINS, THINNED
from stallmap.topics.replay.causes.host_fixes import IN_THE_LOSS, HostFix, fix_for, makes_batches
from stallmap.topics.replay.culprits import Culprit
from stallmap.topics.replay.evidence import Evidence
from stallmap.topics.replay.graph.tasks import Task

THINNED_LABEL = "That host code out of most steps"
THINNED_CAVEAT = (
    "The gain assumes that this code takes a tenth as long, or runs in every tenth step."
)


class NamedCode:
    def __init__(self, facts: Evidence, member: int, culprit: Culprit) -> None:
        self._facts, self._member, self.culprit = facts, member, culprit
        self.kept = 0 if makes_batches(culprit) else THINNED
        """Batches are needed in every step, so making them is moved, and not thinned."""
        self.backward_of = cache(self._backward_of)

    @cached_property
    def in_the_loss(self) -> bool:
        is_most = self.culprit.share >= EXPLAINS
        return is_most and not self._facts.on_device and bool(self.backward_of(self._member))

    @cached_property
    def own_backward(self) -> Floats:
        """Each task's share in the backward pass that this rank runs for the code."""
        time = self.backward_of(self._member) if self.in_the_loss else Intervals.of()
        return self._facts.shares_of(self._member, time)

    @property
    def about_backward(self) -> str:
        another = units.duration(self._facts.spent(self._member, self.own_backward))
        return f" Its backward pass takes another {another}." * self.in_the_loss

    @cached_property
    def fix(self) -> HostFix:
        if self.in_the_loss:
            return IN_THE_LOSS
        facts = self._facts
        early = roles.follows_fetch(facts.detail.host(self._member), self._time(self._member))
        return fix_for(self.culprit, has_device=facts.on_device, follows_fetch=early)

    @property
    def caveat(self) -> str:
        if self.in_the_loss:
            return "The gain assumes that a tenth of the time remains."
        return (
            THINNED_CAVEAT if self.kept else "The gain assumes that the batches are ready in time."
        )

    @property
    def label(self) -> str:
        if self.in_the_loss:
            return "That loop as operations on whole tensors"
        return THINNED_LABEL if self.kept else "Batches made ahead of the step"

    def _time(self, member: int) -> Intervals:
        return self._facts.time_of(member, self._facts.job.of_kind(Task.STRETCH))

    def _backward_of(self, member: int) -> Intervals:
        steps = len(self._facts.job.steps.numbers)
        return roles.backward_of(self._facts.detail.host(member), self._time(member), steps)
