"""Replay a run with each cause removed, and decide which of them are causes and not symptoms."""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stallmap.model.profile import Profile
from stallmap.model.statistics import Floats, margin_of_mean
from stallmap.model.tables.settings import settings_of
from stallmap.model.trace import Reduced
from stallmap.timeline.run import as_laid_out
from stallmap.topics.replay.causes import CAUSES
from stallmap.topics.replay.causes.base import LEAST_GAIN, Cause
from stallmap.topics.replay.evidence import Evidence
from stallmap.topics.replay.graph.rank_graph import rank_graph
from stallmap.topics.replay.job.job import Job, State
from stallmap.topics.replay.job.overhead import residual_slowdown
from stallmap.topics.replay.job.phases import Phases

_OVERLAP = 0.005
_MOST_CARRIED = 0.8
_OFTEN_NOISE = ("straggler", "imbalance")


@dataclass(frozen=True)
class Experiment:
    cause: Cause
    alone: float
    """The gain of this change, and no other."""
    remaining: float
    """What it still gains once the causes before it are fixed, as a share of today's step."""
    savings: Floats
    """What makes up `gain`, step by step."""

    @cached_property
    def gain(self) -> float:
        return float(np.clip(self.savings.mean(), 0, 1))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """What the fix leaves uncertain, with the noise and the replay's error.

        Independent parts add as squares. One step cannot show that a cost recurs.
        """
        gain, error = self.gain, self.cause.job.error
        low, high = self.cause.reach(gain)
        slower = residual_slowdown(self.cause.job.overhead_ns, self.cause.facts.settings)
        high *= slower / (1 + min(high, 1) * (slower - 1))
        noise = np.hypot(self.margin, self.cause.drift(gain))
        below, above = np.hypot([max(gain - low, 0), max(high - gain, 0)], noise) + error
        least = 0 if len(self.savings) < 2 else max(gain - below, 0)
        return float(least), float(min(gain + above, 1))

    @cached_property
    def margin(self) -> float:
        """Of the saving over the step's length, in whole periods of the cost."""
        steps, period = self.cause.job.recorded_steps, self.cause.period()
        rest = self.savings - self.savings.mean() * steps / steps.mean()
        if len(rest) >= 2 * period:
            rest = rest[: len(rest) // period * period].reshape(-1, period).mean(axis=1)
        if len(rest) < 2:
            return 0
        # A busy spell lasts for several steps, which then count as fewer.
        carried = np.clip(rest[1:] @ rest[:-1] / max(rest @ rest, 1e-24), 0, _MOST_CARRIED)
        margin = margin_of_mean(rest) * np.sqrt((1 + carried) / (1 - carried))
        return float(min(margin, np.abs(rest).max()))

    @property
    def stands_out(self) -> bool:
        clear = self.cause.kind not in _OFTEN_NOISE or self.gain > self.margin
        return min(self.alone, self.remaining) >= self.cause.least and clear

    @property
    def is_shared(self) -> bool:
        return self.alone - self.gain > _OVERLAP

    @property
    def label(self) -> str:
        return self.cause.label.format(rank=self.cause.job.ranks[self.cause.member or 0])


class Replay:
    """One run's job, with an experiment for each cause that it could have."""

    def __init__(self, run: Profile, job: Job) -> None:
        self.job, self.phases, self.facts = job, Phases(job), Evidence(run, job)
        self.causes: list[Cause] = [
            pkgutil.resolve_name(f"{__package__}.causes.{name}")(self.facts, self.phases)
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
            if any(earlier.stands_out and earlier.cause.includes(cause) for earlier in done):
                tried = replace(tried, remaining=0)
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
    job = Job(tables, timeline, settings_of(run.facts))
    return Replay(run, job) if 0 < job.replayed_steps.sum() < np.inf else None
