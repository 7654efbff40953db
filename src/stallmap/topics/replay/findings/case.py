"""What the writer of a finding has at hand, and the parts that all findings share."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.timeline.span_arrays import Mask
from stallmap.topics.replay.analysis import Replay, Trial
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job import arrivals
from stallmap.topics.replay.job.activity import UNLABELLED, Activity, Detail
from stallmap.topics.replay.job.engine import Floats
from stallmap.topics.replay.job.job import MOST_ERROR, Job

Window = tuple[int, int]
_WORTH_NAMING = 0.1
_OVERLAP = 0.005


@dataclass(frozen=True)
class Case:
    run: Profile
    replay: Replay
    trial: Trial
    detail: Detail
    curves: pl.DataFrame

    @property
    def job(self) -> Job:
        return self.replay.job

    def _share(self) -> str:
        return f"{self.trial.gain:.0%} of " + (
            "the mean step" if self.job.steps.marked else "the recording"
        )

    @property
    def on_rank(self) -> str:
        worker = self.trial.worker
        several = self.job.world_size > 1 and worker is not None
        return f" on rank {self.job.ranks[worker]}" if several and worker is not None else ""

    def each(self, ns: float) -> str:
        """A mean time a step."""
        return units.duration(ns) + (" a step" if self.job.steps.marked else "")

    def times(self, *kinds: Task) -> Floats:
        """Each worker's mean time a step in these kinds of task."""
        job = self.job
        return np.asarray(job.by_step(job.recorded.durations, job.of_kind(*kinds)).mean(axis=1))

    def longest(self, tasks: Mask, amounts: Floats | None = None) -> tuple[int, Window]:
        """The worker and window of the task with the largest amount, by default of time."""
        job, chosen = self.job, np.flatnonzero(tasks)
        if amounts is None:
            amounts = (job.tasks["end_ns"] - job.tasks["start_ns"]).to_numpy()
        task = int(chosen[amounts[chosen].argmax()]) if len(chosen) else 0
        return int(job.worker[task]), job.window(task)

    def step_window(self, worker: int, step: int) -> Window:
        steps = self.job.steps
        return int(steps.start_ns[worker, step]), int(steps.end_ns[worker, step])

    def names(self, worker: int, window: Window, *kinds: str) -> list[str]:
        """Of the spans of these kinds that overlap a window, the longest first."""
        spans = self.detail.during(worker, *window).filter(pl.col("kind").is_in(kinds))
        ordered = spans.drop_nulls("name").sort("duration_ns", descending=True, maintain_order=True)
        return ordered["name"].unique(maintain_order=True).cast(pl.String).to_list()

    def others_wait(self, worker: int) -> str | None:
        """The symptom of a late rank."""
        ranks = arrivals.by_rank(self.job)
        own = ranks.filter(worker=worker).row(0, named=True)
        others = ranks.filter(pl.col("worker") != worker)["wait_ns"].to_numpy()
        if not len(others) or not own["last"] or np.median(others) <= own["wait_ns"]:
            return None
        return (
            f"It arrives last at {own['last']:,} of its {own['collectives']:,} collectives. The "
            f"median other rank waits {self.each(float(np.median(others)))} in them, which is a "
            "symptom and not slow communication."
        )

    def finding(
        self,
        kind: str,
        title: str,
        evidence: Iterable[str | None],
        *,
        change: str,
        advice: str,
        window: Window,
        bound: str | None = None,
    ) -> Finding:
        """The title gets the gain for its last words. `change` says what the replay did, and
        `bound` why the gain may not be reached."""
        job, trial = self.job, self.trial
        step, bound = float(job.recorded_steps.mean()), _doubt(job) or bound
        what = "mean step" if job.steps.marked else "recording"
        error = f"(replay error {units.share(job.error)})"
        replayed = (
            f"Replayed with {change}, the {what} goes from {units.duration(step)} to "
            f"{units.duration(step * (1 - trial.gain))} {error}."
        )
        if trial.alone - trial.gain > _OVERLAP:
            replayed = (
                f"With the deeper causes in this report fixed, a replay with {change} saves "
                f"another {units.duration(step * trial.gain)} of today's {units.duration(step)} "
                f"{error}. Alone it saves {trial.alone:.0%}, partly by hiding those causes."
            )
        lines = [*evidence, replayed]
        return Finding(
            kind=kind,
            title=f"{title} {'up to ' if bound else ''}{self._share()}",
            run=self.run.runs[0],
            basis="bound" if bound else "simulated",
            evidence=tuple(filter(None, [*lines, bound and f"The gain is a bound: {bound}."])),
            advice=advice,
            gain=trial.gain,
            rank=None if trial.worker is None else job.ranks[trial.worker],
            stage=trial.stage,
            section="replay",
            window_ns=window,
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


def _doubt(job: Job) -> str | None:
    if job.error > MOST_ERROR:
        return f"the replay's error is over {MOST_ERROR:.0%}"
    if not job.steps.hosted:
        return "the trace has no launch calls, so what the host did is unknown"
    if not job.steps.marked:
        return "the trace has no steps, so it may include set-up"
    return None
