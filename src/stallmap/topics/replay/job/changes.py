"""The what-ifs that need no comparison between ranks or steps. Each returns a new state."""

import numpy as np

from stallmap.timeline.work import SLACK_NS
from stallmap.topics.replay.graph.tasks import COMMUNICATION, HOST_WORK, LOADING, Task
from stallmap.topics.replay.job.arrivals import jittery_calls
from stallmap.topics.replay.job.job import Job, State

CONTENTION = 0.5
"""Work that moves from the training process to loader workers does not vanish: it competes with the
thread that launches kernels. This share of it is added to that thread. It rests on one real pair of
runs: see docs/benchmarks/replay.md."""


def without_input(job: Job, state: State, worker: int | None = None) -> State:
    loading = job.of_kind(*LOADING)
    if worker is not None:
        loading &= job.worker == worker
    durations = np.where(loading, 0, state.durations)
    moved = job.by_step(job.tasks["preparing_ns"].to_numpy(), loading)
    if moved.any():
        host = job.of_kind(*HOST_WORK)
        slower = CONTENTION * moved / np.maximum(job.by_step(durations, host), moved + 1)
        durations[host] *= 1 + slower[job.worker[host], job.step[host]]
    return state.lasting(durations)


def without_communication(job: Job, state: State) -> State:
    """Ranks still wait for each other, and then exchange their data in no time."""
    durations, calls = _without(job, state, *COMMUNICATION).durations, jittery_calls(job)
    # The jitter of small messages is waiting for a core, and stays.
    transfer, arrival = (calls[name].to_numpy() for name in ("transfer", "arrival"))
    durations[transfer] = np.minimum(state.durations[transfer], calls["jitter_ns"].to_numpy())
    durations[arrival] = state.durations[arrival]
    # So does the time to wake up, in steps that have no other collectives.
    others = job.of_kind(Task.TRANSFER)
    others[transfer] = False
    waking = np.flatnonzero(job.of_kind(Task.COMM_WAIT))
    counts = job.by_step(np.ones(len(others)), others)
    waking = waking[counts[job.worker[waking], job.step[waking]] == 0]
    durations[waking] = state.durations[waking]
    return state.lasting(durations)


def without_copies(job: Job, state: State) -> State:
    """Copies are made ahead of time, so neither the device nor the host waits for them."""
    return _released(job, _without(job, state, Task.COPY), Task.COPY_WAIT)


def without_syncs(job: Job, state: State) -> State:
    return _released(job, state, Task.SYNC)


def without_dispatch(job: Job, state: State) -> State:
    """The host launches each kernel within the time that the one before it runs."""
    return _less(job, state, "dispatch_ns")


def without_conversions(job: Job, state: State) -> State:
    return _less(job, state, "conversion_ns")


def without_stretches(job: Job, state: State) -> State:
    return _without(job, state, Task.STRETCH)


def _without(job: Job, state: State, *kinds: Task) -> State:
    return state.lasting(np.where(job.of_kind(*kinds), 0, state.durations))


def _released(job: Job, state: State, kind: Task) -> State:
    # A call that went on long after the device was done waited for something unrecorded.
    rest = np.maximum(state.durations - SLACK_NS, 0)
    return State(np.where(job.of_kind(kind), rest, state.durations), (*state.released, kind))


def _less(job: Job, state: State, part: str) -> State:
    """Earlier changes may have scaled a task, so its part is taken as a share."""
    share = job.tasks[part].to_numpy() / np.maximum(job.recorded.durations, 1)
    return state.lasting(state.durations * np.where(job.step >= 0, 1 - share.clip(0, 1), 1))
