"""What a slow GPU has to do with the steps and the traces of its run."""

from dataclasses import dataclass

import polars as pl

from stallmap.model.profile import Profile
from stallmap.timeline.run import run_timeline
from stallmap.topics.history.analysis.gpus import SlowGpu
from stallmap.topics.history.analysis.history import Shift, history

_NEAR_NS = 30 * 10**9
_ZONE_NS = 1800 * 10**9
"""nvidia-smi prints local time and a job may print UTC. Zones differ by half hours."""
_LONGER = 1.05


@dataclass(frozen=True)
class Straggler:
    rank: int
    compute_ns: float
    others_ns: float
    last_share: float | None
    """Of the collectives that it met others at."""


def coinciding_shift(run: Profile, gpu: SlowGpu) -> Shift | None:
    """The slowdown that began when the GPU's clock fell."""
    steps = run.memo(history)
    if steps is None or gpu.since_ns is None:
        return None
    for shift in steps.shifts:
        ended = shift.after["end_ns"][0]
        if ended is not None and shift.change > 0:
            near = _NEAR_NS + 3 * shift.after_ns * shift.after["steps"][0]
            apart = abs(ended - gpu.since_ns)
            zones = round(apart / _ZONE_NS) if near < _ZONE_NS / 20 else 0
            if zones <= 28 and abs(apart - zones * _ZONE_NS) <= near:
                return shift
    return None


def straggler(run: Profile, gpu: SlowGpu) -> Straggler | None:
    """The traced rank on a device of that number, if its kernels take longest."""
    if (timeline := run.memo(run_timeline)) is None:
        return None
    ranks = (
        timeline.windows.drop_nulls(["rank", "device"])
        .group_by("rank", "device")
        .agg(pl.col("compute_ns").mean())
        .sort("compute_ns", "rank", descending=True)
    )
    if ranks.height < 2:
        return None
    rank, device, compute = ranks.row(0)
    # A rank that is shown only its own GPU calls it 0.
    device = rank if ranks["device"].n_unique() == 1 else device
    others = ranks.slice(1).select(pl.col("compute_ns").median()).item()
    if device != gpu.device or compute < _LONGER * others:
        return None
    met = timeline.calls.filter("met", pl.col("rank") == rank)
    return Straggler(rank, compute, others, met.select(pl.col("last").mean()).item())
