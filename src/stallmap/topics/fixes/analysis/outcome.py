"""The runs of the baseline and of each fix, and what they add up to."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from stallmap.model.noise import from_runs
from stallmap.model.statistics import Floats
from stallmap.record.endings import Failure
from stallmap.record.probe.trial.fixes import Proposal
from stallmap.topics.fixes.analysis.losses import check_loss
from stallmap.topics.fixes.analysis.timing import Gain, gain, gain_in_turns

Status = Literal[
    "faster", "same", "slower", "changes_loss", "crashed", "out_of_memory", "timed_out", "untried"
]
_ORDER = ("faster", "same", "slower", "changes_loss")


@dataclass(eq=False)
class Arm:
    """A fix, or several together."""

    parts: list[Proposal]
    steps_ns: dict[int, Floats] = field(default_factory=dict)
    """By round. A run that took turns has a row for each."""
    losses: Floats | None = None
    failure: Failure | None = None

    @property
    def proposal(self) -> Proposal:
        first, *others = parts = self.parts
        if not others:
            return first
        return Proposal(
            name="both" if len(parts) == 2 else f"all {len(parts)} together",
            cause="together",
            code="\n".join(part.code for part in parts),
            draws_anew=any(part.draws_anew for part in parts),
            coarser=any(part.coarser for part in parts),
            needs_gpu=any(part.needs_gpu for part in parts),
        )


@dataclass
class Baseline:
    steps_ns: dict[int, Floats] = field(default_factory=dict)
    """By round. A round's fixes take turns with the next round's baseline, or run before it."""
    losses: dict[str | None, Floats] = field(default_factory=dict)
    period: int = 1

    @property
    def step_ns(self) -> int | None:
        means = [run.mean() for run in self.steps_ns.values()]
        return round(float(np.mean(means))) if means else None


@dataclass(frozen=True, kw_only=True)
class TriedFix:
    """What one fix did. Gains are shares of the mean step, and null where it did not run."""

    name: str
    cause: str
    code: str
    status: Status
    runs: int = 0
    step_ns: int | None = None
    """The baseline's mean, less the measured share, so that the machine's drift is left out."""
    gain: float | None = None
    """0 where the interval holds 0."""
    gain_low: float | None = None
    gain_high: float | None = None
    predicted_gain: float | None = None
    same_loss: bool | None = None
    """Null where it cannot be told."""
    note: str | None = None

    @property
    def rank(self) -> tuple[int, float]:
        """Sorts the best first."""
        place = _ORDER.index(self.status) if self.status in _ORDER else len(_ORDER)
        return place, -((self.gain_low or 0) + (self.gain_high or 0))


def _gain_of(arm: Arm, baseline: Baseline) -> Gain | None:
    after = list(arm.steps_ns.values())
    if all(run.ndim > 1 for run in after):
        return gain_in_turns([baseline.steps_ns[number + 1] for number in arm.steps_ns], after)
    around = {number + later for number in arm.steps_ns for later in (0, 1)}
    before = [run for number, run in baseline.steps_ns.items() if number in around]
    if not from_runs(len(before), len(after)):
        before = list(baseline.steps_ns.values())
    return gain([run.ravel() for run in before], [run.ravel() for run in after], baseline.period)


def judge(arm: Arm, baseline: Baseline, predicted: float | None = None) -> TriedFix:
    proposal = arm.proposal
    tried = TriedFix(
        name=proposal.name,
        cause=proposal.cause,
        code=proposal.code,
        status="untried",
        runs=len(arm.steps_ns),
        predicted_gain=predicted,
    )
    if arm.failure:
        return replace(tried, status=arm.failure.kind, note=arm.failure.cause)
    if arm.losses is None:
        return tried
    if (found := _gain_of(arm, baseline)) is None:
        return replace(tried, note="it had too few steps to be judged")
    loss = check_loss(proposal, arm.losses, baseline.losses)
    status: Status = "faster" if found.low > 0 else "slower" if found.high < 0 else "same"
    untried = "stallmap's own tests have not yet run this fix on a GPU" * proposal.needs_gpu
    return replace(
        tried,
        status="changes_loss" if loss.same is False else status,
        step_ns=round((baseline.step_ns or 0) * (1 - found.measured)),
        gain=0.0 if status == "same" else found.measured,
        gain_low=found.low,
        gain_high=found.high,
        same_loss=loss.same,
        note="; ".join(filter(None, [loss.reason, untried])) or None,
    )
