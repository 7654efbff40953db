"""How much of a run the timeline explains. A replay that misses a dependency still reproduces the
recording, so its error cannot show this."""

from dataclasses import dataclass

import polars as pl

from stallmap.model.notice import Notice
from stallmap.model.units import counted, share
from stallmap.timeline.run import RunTimeline
from stallmap.timeline.span_arrays import NONE

LEAST_SHARE = 0.05
"""Of the time or of the launches. A smaller gap could not hide a finding."""
LEAST_LOST = 3


@dataclass(frozen=True)
class Coverage:
    ranks: int
    ranks_tied: int
    collectives: int
    """In the steady steps, without those of a group of one."""
    collectives_matched: int
    calls_not_recognised: int
    launches: int
    launches_with_kernels: int
    blocked_ns: int
    blocked_explained_ns: int
    """The time in synchronising calls for which the awaited work is known."""


def coverage(timeline: RunTimeline) -> Coverage:
    counts, calls = _counts(timeline), _calls(timeline)
    return Coverage(
        ranks=len(timeline.clocks.tied),
        ranks_tied=int(timeline.clocks.tied.sum()),
        collectives=calls.height,
        collectives_matched=int(calls["met"].sum()),
        calls_not_recognised=counts["unrecognised"] * (timeline.world_size > 1),
        launches=counts["launches"],
        launches_with_kernels=counts["launches"] - counts["lost"],
        blocked_ns=counts["blocked_ns"],
        blocked_explained_ns=counts["blocked_ns"] - counts["unexplained_ns"],
    )


def gaps(timeline: RunTimeline) -> list[Notice]:
    """Where coverage is too poor to trust a gain."""
    known, counts, said = coverage(timeline), _counts(timeline), {}
    unmatched = _calls(timeline).filter(~pl.col("met"))
    time = float(unmatched["transfer_ns"].sum()) / known.ranks / timeline.steady_lengths.sum()
    if known.calls_not_recognised:
        said["unrecognised"] = (
            f"{counted(known.calls_not_recognised, 'call')} to collectives, such as nccl: or "
            "c10d:: ranges, led to no work that is known as communication, so a late rank or a "
            "slow link cannot be seen. Record the device too, or name that work with "
            "--comm-pattern."
        )
    elif known.ranks_tied < known.ranks and time >= LEAST_SHARE:
        said["untied"] = (
            f"no matched collective ties {known.ranks - known.ranks_tied:,} of its "
            f"{known.ranks:,} ranks to the first, so it is unknown who waits for whom. Record the "
            "same steps of one job on every rank, and name its collectives with --comm-pattern."
        )
    elif known.ranks == timeline.world_size > 1 and time >= LEAST_SHARE:
        said["unmatched"] = (
            f"{unmatched.height:,} of {known.collectives:,} collectives, {share(time)} of the "
            "time, have no partner on another rank, so waiting in them looks like transfer."
        )
    if counts["lost"] >= max(LEAST_LOST, LEAST_SHARE * known.launches):
        said["lost"] = (
            f"{counts['lost']:,} kernel launches ({share(counts['lost'] / known.launches)}) have "
            "no kernel. Unless they were captured into a graph, the profiler lost kernels and idle "
            "time is overstated: record fewer steps, so that its buffers do not fill."
        )
    if (blind := counts["unexplained_ns"] / max(counts["span_ns"], 1)) >= LEAST_SHARE:
        said["blocked"] = (
            f"for {share(blind)} of the time the host is in synchronising calls that end with no "
            "recorded work, so it is unknown what they wait for."
        )
    if (held := counts["profiler_ns"] / known.ranks / timeline.steady_lengths.sum()) >= LEAST_SHARE:
        said["profiler"] = (
            f"the profiler's own work, such as requests for buffers, holds the device up for "
            f"{share(held)} of the time. The job does not pay that without it."
        )
    return [Notice(text, code) for code, text in said.items()]


def _counts(timeline: RunTimeline) -> dict[str, int]:
    counts = timeline.tables["counts"].drop("run", "rank").sum().row(0, named=True)
    in_steps = ("launches", "lost", "profiler_ns")
    return counts | {name: int(timeline.steps.steady(name).sum()) for name in in_steps}


def _calls(timeline: RunTimeline) -> pl.DataFrame:
    return timeline.calls.filter(pl.col("step") != NONE, pl.col("group_size").ne_missing(1))
