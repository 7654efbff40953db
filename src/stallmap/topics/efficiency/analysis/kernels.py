"""The kernels of a run's steady steps, with all that is known of each.

Ranks of one job run much the same kernels, so only a few are loaded, and stand for their
neighbours.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model.errors import UsageError
from stallmap.model.profile import Profile
from stallmap.model.trace import RankSpans
from stallmap.readers.work.kernel_names import read_names
from stallmap.readers.work.peaks import Gpu, Peaks, peaks_of
from stallmap.readers.work.table import IS_MATRIX
from stallmap.timeline.span_arrays import NONE, spans_of
from stallmap.topics.efficiency.analysis.origins import HostRanges, origins, with_scopes
from stallmap.topics.efficiency.analysis.tasks import kernel_tasks
from stallmap.topics.replay.analysis import replay
from stallmap.topics.replay.job.job import Job

MOST_RANKS = 4
_AMOUNTS = ("flops", "bytes", "elements", "aligned", "device_ns", "floor_ns")
_KEYS = (
    "phase",
    "module",
    "sort",
    "precision",
    "family",
    "call_name",
    "shapes",
    "call_precision",
    "aligned",
)


@dataclass(frozen=True)
class Kernels:
    job: Job
    peaks: Peaks
    gpu: str | None
    producer: str | None
    members: list[int]
    """The job's members that were loaded."""
    frame: pl.DataFrame
    """Kernels, copies and fills, in order on each stream, without collectives.

    Beside its span's columns, a row has `member`, the job's `task`, what `read_names` and `origins`
    give, `blocks_per_sm`, and its `call` in `work` with that row's columns and its `part` of them.
    """
    work: pl.LazyFrame
    """The rows of `work` that ran on a device in those steps, for every rank."""

    @cached_property
    def device_steps(self) -> int:
        """Divide a total of `frame` by this for one step of one device."""
        return max(1, self.frame.n_unique(["member", "device"])) * len(self.job.steps.numbers)

    @cached_property
    def totals(self) -> pl.DataFrame:
        """Sums over the kernels that are alike in `_KEYS`. `call_ns` is the time of their calls."""
        amounts = {name: pl.col(name) * pl.col("part") for name in ("flops", "bytes", "floor_ns")}
        return (
            self.frame.lazy()
            .filter(_IS_KERNEL)
            .select(
                *_KEYS,
                "duration_ns",
                **amounts,
                call_ns=pl.col("device_ns") * pl.col("part"),
                calls=pl.col("part").fill_null(1),
                known=sum(
                    pl.col(name).is_null().cast(pl.Int8) * 2**n for n, name in enumerate(amounts)
                ),
            )
            .group_by(*_KEYS, "known", maintain_order=True)
            .agg(pl.when(pl.all().count() > 0).then(pl.all().sum()))
            .drop("known")
            .with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
            .collect()
        )

    @cached_property
    def total_ns(self) -> int:
        """Of the kernels, and of the copies within a device."""
        return int(self.totals["duration_ns"].sum())


DOES_MATRIX_WORK = IS_MATRIX.fill_null(False) | pl.col("sort").is_in(["matrix", "attention"])
_IS_KERNEL = (
    (pl.col("kind") == "compute") | (pl.col("sort") == "copy") | pl.col("call").is_not_null()
)


def kernels_of(run: Profile) -> Kernels | None:
    """None for a run without kernels on a timeline."""
    if not run.has_timeline or (runs := run.reduce(kernel_tasks)["runs"]).is_empty():
        return None
    if (replayed := run.memo(replay)) is None:
        return None
    job, parts, with_kernels = (
        replayed.job,
        {p.rank: p for p in run.ranks},
        set(runs["rank"].unique()),
    )
    candidates = [member for member, rank in enumerate(job.ranks) if rank in with_kernels]
    if not candidates:
        return None
    spread = np.linspace(0, len(candidates) - 1, MOST_RANKS).round().astype(int)
    members = sorted({candidates[index] for index in spread})
    frame = pl.concat(_of_member(run, job, m, parts[job.ranks[m]], runs) for m in members)
    if not frame["duration_ns"].sum():
        return None
    ranks = pl.Series(job.ranks, dtype=pl.Int32).implode()
    timed = pl.col("device_ns").is_not_null() & pl.col("rank").is_in(ranks, nulls_equal=True)
    work = run.stored("work").lazy().filter(timed & _in_steady_steps(job))
    return Kernels(
        job,
        _peaks(run),
        run.stated.get("gpu_name"),
        run.stated.get("producer"),
        members,
        frame,
        work,
    )


def _peaks(run: Profile) -> Peaks:
    try:
        stated = Peaks.parse(run.fact("peaks"), run.fact("peaks_basis"))
    except UsageError:  # an export can have been edited
        stated = Peaks({})
    return stated if stated.rates else peaks_of(Gpu(name=run.stated.get("gpu_name")))


def _in_steady_steps(job: Job) -> pl.Expr:
    return pl.col("step").is_in(job.steps.numbers) if job.steps.marked else pl.lit(True)


def _of_member(
    run: Profile, job: Job, member: int, part: RankSpans, runs: pl.DataFrame
) -> pl.DataFrame:
    own = pl.col("rank").eq_missing(part.rank)
    spans, runs, work = spans_of(run, part), runs.filter(own), run.stored("work").filter(own)
    chosen = pl.col("device").is_not_null() & pl.col("kind").is_in(["compute", "memory"])
    steady = spans.frame.select((chosen & _in_steady_steps(job)).arg_true()).to_series()
    rows = steady.to_numpy().astype(np.intp)
    lane = spans.frame["device"].gather(rows).to_numpy(), spans.codes("lane")[rows]
    rows = rows[np.lexsort((spans.start[rows], *lane[::-1]))]
    columns = ("id", "device", "lane", "kind", "name", "step", "start_ns", "duration_ns")
    frame = spans.frame.select(*columns, copied="bytes")[rows]
    run_of = np.searchsorted(runs["first_id"], frame["id"].fill_null(NONE), side="right") - 1
    call = np.full(len(spans) + 1, work.height)
    call[spans.rows_of(work["span_id"])] = np.arange(work.height)
    call[NONE] = work.height
    ranges = HostRanges(spans)
    found = call[ranges.enclosing(rows, call[:-1] < work.height)]
    texts = {
        "family": "family",
        "shapes": "shapes",
        "call_name": "name",
        "call_precision": "precision",
    }
    calls = work.select(
        *_AMOUNTS,
        call="span_id",
        **{key: pl.col(own).cast(pl.Categorical) for key, own in texts.items()},
    )
    calls = pl.concat([calls, calls.clear(1)])[found]
    sources = origins(ranges, rows)
    if work["scope"].count():
        sources = with_scopes(sources, work["scope"].extend_constant(None, 1).gather(found))
    grids, blocks = run.stored("small_grids").filter(own), np.full(len(spans) + 1, np.nan)
    blocks[spans.rows_of(grids["span_id"])] = grids["blocks_per_sm"].to_numpy()
    # XLA's kernels of one call are not tied together, so its longest stands for all of them.
    time = np.bincount(found, frame["duration_ns"].to_numpy())[found]
    return frame.hstack([*read_names(frame["name"]), *sources, *calls]).with_columns(
        member=pl.lit(member, pl.Int32),
        task=pl.Series(job.first_task[member] + runs["task"].to_numpy()[run_of]),
        blocks_per_sm=pl.Series(blocks[rows], nan_to_null=True),
        precision=pl.when(IS_MATRIX)
        .then(pl.coalesce("call_precision", "precision"))
        .otherwise("precision"),
        part=pl.when(pl.col("call").is_not_null()).then(
            pl.col("duration_ns") / pl.Series(time.clip(1))
        ),
    )
