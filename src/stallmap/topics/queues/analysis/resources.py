"""How long the consumer waited for batches, and whether the CPU has room for more workers."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from stallmap.topics.queues.analysis.pipeline import Pipeline, Stage

NEGLIGIBLE_WAIT = 0.02
"""A consumer that waits for less of its time is not held back by its input."""
BUSY_MACHINE = 0.8
"""With more of the machine in use, and less than a core idle, there is no room for a worker."""
_WAITING_WORKER = 0.15
"""A worker that uses less of a core mostly waits, even allowing for a crowded machine."""

Limit = Literal["waiting", "cpu", "machine", "one-core"]
"""What a slow operator's workers are short of."""


@dataclass(frozen=True, kw_only=True)
class BatchTimes:
    batches: int
    fetch_ns: float | None
    push_ns: float | None
    total_ns: float | None
    wait_share: float | None
    """The share of the time, after the first batch, that the consumer spent waiting for data."""
    host_empty_share: float | None
    """The share of the batches that were not ready when they were asked for."""
    host_full_share: float | None
    device_empty_share: float | None


@dataclass(frozen=True, kw_only=True)
class CpuUse:
    cores: int | None
    machine_share: float | None
    process_share: float | None
    """Of the whole machine."""


def batch_times(pipeline: Pipeline) -> BatchTimes:
    host, device = pipeline.values("host_queue_size"), pipeline.values("device_queue_size")
    capacity = pipeline.mean("host_queue_capacity")
    # With a device queue, the host's wait overlaps training, and only the device's is a loss.
    waits = pipeline.gauge("device_wait" if len(device) else "batch_fetch")
    return BatchTimes(
        batches=max(len(pipeline.values("batch_fetch")), len(host), len(device)),
        fetch_ns=pipeline.mean("batch_fetch"),
        push_ns=pipeline.mean("batch_push"),
        total_ns=pipeline.mean("batch_total"),
        wait_share=_wait_share(waits),
        host_empty_share=share_of(host == 0),
        host_full_share=share_of(host >= capacity) if capacity else None,
        device_empty_share=share_of(device == 0),
    )


def share_of(mask: pl.Series) -> float | None:
    return int(mask.sum()) / len(mask) if len(mask) else None


def cpu_use(pipeline: Pipeline) -> CpuUse:
    cores, idle = pipeline.mean("cpu_count"), pipeline.mean("machine_cpu_idle")
    return CpuUse(
        cores=round(cores) if cores else None,
        machine_share=None if idle is None else 1 - idle / 100,
        process_share=_summed(pipeline, "process_cpu", None),
    )


def stage_cores(pipeline: Pipeline, stage: int) -> float | None:
    """How many cores an operator's workers keep busy."""
    return _summed(pipeline, "stage_cpu", stage)


def item_time(pipeline: Pipeline, stage: Stage) -> float | None:
    """The time between an operator's items with all its workers busy, where it was timed."""
    time = pipeline.mean("stage_time", stage.id)
    return None if time is None else time / max(1, stage.workers or 1)


def worker_limit(pipeline: Pipeline, stage: Stage) -> Limit | None:
    """`machine` and `one-core` mean that more workers will not help. None is unknown."""
    used, machine = stage_cores(pipeline, stage.id), cpu_use(pipeline)
    if used is None:
        return None
    workers = max(1, stage.workers or 1)
    # Threads behind one lock, such as Python's, add up to a core however many they are.
    locked = workers > 1 and 0.8 <= used <= 1.1
    if used / workers < _WAITING_WORKER and not locked:
        return "waiting"
    if machine.machine_share is None:
        return None
    idle_cores = (1 - machine.machine_share) * (machine.cores or 0)
    if machine.machine_share > BUSY_MACHINE and idle_cores < 1:
        return "machine"
    return "one-core" if locked else "cpu"


def _summed(pipeline: Pipeline, prefix: str, stage: int | None) -> float | None:
    means = [pipeline.mean(prefix + suffix, stage) for suffix in ("", "_user", "_system")]
    known = [mean for mean in means if mean is not None]
    return sum(known) / 100 if known else None


def _wait_share(waits: pl.DataFrame) -> float | None:
    timed = waits.drop_nulls("time_ns")
    elapsed = timed["time_ns"][-1] - timed["time_ns"][0] if timed.height else 0
    return min(1.0, max(0.0, float(timed["value"][1:].sum()) / elapsed)) if elapsed > 0 else None
