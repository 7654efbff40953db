"""Replay a run with each cause removed, and decide which of them are causes and not symptoms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from stallmap.model.profile import Profile
from stallmap.model.trace import Reduced
from stallmap.topics.replay.graph.rank_graph import rank_graph
from stallmap.topics.replay.graph.tasks import DEVICE_WORK, HOST_WORK, LOADING, Task
from stallmap.topics.replay.job import balancing, changes
from stallmap.topics.replay.job.job import Job, State
from stallmap.topics.replay.job.pauses import Pauses, find_pauses, without_pauses
from stallmap.topics.replay.job.phases import Phases
from stallmap.topics.replay.job.shared_steps import SharedSteps

LEAST_GAIN = 0.05
"""Below this a fix is lost in the noise of a run, and is not reported."""
HOST_JITTER = 0.10
"""Equal work on shared cores varies enough between ranks to cost this much."""
EXPLAINS = 0.6
"""One rank or stage explains a loss where fixing it alone wins this share of the gain."""

Change = Callable[[State], State]


@dataclass(frozen=True)
class Trial:
    cause: str
    alone: float
    """The gain of this change, and no other."""
    remaining: float
    """What it still gains once the causes before it are fixed, as a share of today's step."""
    worker: int | None = None
    stage: int | None = None
    least: float = LEAST_GAIN
    """The gain from which it is reported."""

    @property
    def gain(self) -> float:
        """Time that an earlier cause explains is not claimed again."""
        own = self.alone if self.cause == "straggler" else min(self.alone, self.remaining)
        return float(np.clip(own, 0, 1))

    @property
    def stands_out(self) -> bool:
        return min(self.alone, self.remaining) >= self.least


class Replay:
    """One run's job, with a trial for each cause that it could have."""

    def __init__(self, job: Job) -> None:
        self.job = job

    @cached_property
    def phases(self) -> Phases:
        return Phases(self.job)

    @cached_property
    def pauses(self) -> Pauses:
        return find_pauses(self.job, self.phases)

    @property
    def trials(self) -> list[Trial]:
        return self._outcome[0]

    @property
    def joint_gain(self) -> float:
        """With every cause that stands out fixed at once."""
        return self._outcome[1]

    @cached_property
    def fixes(self) -> dict[str, Change]:
        """In order of blame. A slow loader also leaves a device idle and its peers waiting, so a
        later cause counts only for the time that the earlier ones leave."""
        job, phases = self.job, self.phases
        return {
            "input": partial(changes.without_input, job),
            "pause": partial(without_pauses, job, phases, self.pauses),
            "imbalance": partial(balancing.evened, job, phases),
            "transfer": partial(changes.without_copies, job),
            "sync": partial(changes.without_syncs, job),
            "host code": partial(changes.without_stretches, job),
            "launch": partial(changes.without_dispatch, job),
            "communication": partial(changes.without_communication, job),
            "conversions": partial(changes.without_conversions, job),
        }

    def like_peers(self, worker: int, state: State, *, loading: bool = False) -> State:
        """With `loading`, its wait for data is levelled even where that is a cause of its own."""
        loading |= self._mostly_work(worker)
        return balancing.like_peers(self.job, self.phases, state, worker, loading=loading)

    def _mostly_work(self, worker: int) -> bool:
        """A rank whose batch is larger also takes longer to load it. That is one cause, not two."""
        behind = partial(balancing.excess, self.job, self.phases, self.job.recorded, worker)
        return bool(behind(LOADING).sum() < behind(DEVICE_WORK + HOST_WORK).sum())

    @cached_property
    def _outcome(self) -> tuple[list[Trial], float]:
        job = self.job
        trials: list[Trial] = []
        fixed, won = job.recorded, 0.0
        for cause in self._causes():
            worker = self._straggler(fixed, won) if cause == "straggler" else None
            change = self.fixes.get(cause) if worker is None else partial(self.like_peers, worker)
            if change is None or not self._differs(changed := change(job.recorded)):
                continue
            alone = remaining = job.gain(changed)
            if won and alone >= LEAST_GAIN:
                changed = change(fixed)
                remaining = job.gain(changed) - won
            trial = Trial(cause, alone, remaining, worker, least=self._least(cause))
            if trial.stands_out:
                trial = self._located(trial)
                fixed, won = changed, won + remaining
                if worker is not None and self._mostly_work(worker):
                    trials = [_absorbed(earlier, worker) for earlier in trials]
            trials.append(trial)
        return trials, won

    def _causes(self) -> Iterator[str]:
        for cause in self.fixes:
            if cause == "imbalance":
                yield from ("straggler", cause) if len(self.job.ranks) > 1 else ()
            else:
                yield cause

    def _least(self, cause: str) -> float:
        job = self.job
        if cause != "imbalance" or job.of_kind(*DEVICE_WORK).any():
            return LEAST_GAIN
        work = job.by_step(job.recorded.durations, job.of_kind(*HOST_WORK))
        return LEAST_GAIN if balancing.is_lasting(work) else HOST_JITTER

    def _straggler(self, state: State, before: float) -> int | None:
        job = self.job
        gains = {
            worker: job.gain(self.like_peers(worker, state))
            for worker in balancing.suspects(job, self.phases, state)
        }
        if not gains:
            return None
        worker = max(gains, key=gains.__getitem__)
        even = job.gain(self.fixes["imbalance"](state)) - before
        own = gains[worker] - before
        # Both can be true of a pipeline, whose ranks are compared within their stage.
        staged = job.steps.stages[worker] is not None
        return worker if staged or own >= EXPLAINS * even else None

    def _located(self, trial: Trial) -> Trial:
        """Name the rank or stage whose fix alone wins most of the gain."""
        job, durations = self.job, self.job.recorded.durations
        enough = EXPLAINS * trial.alone
        worker, stage = trial.worker, None
        if trial.cause == "input" and len(job.ranks) > 1:
            slowest = int(job.by_step(durations, job.of_kind(*LOADING)).sum(axis=1).argmax())
            if job.gain(changes.without_input(job, job.recorded, slowest)) >= enough:
                worker = slowest
        elif trial.cause == "pause":
            lost = self.pauses.total
            if lost.sum(axis=1).max() >= EXPLAINS * lost.sum():
                worker = int(lost.sum(axis=1).argmax())
        elif trial.cause == "imbalance" and None not in job.steps.stages:
            stages = np.array(job.steps.stages)
            work = job.by_step(durations, job.of_kind(Task.COMPUTE)).sum(axis=1)
            # Slow workers do not make their stage heavy, so its faster half stands for it.
            usual = {s: np.quantile(work[stages == s], 0.25) for s in np.unique(stages).tolist()}
            heaviest = max(usual, key=usual.__getitem__)
            only = balancing.evened(job, self.phases, job.recorded, stages == heaviest)
            if usual[heaviest] > work.mean() * (1 + LEAST_GAIN) and job.gain(only) >= enough:
                stage = heaviest
        worker = 0 if len(job.ranks) == 1 else worker
        return replace(trial, worker=worker, stage=stage)

    def _differs(self, state: State) -> bool:
        held = self.job.of_kind(*state.released).any() if state.released else False
        return bool(held) or not np.array_equal(state.durations, self.job.recorded.durations)


def _absorbed(trial: Trial, straggler: int) -> Trial:
    """The straggler's own loader is no separate finding."""
    own = trial.cause == "input" and trial.worker == straggler
    return replace(trial, remaining=0) if own else trial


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
    if tables["steps"].is_empty():
        return None
    steps = SharedSteps(tables["steps"])
    if not steps.numbers:
        return None
    job = Job(tables, steps, run.stated.get("world_size"))
    timed = job.recorded_steps.sum() > 0 and 0 < job.replayed_steps.sum() < np.inf
    return Replay(job) if timed else None
