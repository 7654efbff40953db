"""Findings about ranks that take unequal time: `straggler` and `imbalance`."""

import numpy as np

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.topics.replay.findings.case import Case, described
from stallmap.topics.replay.graph.tasks import DEVICE_WORK, HOST_WORK, Task
from stallmap.topics.replay.job import arrivals
from stallmap.topics.replay.job.activity import UNLABELLED, Activity
from stallmap.topics.replay.job.balancing import excess, is_lasting

_COMPARED_STEPS = 4
_SLOWER = 1.2
_BATCH = "Check that its batches are no larger than the others' (batch_size, sequence lengths)"


def straggler(case: Case) -> Finding:
    job, phases, worker = case.job, case.replay.phases, case.trial.worker or 0
    behind = {k: excess(job, phases, job.recorded, worker, k) for k in (DEVICE_WORK, HOST_WORK)}
    kinds = max(behind, key=lambda side: behind[side].sum())
    times, peers = case.times(*kinds), np.flatnonzero(phases.peers(worker))
    peer = int(peers[np.argsort(times[peers], kind="stable")[(len(peers) - 1) // 2]])
    order = np.argsort(behind[kinds], kind="stable")
    steps = order[max(len(order) - _COMPARED_STEPS, 0) // 2 :][:_COMPARED_STEPS]
    tasks = job.of_kind(*kinds) & np.isin(job.step, steps)
    extra = case.detail.activity(worker, tasks, len(steps)).beyond(
        case.detail.activity(peer, tasks, len(steps))
    )
    side = "Its device works" if kinds == DEVICE_WORK else "Its host works"
    names = described(extra)
    return case.finding(
        "straggler",
        f"Rank {job.ranks[worker]} holds up the others, and costs",
        [
            f"{side} {case.each(times[worker])}, where that of a typical peer, rank "
            f"{job.ranks[peer]}, works {units.duration(times[peer])}.",
            names and f"While the others wait, its extra time is in {names}.",
            case.others_wait(worker),
        ],
        change="this rank like the others",
        advice=_straggler_advice(kinds == DEVICE_WORK, extra),
        window=case.step_window(worker, int(steps[len(steps) // 2])),
    )


def _straggler_advice(on_device: bool, extra: Activity) -> str:
    if on_device:
        return (
            f"{_BATCH}. If they are equal, its device is slow: look for throttling with "
            "`nvidia-smi -q -d PERFORMANCE` and for other processes on it, or run without that "
            "host (Slurm: --exclude)."
        )
    if 2 * extra.names.get(UNLABELLED, 0) > sum(extra.names.values()):
        return (
            "Look for code that only this rank runs, such as logging or metrics under `if rank == "
            f"...`, and move it out of the step; with_stack=True shows the line. {_BATCH}."
        )
    return (
        f"{_BATCH}. If they are equal, its cores are slow or shared: give each rank its own "
        "(OMP_NUM_THREADS, taskset, or torchrun --numa-binding)."
    )


def imbalance(case: Case) -> Finding:
    if None not in case.job.steps.stages and len(set(case.job.steps.stages)) > 1:
        return _of_pipeline(case)
    job = case.job
    sides = [job.by_step(job.recorded.durations, job.of_kind(*k)) for k in (DEVICE_WORK, HOST_WORK)]
    work = max(sides, key=lambda side: (side.max(axis=0) - side.mean(axis=0)).sum())
    means, slowest = work.mean(axis=1), work.argmax(axis=0)
    lasting = is_lasting(work)
    slow = np.flatnonzero(means - means.mean() > (means.max() - means.mean()) / 2)
    who = (
        f"The same ranks are slow throughout: {units.listed(job.ranks[w] for w in slow)}."
        if lasting
        else f"The slowest rank changes from step to step: {len(set(slowest)):,} of "
        f"{len(means):,} take a turn."
    )
    step = int((work.max(axis=0) - work.mean(axis=0)).argmax())
    return case.finding(
        "imbalance",
        "Uneven work across ranks costs",
        [
            f"The slowest rank works {case.each(float(work.max(axis=0).mean()))}, and the mean "
            f"rank {units.duration(float(work.mean()))}.",
            f"{who} {arrivals.latecomer(job) or ''}".strip(),
        ],
        change="every computation at its mean",
        advice="If those ranks are one pipeline stage, give it fewer layers. If they share a host, "
        "check it for throttling and other jobs. Otherwise even out their shards of the data."
        if lasting
        else "Give the ranks equal work in each step: batch by length (group_by_length, or a "
        "bucketing batch_sampler), or pack sequences to a fixed number of tokens. If the batches "
        "are equal already, the ranks compete for cores or devices.",
        window=case.step_window(int(slowest[step]), step),
    )


def _of_pipeline(case: Case) -> Finding:
    job, stage = case.job, case.trial.stage
    stages, work = np.array(job.steps.stages), case.times(Task.COMPUTE)
    means = {int(number): float(work[stages == number].mean()) for number in np.unique(stages)}
    heaviest = max(means, key=means.__getitem__) if stage is None else stage
    rest = float(np.mean([time for number, time in means.items() if number != heaviest]))
    ends = {max(means): "last", min(means): "first"}
    if stage is None:
        title, advice = (
            "Uneven work across stages and micro-batches",
            "Even out the micro-batches: pack sequences so that the sum of their squared lengths "
            "is alike. Then share the layers by time (Megatron: --pipeline-model-parallel-layout).",
        )
    else:
        flag = "--pipeline-model-parallel-layout"
        flag = f"--decoder-{ends[stage]}-pipeline-num-layers" if stage in ends else flag
        title, advice = (
            f"Stage {stage} has more work than the other stages, which",
            f"Move layers from stage {stage} to the others (Megatron: {flag})."
            + (" The last stage also computes the loss." if ends.get(stage) == "last" else ""),
        )
    worker = int(np.flatnonzero(stages == heaviest)[0])
    best = np.array([work[stages == number].min() for number in stages])
    slow = [job.ranks[other] for other in np.flatnonzero(work > _SLOWER * best)]
    return case.finding(
        "imbalance",
        f"{title} costs",
        [
            f"Stage {heaviest} computes for {case.each(means[heaviest])}, and the mean other stage "
            f"for {units.duration(rest)}.",
            f"Ranks that are slower than others of their stage: {units.listed(slow)}."
            if slow
            else None,
        ],
        change="every computation at its type's mean",
        advice=advice,
        window=case.step_window(worker, len(job.steps.numbers) // 2),
    )
