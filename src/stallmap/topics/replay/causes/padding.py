"""Much of each batch is padding."""

from stallmap.timeline.intervals import Intervals
from stallmap.topics.replay.causes.base import (
    Cause,
    Draft,
)
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.job import State

_LEAST_SHARE = 0.25
"""Batches that are padded to their own longest sequence commonly have less."""


class Padding(Cause):
    kind, name, label = "hotspot", "padding", "No work on padding"
    spread = (0.8, 1.1)
    caveat = "The gain assumes batches of sequences of equal length, and work in proportion to it."

    @property
    def _share(self) -> float:
        return min(self.facts.settings.get("padding_share", 0), 1)

    def applies(self, fixed: State, won: float) -> bool:
        return self._share >= _LEAST_SHARE

    def change(self, state: State) -> State:
        if self.facts.on_device:
            return self.job.scaled(state, self.job.of_kind(Task.COMPUTE), 1 - self._share)
        model = self.facts.shares_in(self._model)
        return state.lasting(state.durations * (1 - model * self._share))

    def _model(self, member: int) -> Intervals:
        host = self.facts.detail.host(member)
        others = host.activities["optimizer"] | host.activities["input"]
        return host.spans.union(host.is_model) - others

    def describe(self) -> Draft:
        return Draft(
            "Work on padding costs",
            [f"By their masks, {self._share:.0%} of the positions in the batches are padding."],
            advice="Batch sequences of like length, and pad each batch to its own longest: "
            '`tokenizer(texts, padding="longest")`, with a sampler that groups by length.',
            window=self.facts.step_window(0, len(self.job.steps.numbers) // 2),
        )
