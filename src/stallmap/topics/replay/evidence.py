"""What the writer of a finding has at hand."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.model.statistics import Floats
from stallmap.timeline.span_arrays import Mask
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job import arrivals
from stallmap.topics.replay.job.activity import UNLABELLED, Activity, Detail
from stallmap.topics.replay.job.job import Job

_WORTH_NAMING = 0.1


class Window(NamedTuple):
    """On the member's own clock."""

    member: int
    start: int
    end: int


@dataclass(frozen=True)
class Evidence:
    run: Profile
    job: Job
    detail: Detail
    curves: pl.DataFrame

    def each(self, ns: float) -> str:
        """A mean time a step."""
        return units.duration(ns) + (" a step" if self.job.steps.marked else "")

    def times(self, *kinds: Task) -> Floats:
        """Each member's mean time a step in these kinds of task."""
        job = self.job
        return np.asarray(job.by_step(job.recorded.durations, job.of_kind(*kinds)).mean(axis=1))

    def longest(self, tasks: Mask, amounts: Floats | None = None) -> Window:
        """The window of the task with the largest amount, by default of time."""
        job, chosen = self.job, np.flatnonzero(tasks)
        if amounts is None:
            amounts = (job.tasks["end_ns"] - job.tasks["start_ns"]).to_numpy()
        task = int(chosen[amounts[chosen].argmax()]) if len(chosen) else 0
        return Window(int(job.member[task]), job.tasks["start_ns"][task], job.tasks["end_ns"][task])

    def step_window(self, member: int, step: int) -> Window:
        steps = self.job.steps
        return Window(member, int(steps.start_ns[member, step]), int(steps.end_ns[member, step]))

    def names(self, window: Window, *kinds: str) -> list[str]:
        """Of the spans of these kinds that overlap a window, the longest first."""
        spans = self.detail.during(*window).filter(pl.col("kind").is_in(kinds))
        ordered = spans.drop_nulls("name").sort("duration_ns", descending=True, maintain_order=True)
        return ordered["name"].unique(maintain_order=True).cast(pl.String).to_list()

    def others_wait(self, member: int) -> str | None:
        """The symptom of a late rank."""
        ranks = arrivals.by_rank(self.job)
        own = ranks.filter(member=member).row(0, named=True)
        others = ranks.filter(pl.col("member") != member)["wait_ns"].to_numpy()
        if not len(others) or not own["last"] or np.median(others) <= own["wait_ns"]:
            return None
        return (
            f"It arrives last at {own['last']:,} of its {own['collectives']:,} collectives. The "
            f"median other rank waits {self.each(float(np.median(others)))} in them, which is a "
            "symptom and not slow communication."
        )


def described(activity: Activity) -> str | None:
    """The few names that make up an activity, with their times."""
    ranked = sorted(activity.names.items(), key=lambda item: (-item[1], item[0]))
    total = sum(activity.names.values())
    if total <= 0:
        return None
    top = [item for item in ranked[:3] if item[1] >= _WORTH_NAMING * total] or ranked[:1]
    parts = [f"{_placed(name, activity)} ({units.duration(ns)})" for name, ns in top]
    if (rest := total - sum(ns for _, ns in top)) > total / 4:
        parts.append(f"{units.counted(len(ranked) - len(top), 'other')} ({units.duration(rest)})")
    line = max(activity.lines, key=activity.lines.__getitem__, default=None)
    telling = line is not None and activity.lines[line] > total / 2
    return units.listed(parts) + (f", mostly under {units.shorten(line or '')}" if telling else "")


def _placed(name: str, activity: Activity) -> str:
    if name != UNLABELLED:
        return units.shorten(name, 70)
    sides = (("after", activity.blank_after), ("before", activity.blank_before))
    where = " and ".join(f"{word} {units.shorten(other, 50)}" for word, other in sides if other)
    return f"{name} {where}".strip()
