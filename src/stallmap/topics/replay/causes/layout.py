"""Kernels that only change the layout of tensors."""

from stallmap.topics.replay.causes.base import Cause, Draft
from stallmap.topics.replay.job.job import State


class Layout(Cause):
    kind, name, label = "hotspot", "layout", "No layout conversions"

    def change(self, state: State) -> State:
        job = self.job
        share = job.tasks["conversion_ns"].to_numpy() / job.recorded.durations.clip(1)
        return job.scaled(state, job.step >= 0, 1 - share.clip(0, 1))

    def describe(self) -> Draft:
        facts = self.facts
        job = facts.job
        spent = job.tasks["conversion_ns"].to_numpy()
        window = facts.longest(job.step >= 0, spent)
        member = window.member
        time = job.by_step(spent, job.step >= 0)[member].mean()
        return Draft(
            "Kernels that only change the layout of tensors cost",
            [f"nchwToNhwc and nhwcToNchw run around the convolutions for {facts.each(time)}."],
            advice="Convert the model and its inputs with .to(memory_format=torch.channels_last).",
            window=window,
        )
