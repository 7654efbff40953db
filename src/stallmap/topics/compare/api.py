"""What changed between two inputs of a kind."""

import math
from typing import Any

from stallmap.api.loading import Data, as_profile
from stallmap.api.result import Result
from stallmap.model.errors import UsageError
from stallmap.model.measure import input_wait_ns
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.report.blocks import Section
from stallmap.topics.compare import section as comparison
from stallmap.topics.compare.analysis import Outcome, judge


class Comparison(Result):
    """A verdict, and the changes behind it."""

    _KEYS = ("verdict", "summary", "ratio", "warnings")

    def __init__(self, before: Profile, after: Profile, outcome: Outcome) -> None:
        super().__init__(before, after, notices=map(Notice, outcome.notes))
        self._outcome = outcome
        self.verdict = outcome.verdict
        self.ratio = outcome.ratio
        self.interval = outcome.interval
        self.changes = outcome.changes
        self.needed = {outcome.needed.unit: outcome.needed.count} if outcome.needed else None
        """The `steps` or `runs` on each side that would settle an inconclusive comparison."""
        self.pause_ratio = outcome.pause_ratio
        self.summary = comparison.summary(outcome)

    def slower_by_over(self, percent: float) -> bool:
        """Whether there is a slowdown beyond both the noise and `percent`.

        Where noise leaves the whole open, recurring pauses that were added count on their own.
        """
        check_threshold(percent)
        return self._outcome.slower_by_over(percent)

    def _sections(self) -> list[Section]:
        return comparison.sections(self._outcome)

    def to_dict(self) -> dict[str, Any]:
        outcome = self._outcome
        measured, reported = outcome.measured, outcome.traced or outcome
        before, after = (
            {
                "mean_ns": getattr(reported.means, f"{side}_ns", None),
                "compared_ns": getattr(outcome.total, f"{side}_ns", None),
                "input_wait_ns": input_wait_ns(getattr(reported.measured, side)),
                "samples": sum(len(one.times) for one in series),
                "runs": list(dict.fromkeys(one.run for one in series)),
            }
            for side, series in (("before", measured.before), ("after", measured.after))
        )
        return super().to_dict() | {
            "measure": measured.measure,
            "interval": self.interval and list(self.interval),
            "noise_from": self._outcome.noise_from,
            "needed": self.needed,
            "pause_ratio": self.pause_ratio,
            "before": before,
            "after": after,
            "changes": self.changes.to_dicts(),
        }

    def _headline(self) -> str:
        return self.summary

    def __repr__(self) -> str:
        return f"<Comparison: {self.summary}>"


def compare(before: Data, after: Data) -> Comparison:
    """The ratio of mean times, after over before, and what explains it.

    Several runs on one side are taken for repeats of the same thing.
    """
    old, new = as_profile(before), as_profile(after)
    return Comparison(old, new, judge(old, new))


def check_threshold(percent: float) -> None:
    if not (math.isfinite(percent) and percent >= 0):
        raise UsageError(f"--fail-over takes a percentage of 0 or more, not {percent:g}")
