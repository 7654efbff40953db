"""Autograd's anomaly detection is on."""

import re
from functools import cached_property

from stallmap.model.recording_format import ANOMALY_TRACEBACK
from stallmap.model.statistics import Floats
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.span_arrays import NONE
from stallmap.topics.replay.causes.base import (
    Cause,
    Draft,
)
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.job import State

_CHECKS = re.compile(
    rf"^aten::(?:isnan|_is_any_true|item|is_nonzero)$|^{ANOMALY_TRACEBACK}$|: format_stack$"
)
_LEAST_CHECKS = 10


class AnomalyMode(Cause):
    kind, name, label = "hotspot", "anomaly_mode", "Anomaly detection off"
    caveat = "Saving a traceback for each operator is seen only by `record`, or with stacks."

    def _checking(self, member: int) -> Intervals:
        """It saves a traceback with each operator, and looks for NaN in each gradient."""
        host = self.facts.detail.host(member)
        return host.spans.union(host.spans.named(host.driving, _CHECKS.search))

    @cached_property
    def _shares(self) -> Floats:
        return self.facts.shares_in(self._checking)

    def applies(self, fixed: State, won: float) -> bool:
        job = self.job
        checks = job.timeline.total("nan_checks") / len(job.ranks) / len(job.steps.numbers)
        return self.facts.settings.get("anomaly_mode", checks >= _LEAST_CHECKS)

    def change(self, state: State) -> State:
        changed = state.lasting(state.durations * (1 - self._shares))
        return self.job.released(changed, Task.SYNC)

    def reach(self, gain: float) -> tuple[float, float]:
        """It slows the operators in between too, by up to half as much as is seen."""
        return 0.9 * gain, gain + min(gain, 1 - gain) / 2

    def describe(self) -> Draft:
        facts, job = self.facts, self.job
        spent = self._shares * (job.tasks["end_ns"] - job.tasks["start_ns"]).to_numpy()
        time = float(job.by_step(spent, job.step != NONE).mean())
        lightning = facts.settings.get("framework") == "lightning"
        return Draft(
            "Anomaly detection is on, which costs",
            [f"Saving tracebacks and looking for NaN in each gradient takes {facts.each(time)}."],
            advice="Turn it off: `Trainer(detect_anomaly=False)`."
            if lightning
            else "Remove `torch.autograd.set_detect_anomaly(True)`, or the `detect_anomaly()` "
            "block.",
            window=facts.longest(job.step != NONE, spent),
        )
