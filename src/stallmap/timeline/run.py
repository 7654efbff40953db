"""All ranks of a run on one clock. Get it with `run.memo(run_timeline)`."""

from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model.profile import Profile
from stallmap.model.trace import Reduced
from stallmap.timeline.clocks import Clocks
from stallmap.timeline.matching import (
    MAY_LEAVE_EARLY,
    POINT_TO_POINT,
    with_exchanges,
    with_meetings,
    without_impossible,
)
from stallmap.timeline.reduction import reduce_rank
from stallmap.timeline.shared_steps import SharedSteps


class RunTimeline:
    def __init__(self, tables: Reduced, world_size: int | None) -> None:
        self.tables = tables
        self.steps = steps = SharedSteps(tables["steps"])
        self.world_size = max(world_size or 0, len(steps.ranks))
        calls = steps.of_members(tables["calls"]).drop("run")
        member = steps.members(calls)
        calls = calls.with_columns(
            member=member, step=steps.positions(member, calls["step"].to_numpy())
        )
        calls = with_meetings(calls, stepped=steps.marked)
        self.clocks = clocks = Clocks(
            calls, steps.start_ns[:, 0], np.median(steps.end_ns - steps.start_ns)
        )
        aligned = {n: clocks.aligned(calls[n].to_numpy(), member) for n in ("start", "end")}
        self.calls = _split(
            with_exchanges(without_impossible(calls.with_columns(**aligned))), self.world_size
        )
        """With `wait_ns` and `transfer_ns`, and whether it was `last` and saw its `whole` group."""
        self.lengths = steps.lengths(clocks)
        self.steady_lengths = self.lengths[len(steps.warm_up) :].astype(np.float64)

    @property
    def step_ns(self) -> float:
        """The step time that every figure refers to. Without steps, the recording's length."""
        return float(self.steady_lengths.mean())

    def total(self, count: str) -> int:
        """One of the reducer's `counts`, over all ranks."""
        return int(self.tables["counts"][count].sum())

    def offset_of(self, rank: int | None) -> int:
        """How far its clock is ahead, where collectives tell."""
        if rank not in self.steps.ranks:
            return 0
        member = self.steps.ranks.index(rank)
        return int(self.clocks.offsets[member] * self.clocks.tied[member])

    @cached_property
    def windows(self) -> pl.DataFrame:
        """Each processor's breakdown of each steady step.

        A processor is a device, or the training thread in a run without any.
        """
        rows = self.steps.of_members(self.tables["windows"])
        steady = pl.col("step").is_in(self.steps.numbers) if self.steps.marked else pl.lit(True)
        on_host = pl.col("device").is_null()
        return rows.filter(steady, on_host == on_host.all())

    @property
    def input_wait_ns(self) -> int:
        """How long the mean processor stands idle in the mean step, for want of data."""
        return round(float(self.windows["idle_input_ns"].sum()) / max(self.windows.height, 1))


def run_timeline(run: Profile) -> RunTimeline | None:
    """None where the run has no stretch of real time."""
    return run.memo(as_laid_out) if run.has_timeline else None


def as_laid_out(run: Profile) -> RunTimeline | None:
    """Also for a log without timestamps, whose spans were laid end to end."""
    tables: Reduced = run.reduce(reduce_rank)
    if tables["steps"].is_empty():
        return None
    if len(run.ranks) > 1 and run.stated.get("step_source") in ("optimizer", "repetition"):
        tables = _numbered_alike(tables)
    timeline = RunTimeline(tables, run.stated.get("world_size"))
    return timeline if timeline.step_ns > 0 else None


def _numbered_alike(tables: Reduced) -> Reduced:
    """Steps that each rank counted from its own beginning get the numbers of those beside them."""
    ranks = tables["steps"].filter("marked").partition_by("rank")
    if not ranks:
        return tables
    ends, shifts = max(ranks, key=len)["end_ns"].to_numpy(), {}
    for own in ranks:
        end = own["end_ns"].to_numpy()
        nearest = np.searchsorted(ends[:-1] + np.diff(ends) // 2, end)
        beside = 2 * np.abs(ends[nearest] - end) < end - own["start_ns"].to_numpy()
        if 2 * beside.sum() > len(end):  # otherwise its clock is too far off to tell
            shifts[own["rank"][0]] = int(np.median((nearest - own["step"].to_numpy())[beside]))
    step = pl.col("step") + pl.col("rank").replace_strict(shifts, default=0, return_dtype=pl.Int64)
    return {**tables, **{name: tables[name].with_columns(step) for name in ("steps", "windows")}}


def _split(calls: pl.DataFrame, world_size: int) -> pl.DataFrame:
    """A call waits until the last rank has arrived. The rest of it is the transfer."""
    start, end, latest, met = (pl.col(name) for name in ("start", "end", "latest", "met"))
    size = (
        pl.when(POINT_TO_POINT | pl.col("exchange"))
        .then(2)
        .otherwise(pl.col("group_size").fill_null(world_size))
    )
    calls = calls.with_columns(met=pl.col("meeting").is_not_null()).with_columns(
        latest=pl.when(met).then(start.max().over("meeting")),
        whole=(met & (pl.len().over("meeting") >= size)) | (pl.col("group_size") == 1),
    )
    calls = calls.with_columns(
        pl.col("whole").fill_null(False), joins=met & (~MAY_LEAVE_EARLY | (end >= latest))
    )
    begins = pl.when("joins").then(latest).otherwise(start).max().over("member", "piece")
    return calls.with_columns(
        transfer_ns=(end - begins).clip(0),
        wait_ns=pl.min_horizontal(begins, end) - start,
        last=met & (start == latest) & ((start == latest).sum().over("meeting") == 1),
    )
