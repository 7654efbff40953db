"""Findings about a host and its device: `launch`, `sync`, `transfer` and `hotspot`."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.timeline.work import DOWNLOAD, UPLOAD
from stallmap.topics.replay.findings.case import Case, described
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job import arrivals
from stallmap.topics.replay.job.activity import UNLABELLED

_HOST_ADVICE = {
    r"(?i)(cuda|hip)\w*(Malloc|Free|HostAlloc)": "Memory is allocated in the step. Set "
    "PYTORCH_ALLOC_CONF=expandable_segments:True, and do not call torch.cuda.empty_cache().",
    r"(?i)compile|dynamo|inductor|ModuleLoad": "Code is compiled in the step. Record after "
    "warm-up, and if it goes on, find out why with TORCH_LOGS=recompiles.",
    r"(?i)^optimizer": "Use the optimizer's fused=True or foreach=True.",
}
_OTHER_HOST = (
    "Move that work out of the step, into the DataLoader's workers or onto the device, or do it "
    "less often."
)
_MAYBE_SET_UP = " With no other step to compare, this may be set-up or compilation."
_ASKS_FOR_A_VALUE = re.compile(r"item|local_scalar|is_nonzero")


def launch(case: Case) -> Finding:
    job = case.job
    saved = job.by_step(job.tasks["dispatch_ns"].to_numpy(), job.step >= 0)
    worker = int(saved.sum(axis=1).argmax())
    window = case.step_window(worker, int(np.argsort(saved[worker])[saved.shape[1] // 2]))
    kernels = case.detail.during(worker, *window).filter(
        pl.col("device").is_not_null(), pl.col("kind") == "compute"
    )
    length, count = kernels["duration_ns"].to_numpy(), max(kernels.height, 1)
    return case.finding(
        "launch",
        "The host launches kernels too slowly to keep the device busy, which costs",
        [
            f"{'A step' if job.steps.marked else 'The recording'} has "
            f"{units.counted(kernels.height, 'kernel')}, one every "
            f"{units.duration((window[1] - window[0]) / count)}, and the median one "
            f"runs for {units.duration(float(np.median(length)) if len(length) else 0)}.",
            "Profiling slows each launch, most of all with_stack and record_shapes, so compare the "
            "step's time with that of a run without it.",
            arrivals.latecomer(job),
        ],
        change="each kernel launched in time",
        advice='Use torch.compile(mode="reduce-overhead") or CUDA graphs, the optimizer\'s '
        "fused=True, or a larger batch_size.",
        window=window,
    )


def sync(case: Case) -> Finding:
    job = case.job
    waits = job.of_kind(Task.SYNC)
    worker, window = case.longest(waits)
    own = np.flatnonzero(waits & (job.worker == worker))
    steps = len(job.steps.numbers)
    blocked = float((job.tasks["end_ns"] - job.tasks["start_ns"]).gather(own).sum()) / steps
    callers = _callers(case, worker, int(np.median(job.step[own])))
    values = not callers or any(_ASKS_FOR_A_VALUE.search(name) for name in callers)
    return case.finding(
        "sync",
        "The host waits for the device and then leaves it idle, which costs",
        [
            f"The host is blocked for {case.each(blocked)}, in "
            f"{units.counted(max(round(len(own) / steps), 1), 'synchronising call')}. After each, "
            "the device has nothing queued.",
            f"The calls come from {units.listed(callers, 4)}." if callers else None,
        ],
        change="no synchronisation",
        advice=(
            "Keep values on the device: call .item(), .cpu() or print on a tensor only every few "
            "steps. "
            if values
            else "Remove torch.cuda.synchronize(), copy with non_blocking=True, and avoid "
            "operators whose shape depends on data, such as nonzero. "
        )
        + 'torch.cuda.set_sync_debug_mode("warn") names each line that synchronises.',
        window=window,
    )


def _callers(case: Case, worker: int, step: int) -> list[str]:
    """The operators around one step's blocking calls, the most frequent first."""
    spans = case.detail.during(worker, *case.step_window(worker, step))
    calls = spans.filter(pl.col("device").is_null(), pl.col("kind") == "sync")
    operators = spans.filter(pl.col("kind") == "host").select(parent="id", caller="name")
    named = calls.join(operators, on="parent", how="left").select(
        pl.coalesce("caller", "name").cast(pl.String).alias("name")
    )
    counts = named.drop_nulls().group_by("name").len().sort("len", "name", descending=[True, False])
    return [f"{units.shorten(name, 60)} ({count:,})" for name, count in counts.iter_rows()]


def transfer(case: Case) -> Finding:
    job = case.job
    copies = job.of_kind(Task.COPY)
    worker, window = case.longest(copies)
    names = case.names(worker, window, "memory")
    name = next((n for n in names if UPLOAD.search(n) or DOWNLOAD.search(n)), "a copy")
    count = (copies & (job.worker == worker)).sum() / len(job.steps.numbers)
    if DOWNLOAD.search(name):
        advice = (
            "Keep results on the device and fetch them less often, or copy them into pinned memory "
            "with non_blocking=True."
        )
    elif "pinned" in name.lower():
        advice = (
            "The memory is pinned already. Copy the next batch on its own torch.cuda.Stream with "
            "non_blocking=True, and send less: keep what is reused on the device, and convert "
            "uint8 to float there."
        )
    else:
        advice = (
            "Set pin_memory=True on the DataLoader, copy with .to(device, non_blocking=True), and "
            "convert uint8 to float on the device."
        )
    return case.finding(
        "transfer",
        "Copies between host and device cost",
        [
            f"Summed over all lanes, bulk copies take {case.each(case.times(Task.COPY)[worker])} "
            f"in {units.counted(max(round(count), 1), 'call')}. The longest is "
            f"{units.shorten(name)}, at {units.duration(window[1] - window[0])}."
        ],
        change="the copies hidden",
        advice=advice,
        window=window,
    )


def host_code(case: Case) -> Finding:
    job = case.job
    times = job.by_step(job.recorded.durations, job.of_kind(Task.STRETCH))
    worker = int(times.sum(axis=1).argmax())
    step = int(
        np.argsort(times[worker])[(np.count_nonzero(times[worker] == 0) + times.shape[1]) // 2]
    )
    tasks = job.of_kind(Task.STRETCH) & (job.worker == worker) & (job.step == step)
    activity = case.detail.activity(worker, tasks, 1)
    top = max(activity.names, key=activity.names.__getitem__, default=UNLABELLED)
    advice = next((a for name, a in _HOST_ADVICE.items() if re.search(name, top)), _OTHER_HOST)
    names, once = described(activity), len(job.steps.numbers) == 1
    when = f"In step {job.steps.numbers[step]} it" if job.steps.marked else "It"
    finding = case.finding(
        "hotspot",
        "Host code that leaves the device idle costs",
        [
            f"For {case.each(float(times[worker].mean()))}, the host launches nothing for a "
            "millisecond or more at a time." + _MAYBE_SET_UP * once,
            names and f"{when} is then in {names}.",
        ],
        change="that code taking no time",
        advice=advice + " Record with with_stack=True to see the line." * (top == UNLABELLED),
        window=case.longest(tasks)[1],
        bound="some of that work may be needed",
    )
    if job.steps.marked:
        return finding
    return replace(
        finding,
        title=f"The device waits for host code for {case.trial.gain:.0%} of the recording",
        gain=None,
        evidence=finding.evidence[: 1 + bool(names)],
        advice=f"Record a few marked steps after warm-up, to see if it recurs. {finding.advice}",
    )


def conversions(case: Case) -> Finding:
    job = case.job
    spent = job.tasks["conversion_ns"].to_numpy()
    worker, window = case.longest(job.step >= 0, spent)
    time = job.by_step(spent, job.step >= 0)[worker].mean()
    return case.finding(
        "hotspot",
        "Kernels that only change the layout of tensors cost",
        [f"nchwToNhwc and nhwcToNchw run around the convolutions for {case.each(time)}."],
        change="no conversions",
        advice="Convert the model and its inputs with .to(memory_format=torch.channels_last).",
        window=window,
    )
