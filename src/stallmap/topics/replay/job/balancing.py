"""The what-ifs that make one rank like the others, or all work even."""

import numpy as np

from stallmap.model.statistics import Floats
from stallmap.timeline.span_arrays import Mask
from stallmap.topics.replay.graph.tasks import DEVICE_WORK, HOST_WORK, LOADING, Task
from stallmap.topics.replay.job.job import Job, State
from stallmap.topics.replay.job.phases import Phases, median_by, ratio

_MOST_SUSPECTS = 2
"""For each side. Each costs a replay."""
_APART = 0.7


def excess(job: Job, phases: Phases, state: State, member: int, kinds: tuple[Task, ...]) -> Floats:
    """In each step, how much longer a member spent in these kinds than its median peer."""
    times, peers = job.by_step(state.durations, job.of_kind(*kinds)), phases.peers(member)
    return np.asarray(
        times[member] - np.median(times[peers], axis=0) if peers.any() else times[member] * 0
    )


def suspects(job: Job, phases: Phases, state: State) -> list[int]:
    """The members that are furthest behind their peers, if they are behind in most steps."""
    found = []
    for kinds in (DEVICE_WORK, HOST_WORK):
        times = job.by_step(state.durations, job.of_kind(*kinds)).sum(axis=1)
        lead = times - phases.usual(times)
        for member in np.argsort(-lead, kind="stable")[:_MOST_SUSPECTS].tolist():
            behind = excess(job, phases, state, member, kinds)
            steady = behind.clip(0).sum() >= -8 * behind.clip(max=0).sum()
            # Another program that takes a core now and then leaves some steps as fast as ever.
            steady &= np.quantile(behind, 0.25) > behind.mean() / 3
            if lead[member] > 0 and steady and _apart(times[member], times[phases.peers(member)]):
                found.append(member)
    return list(dict.fromkeys(found))


def _apart(own: float, peers: Floats) -> bool:
    """The slowest of a gradual range is no straggler."""
    return bool(own - peers.max() >= _APART * (own - np.median(peers)))


def is_lasting(work: Floats) -> bool:
    """Whether the same members are slow throughout, given a row of step times for each."""
    steady, each_step = work.mean(axis=1).max(), work.max(axis=0).mean()
    return bool(steady - work.mean() > _APART * (each_step - work.mean()))


def like_peers(job: Job, phases: Phases, state: State, member: int, *, loading: bool) -> State:
    """Each of the member's phases takes the median time of its peers in that step."""
    own, peer = phases.member == member, phases.peers(member)[phases.member]
    steps = len(job.steps.numbers)
    both = own | peer
    _, number = np.unique(phases.slot[both] * steps + phases.step[both], return_inverse=True)
    durations = state.durations
    for kinds in (DEVICE_WORK, HOST_WORK, *([LOADING] if loading else [])):
        chosen = job.of_kind(*kinds)
        amounts = phases.amounts(durations, chosen)
        usual = median_by(amounts[peer], number[peer[both]], len(number))[number[own[both]]]
        # Where no peer makes the same calls, only the step's total can be compared.
        total = job.by_step(durations, chosen)[member]
        factor = ratio(total - excess(job, phases, state, member, kinds), total)
        amounts[own] = np.where(np.isnan(usual), amounts[own] * factor[phases.step[own]], usual)
        durations = phases.scaled(durations, chosen, amounts)
    return state.lasting(durations)


def evened(job: Job, phases: Phases, state: State, among: Mask | None = None) -> State:
    """Every computation takes its type's mean over all ranks, stages, steps and micro-batches.

    A pipeline's operations have their names as types. Elsewhere the type is the phase. `among`
    limits the change to some members.
    """
    label, durations = job.tasks["label"].to_numpy(), state.durations
    named = job.of_kind(*DEVICE_WORK) & (label != 0)
    if named.any():
        durations = durations.copy()
        durations[named] = _mean_by(durations[named], label[named])
    for kinds in () if named.any() else (DEVICE_WORK, HOST_WORK):
        chosen = job.of_kind(*kinds)
        targets = _mean_by(phases.amounts(durations, chosen), phases.slot)
        totals = np.bincount(phases.member, targets).astype(np.float64)
        targets *= ratio(totals.mean(keepdims=True), totals)[phases.member]
        durations = phases.scaled(durations, chosen, targets)
    if among is not None:
        durations = np.where(among[job.member], durations, state.durations)
    return state.lasting(durations)


def _mean_by(values: Floats, keys: np.ndarray) -> Floats:
    _, number = np.unique(keys, return_inverse=True)
    return np.asarray((np.bincount(number, values) / np.bincount(number))[number], np.float64)
