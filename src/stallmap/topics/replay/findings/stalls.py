"""Findings about the time in which training stands still: `input` and `pause`."""

import numpy as np

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.topics.replay.findings.case import Case, described
from stallmap.topics.replay.graph.host_chain import COLLECTION, SAVING
from stallmap.topics.replay.graph.tasks import COMMUNICATION, DEVICE_WORK, HOST_WORK, LOADING, Task
from stallmap.topics.replay.job.pauses import SIDES

_LOADERS = {
    "_SingleProcessDataLoaderIter": (
        "It loads in the training process: num_workers is 0.",
        "Set num_workers on the DataLoader (start with 4 a rank), with persistent_workers=True, "
        "and pin_memory=True for a GPU.",
    ),
    "_MultiProcessingDataLoaderIter": (
        "It has worker processes, and they do not keep up.",
        "Raise num_workers if cores are free, and prefetch_factor if only some batches are late. "
        "Otherwise make each sample cheaper: decode and resize ahead of time, or read from a "
        "faster disk.",
    ),
    "IteratorGetNext": (
        None,
        "End the tf.data pipeline with .prefetch(tf.data.AUTOTUNE), and set num_parallel_calls on "
        "its map and interleave.",
    ),
}
_OTHER_LOADER = "Load batches ahead in other processes: raise num_workers and prefetch_factor."
_SAVE = (
    "Save in the background with torch.distributed.checkpoint.async_save (Megatron: --async-save), "
    "or less often (--save-interval)."
)
_COLLECT = (
    "Call gc.freeze() after set-up, or gc.disable() with gc.collect() at the same step on every "
    "rank (Megatron: --manual-gc)."
)


def slow_input(case: Case) -> Finding:
    job, worker = case.job, case.trial.worker
    waits = case.times(*LOADING)
    slowest = int(waits.argmax()) if worker is None else worker
    _, window = case.longest(job.of_kind(*LOADING) & (job.worker == slowest))
    names = " ".join(case.names(slowest, window, "input"))
    setting, advice = next((v for k, v in _LOADERS.items() if k in names), (None, _OTHER_LOADER))
    if len(waits) == 1:
        wait = f"Training waits {case.each(waits[0])} for data."
    else:
        wait = (
            f"Rank {job.ranks[slowest]} waits {case.each(waits[slowest])} for data, and the median "
            f"other rank {units.duration(float(np.median(np.delete(waits, slowest))))}."
        )
        if worker is not None:
            advice += (
                f" Check rank {job.ranks[worker]}'s shard of the data, its disk and its cores."
            )
    guessed = not job.of_kind(Task.INPUT).any()
    if guessed:
        setting = "No range is named as a loader. The host launches nothing, then uploads a batch."
    return case.finding(
        "input",
        f"The data loader{case.on_rank} costs",
        [
            " ".join(filter(None, [wait, setting])),
            None if worker is None else case.others_wait(worker),
        ],
        change="no wait for data",
        advice=advice,
        window=window,
        bound="the time before an upload may be other host work" if guessed else None,
    )


def pause(case: Case) -> Finding:
    job, pauses = case.job, case.replay.pauses
    lost = pauses.total
    worker = int(lost.sum(axis=1).argmax()) if case.trial.worker is None else case.trial.worker
    step = int(lost[worker].argmax())
    long = np.flatnonzero(lost.max(axis=0) >= lost.max() / 4)
    numbers = [job.steps.numbers[index] for index in long]
    parts = [pauses.labelled, *pauses.excess]
    kinds = [(Task.PAUSE,), *SIDES][int(np.argmax([part[worker, step] for part in parts]))]
    _, window = case.longest(job.of_kind(*kinds) & (job.worker == worker) & (job.step == step))
    subject, doing, advice = _explained(case, kinds, worker, step, window)
    gaps = set(np.diff(numbers).tolist())
    rhythm = f", every {gaps.pop()} steps" if len(numbers) > 2 and len(gaps) == 1 else ""
    when = (
        f"{len(long):,} of {units.counted(lost.shape[1], 'step')} pause "
        f"({units.listed(numbers)}{rhythm.replace(', every 1 steps', '')}), each for about "
        f"{units.duration(float(np.median(lost.max(axis=0)[long])))}."
    )
    if len(long) == 1:
        when = (
            f"Step {numbers[0]} pauses for {units.duration(lost.max())}. It is the only one of "
            f"{lost.shape[1]:,}, so over a whole run the gain depends on how often it recurs."
        )
    return case.finding(
        "pause",
        f"{subject}{case.on_rank} cost",
        [when, doing],
        change="the long steps like the typical one",
        advice=advice,
        window=window,
    )


def _explained(
    case: Case, kinds: tuple[Task, ...], worker: int, step: int, window: tuple[int, int]
) -> tuple[str, str | None, str]:
    """What to call the pause, what the rank did in it, and the advice."""
    job = case.job
    if kinds == COMMUNICATION:
        name = next(iter(case.names(worker, window, "comm")), "a collective")
        return (
            "Stalled collectives",
            f"The time is in {units.shorten(name)}.",
            "A collective lasts until its last rank arrives. Record every rank to see if one "
            "pauses; if none does, run with NCCL_DEBUG=WARN and look for network retries.",
        )
    if kinds == (Task.PAUSE,):
        names = case.names(worker, window, "annotation", "host")
        saves = [name for name in names if SAVING.search(name)]
        name = next(iter(saves or filter(COLLECTION.search, names)), "a labelled range")
        doing = f"The time is in {units.shorten(name)}."
        return ("Checkpoints", doing, _SAVE) if saves else ("Garbage collections", doing, _COLLECT)
    tasks, calm = job.of_kind(*kinds), np.flatnonzero(case.replay.pauses.total[worker] == 0)
    extra = case.detail.activity(worker, tasks & (job.step == step), 1)
    if len(calm):
        extra = extra.beyond(case.detail.activity(worker, tasks & (job.step == calm[-1]), 1))
    names_text = described(extra)
    doing_text = (
        names_text and f"In step {job.steps.numbers[step]} the extra time is in {names_text}."
    )
    advice = {
        HOST_WORK: "Look for what the training loop does in those steps only. If it saves a "
        "checkpoint, use torch.distributed.checkpoint.async_save; if it logs or evaluates, do that "
        "less often; if it does nothing, suspect garbage collection and call gc.freeze() after "
        "set-up. `stallmap record` labels saves and collections.",
        DEVICE_WORK: "The device has more to do in those steps. If it evaluates, do that less "
        "often; if their batches are longer, cap the tokens in a batch; if the same kernels are "
        "slower, check `nvidia-smi -q -d PERFORMANCE` for throttling.",
    }
    return "Pauses", doing_text, advice[kinds]
