"""Who comes late to collectives, and how much of their time is waiting."""

import polars as pl

from stallmap.timeline.matching import POINT_TO_POINT
from stallmap.timeline.span_arrays import NONE
from stallmap.topics.replay.job.job import Job

SMALL_BYTES = 64 * 1024
"""Such a message takes the latency of a link, whatever its bandwidth."""
MANY_CALLS = 8
"""This many small messages in a step are worth fusing."""
_QUICK_NS = 2_000_000
_CLEARLY = 1.4


def measured_calls(job: Job) -> pl.DataFrame:
    """The calls of the measured steps. A fused send and receive share their time."""
    share = pl.col("wait_ns", "transfer_ns") / pl.len().over("transfer")
    return job.calls.filter(pl.col("step") != NONE).with_columns(share)


def jittery_calls(job: Job) -> pl.DataFrame:
    """A step's few small collectives on host threads, with `jitter_ns` beyond their best time.

    That time is the wait for a core, which no change to the communication would save.
    """
    transfer, best = pl.col("transfer_ns"), pl.col("best_ns")
    calls = job.calls.filter("on_host", "whole", pl.col("step") != NONE)
    calls = calls.with_columns(best_ns=transfer.median().over("meeting"))
    calls = calls.with_columns(
        best.min().over("series", pl.when(pl.col("bytes").is_null()).then("turn"))
    )
    # Sizes are recorded only with shapes. Without them, a message is small if it can be quick.
    calls = calls.filter((pl.col("bytes") <= SMALL_BYTES).fill_null(best <= _QUICK_NS))
    few = pl.len().over("member", "step") < MANY_CALLS
    return calls.filter(few).with_columns(jitter_ns=(transfer - best).clip(0))


def by_rank(job: Job) -> pl.DataFrame:
    """A row for each member, the most often last first. Times are means a step.

    `last` counts only collectives: a pipeline's senders are last by design.
    """
    steps, shared = len(job.steps.numbers), pl.col("met") & ~POINT_TO_POINT
    totals = (
        measured_calls(job)
        .group_by("member")
        .agg(
            (pl.col("wait_ns", "transfer_ns").sum() / steps),
            collectives=shared.sum(),
            last=(pl.col("last") & shared).sum(),
        )
    )
    clocks = {"offset_ns": job.timeline.clocks.offsets, "tied": job.timeline.clocks.tied}
    ranks = pl.DataFrame({"rank": job.ranks, **clocks})
    return (
        ranks.with_columns(member=pl.int_range(pl.len(), dtype=pl.Int32))
        .join(totals, on="member", how="left")
        .with_columns(
            pl.col("wait_ns", "transfer_ns", "collectives", "last").fill_null(0),
            offset_ns=pl.when("tied").then("offset_ns"),
        )
        .sort("last", "wait_ns", "member", descending=[True, False, False])
    )


def by_operation(job: Job) -> pl.DataFrame:
    """Calls and times a step on the mean rank, the longest transfer first."""
    each = len(job.steps.numbers) * len(job.ranks)
    by_size = pl.col("transfer_ns").sort_by("bytes")
    return (
        measured_calls(job)
        .group_by("op")
        .agg(
            calls=pl.len() / each,
            # Of the call in which the middle of the time is spent.
            bytes=pl.col("bytes").sort().filter(2 * by_size.cum_sum() >= by_size.sum()).first(),
            wait_ns=pl.when(pl.col("met").any()).then(pl.col("wait_ns").sum() / each),
            transfer_ns=pl.col("transfer_ns").sum() / each,
            unsplit_ns=pl.col("transfer_ns").filter(~pl.col("whole")).sum() / each,
        )
        .sort("transfer_ns", "op", descending=[True, False])
    )


def latecomer(job: Job) -> str | None:
    """A sentence on the rank that is last most often, unless ranks simply take turns."""
    ranks = by_rank(job)
    top, counts = ranks.row(0, named=True), ranks["last"].to_numpy()
    if len(counts) < 2 or top["last"] <= max(counts[1], _CLEARLY * counts.mean()):
        return None
    return (
        f"Rank {top['rank']} arrives last most often: at {top['last']:,} of its "
        f"{top['collectives']:,} collectives."
    )
