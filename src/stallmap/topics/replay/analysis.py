"""Replay a run with each cause removed, and decide which of them are causes and not symptoms."""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stallmap.model.profile import Profile
from stallmap.model.statistics import Floats, margin_of_mean
from stallmap.model.trace import Reduced
from stallmap.timeline.run import as_laid_out
from stallmap.topics.replay.causes import CAUSES
from stallmap.topics.replay.causes.base import LEAST_GAIN, Cause
from stallmap.topics.replay.graph.rank_graph import rank_graph
from stallmap.topics.replay.job.job import Job, State
from stallmap.topics.replay.job.phases import Phases

_OVERLAP = 0.005


@dataclass(frozen=True)
class Experiment:
    cause: Cause
    alone: float
    """The gain of this change, and no other."""
    remaining: float
    """What it still gains once the causes before it are fixed, as a share of today's step."""
    savings: Floats
    """What makes up `gain`, step by step."""

    @property
    def gain(self) -> float:
        return float(np.clip(self.savings.mean(), 0, 1))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the mean over steps, widened by the replay's error.

        It stays within what single steps save. One step cannot show that a cost recurs at all.
        """
        each, error = self.savings, self.cause.job.error
        low, high = 0.0, self.gain
        if len(each) > 1:
            margin = margin_of_mean(each)
            low, high = np.clip([self.gain - margin, self.gain + margin], each.min(), each.max())
        return max(float(low) - error, 0), min(float(high) + error, 1)

    @property
    def stands_out(self) -> bool:
        return min(self.alone, self.remaining) >= self.cause.least

    @property
    def is_shared(self) -> bool:
        return self.alone - self.gain > _OVERLAP

    @property
    def label(self) -> str:
        return self.cause.label.format(rank=self.cause.job.ranks[self.cause.member or 0])


class Replay:
    """One run's job, with an experiment for each cause that it could have."""

    def __init__(self, job: Job) -> None:
        self.job, self.phases = job, Phases(job)
        self.causes: list[Cause] = [
            pkgutil.resolve_name(f"{__package__}.causes.{name}")(job, self.phases)
            for name in CAUSES
        ]

    @property
    def experiments(self) -> list[Experiment]:
        return self._outcome[0]

    @property
    def joint_gain(self) -> float:
        """With every cause that stands out fixed at once."""
        return self._outcome[1]

    @cached_property
    def _outcome(self) -> tuple[list[Experiment], float]:
        job = self.job
        done: list[Experiment] = []
        fixed, won = job.recorded, np.zeros(len(job.steps.numbers))
        for cause in self.causes:
            if not cause.applies(fixed, float(won.mean())):
                continue
            if not (self._differs(changed := cause.change(job.recorded)) or cause.is_final):
                continue
            alone = remaining = cause.savings(changed)
            if won.any() and alone.mean() >= LEAST_GAIN:
                changed = cause.change(fixed)
                remaining = cause.savings(changed) - won
            # Time that an earlier cause explains is not claimed again.
            own = alone if cause.counts_alone else min(alone, remaining, key=np.sum)
            tried = Experiment(cause, float(alone.mean()), float(remaining.mean()), own)
            if tried.stands_out:
                if len(job.ranks) > 1:
                    cause.locate(tried.alone)
                fixed, won = changed, won + remaining
                done = [replace(e, remaining=0) if cause.includes(e.cause) else e for e in done]
            done.append(tried)
            if cause.is_final:
                break
        return done, float(won.mean())

    def _differs(self, state: State) -> bool:
        held = self.job.of_kind(*state.released).any() if state.released else False
        return bool(held) or not np.array_equal(state.durations, self.job.recorded.durations)


def replays(profile: Profile) -> Iterator[tuple[Profile, Replay]]:
    """Each run that has a timeline, with its replay."""
    for _, run in profile.each_run() if profile.ranks else ():
        if run.has_timeline and (found := run.memo(replay)):
            yield run, found


def replay(run: Profile) -> Replay | None:
    """None where the run has no stretch of time to replay."""
    return replay_of(run, run.reduce(rank_graph))


def replay_of(run: Profile, tables: Reduced) -> Replay | None:
    """The replay of the ranks' graphs, stacked."""
    if (timeline := run.memo(as_laid_out)) is None:
        return None
    job = Job(tables, timeline)
    return Replay(job) if 0 < job.replayed_steps.sum() < np.inf else None
