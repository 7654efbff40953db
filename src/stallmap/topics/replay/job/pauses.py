"""Steps that are long on some ranks, and the what-if that makes them like the typical one."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model.statistics import Floats
from stallmap.timeline.span_arrays import NONE, Mask
from stallmap.topics.replay.graph.tasks import COMMUNICATION, DEVICE_WORK, HOST_WORK, Task
from stallmap.topics.replay.job.job import Job, State
from stallmap.topics.replay.job.phases import Phases, median_by, ratio

LEAST_STEPS = 3
LEAST_SHARE = 0.2
"""Of a typical step. A smaller excess is ordinary variation."""
LEAST_DEVIATIONS = 7
"""Median absolute deviations, which is about five standard ones."""
_SLOWER = 3
"""A busy machine does not slow the same code by more than this."""
SIDES = (HOST_WORK, DEVICE_WORK, COMMUNICATION)


@dataclass(frozen=True)
class Pauses:
    """Each array has a row for each member and a column for each step."""

    excess: tuple[Floats, ...]
    """For each of `SIDES`, the time beyond the typical step's, where that stands out."""

    @property
    def total(self) -> Floats:
        return np.sum(self.excess, axis=0)  # type: ignore[no-any-return]


def find_pauses(job: Job, phases: Phases) -> Pauses:
    is_labelled = job.tasks["pause"].to_numpy() > 0
    durations = np.where(is_labelled, 0, job.recorded.durations)
    # What a labelled pause leaves around it, such as tracing before a compilation, is its own.
    labelled = job.by_step(job.recorded.durations, is_labelled & (job.step != NONE))
    floor = LEAST_SHARE * _typical(job.replayed_steps)
    # Ranks that take turns at long batches leave every step equally long: that is no pause. A
    # pause at the edge of a step can hold up the other ranks in the step beside it.
    longer = np.pad(job.replayed_steps - _typical(job.replayed_steps) > floor / 2, 1)
    felt = longer[:-2] | longer[1:-1] | longer[2:]
    found = []
    for kinds in SIDES:
        times = job.by_step(durations, job.of_kind(*kinds))
        beyond = times - _typical(times)[:, None]
        if kinds is COMMUNICATION:
            # With gradient accumulation, only some steps communicate at all.
            shapes = phases.shape.ravel()
            usual = median_by(times.ravel(), shapes, int(shapes.max()) + 1)[phases.shape]
            beyond = np.where(usual > 2 * _typical(times)[:, None] + floor, times - usual, beyond)
        least = max(floor, LEAST_DEVIATIONS * _typical(np.abs(beyond).ravel()))
        long = (beyond > np.maximum(least, labelled)) & _is_no_jitter(job, kinds, beyond)
        if not _some_steps_only(long):
            long &= beyond > beyond.max() / 2
        found.append(np.where(long & felt & _some_steps_only(long), beyond, 0))
    return Pauses(tuple(found))


def without_pauses(job: Job, phases: Phases, pauses: Pauses, state: State) -> State:
    """The excess comes off the phases that are longer than usual, in proportion."""
    durations = state.durations
    place = phases.member * (phases.position.max() + 1) + phases.position
    for kinds, excess in zip(SIDES, pauses.excess, strict=True):
        if not excess.any():
            continue
        chosen = job.of_kind(*kinds)
        amounts = phases.amounts(durations, chosen)
        calm = excess.ravel()[phases.cell] == 0
        usual = np.nan_to_num(median_by(amounts[calm], place[calm], int(place.max()) + 1))
        over = (amounts - usual[place]).clip(0)
        share = ratio(excess.ravel(), np.bincount(phases.cell, over).astype(np.float64)).clip(0, 1)
        durations = phases.scaled(durations, chosen, amounts - over * share[phases.cell] * ~calm)
    return state.lasting(durations)


def _is_no_jitter(job: Job, kinds: tuple[Task, ...], beyond: Floats) -> Mask:
    """A step in which a host does the same, only slower, shows a busy machine."""
    if kinds is HOST_WORK:
        stretches = job.by_step(job.recorded.durations, job.of_kind(Task.STRETCH))
        operators = job.by_step(job.tasks["operators"].to_numpy(), job.of_kind(*kinds))
        more = operators > (1 + LEAST_SHARE) * _typical(operators)[:, None]
        usual = _typical(stretches)[:, None]
        return np.asarray(
            more | ((2 * (stretches - usual) > beyond) & (stretches > _SLOWER * usual))
        )
    on_shared_cores = job.calls.select((pl.col("on_host") & pl.col("whole")).all()).item()
    return np.full(beyond.shape, kinds is not COMMUNICATION or not on_shared_cores)


def _typical(times: Floats) -> Floats:
    """The lower median, which holds even where every other step is long."""
    return np.asarray(np.quantile(times, 0.5, axis=-1, method="lower"))


def _some_steps_only(long: Mask) -> bool:
    """A delay that comes in most steps, or often and on changing ranks, is uneven work."""
    steps = long[:, long.any(axis=0)]
    most = 0.5 if (steps == steps[:, :1]).all() else 0.4
    return bool(long.shape[1] >= LEAST_STEPS and steps.shape[1] <= most * long.shape[1])
