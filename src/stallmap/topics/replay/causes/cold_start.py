"""The recording shows the job starting up, and nothing steady."""

import numpy as np

from stallmap.model import units
from stallmap.model.statistics import Floats
from stallmap.timeline.damage import COLD_COLUMNS
from stallmap.topics.replay.causes.base import Cause, Draft
from stallmap.topics.replay.job.job import State

MOSTLY = 0.3
"""With this share of the time in start-up, the rest is a first pass too, and says little."""
MOST_STEPS = 2
"""What comes back in more steps than this is no start-up."""


class ColdStart(Cause):
    kind, name, label = "startup", "cold_start", "No start-up"
    is_final = True

    def applies(self, fixed: State, won: float) -> bool:
        return len(self.job.steps.numbers) <= MOST_STEPS and self._share >= MOSTLY

    def change(self, state: State) -> State:
        return state

    def savings(self, state: State) -> Floats:
        return np.full(len(self.job.steps.numbers), self._share)

    def describe(self) -> Draft:
        facts = self.facts
        steps = self.job.steps
        member = int(steps.steady("cold_ns").sum(axis=1).argmax())
        times = {name: steps.steady(key)[member].mean() for name, key in COLD_COLUMNS.items()}
        parts = [
            f"{name} ({units.duration(time)})"
            for name, time in sorted(times.items(), key=lambda item: -item[1])
            if time >= 0.01 * self.job.timeline.step_ns
        ]
        return Draft(
            "This recording is a cold start: work that is done only once takes",
            [
                f"The time goes to {units.listed(parts)}.",
                "No steady part follows it, so it cannot show why training is slow.",
            ],
            advice="Record after warm-up: `stallmap record -- python train.py`, or "
            "torch.profiler.schedule(wait=5, warmup=2, active=5), or nsys with "
            "--capture-range=cudaProfilerApi and cudaProfilerStart() after the first steps.",
            window=facts.step_window(member, 0),
            predicts=False,
        )

    @property
    def _share(self) -> float:
        cold = self.job.steps.steady("cold_ns").max(axis=0)
        return float(cold.mean() / self.job.timeline.step_ns)
