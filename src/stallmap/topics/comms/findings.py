"""Findings for communication logs that have no timeline to replay, so every gain is a bound."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import polars as pl

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.topics.comms import analysis as comms
from stallmap.topics.comms.analysis import Communication, messages
from stallmap.topics.comms.links import slow_link

LEAST_COMM_SHARE = 0.10
LEAST_GAIN = 0.01
LEAST_PLANNED_SMALL_CALLS = 16

_finding = partial(Finding, basis="bound", section="comms")
_ADVICE = {
    "dp": "Hide it behind computation (Megatron: --overlap-grad-reduce, --overlap-param-gather; "
    "DeepSpeed: overlap_comm), reduce gradients in bf16, or accumulate more micro-batches a step.",
    "tp": "Lower --tensor-model-parallel-size if memory allows, keep each group inside one host, "
    "or overlap it with --tp-comm-overlap.",
    "ep": "Keep each expert group inside one host (--expert-model-parallel-size), or send fewer "
    "tokens with --moe-router-topk or --moe-expert-capacity-factor.",
    "pp": "Sends include waiting for the neighbouring stage: use more micro-batches a step, or "
    "interleave stages with --num-layers-per-virtual-pipeline-stage.",
}
_OTHER_ADVICE = (
    "Overlap it with computation, send less, or compare its bus bandwidth with nccl-tests on the "
    "same hosts."
)


def findings(profile: Profile) -> list[Finding]:
    found: list[Finding] = []
    for _, run in profile.each_run() if comms.has_collectives(profile) else ():
        if run.is_sequential and comms.has_collectives(run):
            result = run.memo(comms.communication)
            found += [*_largest(run, result), *_latency_bound(result), *_stalls(run, result)]
        elif run.stated.get("benchmark"):
            found += slow_link(run)
    return found


def notices(profile: Profile) -> list[Notice]:
    said = []
    for name, run in profile.each_run() if comms.has_collectives(profile) else ():
        check = run.memo(comms.bandwidth_check)
        if check is None or not check.disagreeing:
            continue
        row = check.examples.row(0, named=True)
        kind, column = ("bus", "busbw") if row["busbw"] is not None else ("algorithm", "algbw")
        size = check.implied_group_size
        text = (
            "the file's own bandwidth disagrees with its sizes, times and group sizes on "
            f"{check.disagreeing:,} of {units.counted(check.checked, 'row')}"
            + (f", as if every group had {size} ranks" if size else "")
            + f". The {row['op']} on line {row['line']} has a {kind} bandwidth of "
            f"{units.bandwidth(row[column])}, where the file says "
            f"{row[f'reported_{column}_gbps']}. Every bandwidth shown is recomputed."
        )
        said.append(Notice(text, "bandwidth", name))
    return said


def _named(row: Mapping[str, Any]) -> str:
    return f"{row['op']} on {row['group_name']}" if row["group_name"] else str(row["op"])


def _advice(row: Mapping[str, Any]) -> str:
    group = row["group_name"] or ""
    family = "dp" if "dp" in group.split("_") else group.partition("_")[0]
    return f"Start with {_named(row)}. {_ADVICE.get(family, _OTHER_ADVICE)}"


def _largest(run: Profile, result: Communication) -> Iterator[Finding]:
    """Which collectives take the steady step's time."""
    times = result.step_times
    if times is None:
        yield from _largest_without_steps(result)
        return
    steady = times.steps.filter(~pl.col("warmup"))["step"]
    calls = run.memo(comms.rated_calls).filter(pl.col("step").is_in(steady.implode()))
    # Stages run side by side, so the busiest one bounds the gain.
    busiest = messages.totals(calls, "rank").top_k(1, by="total_ns")
    if busiest.is_empty() or not busiest["total_ns"][0]:
        return
    rank, wall = busiest["rank"][0], times.steady.total_ns
    share = min(1.0, busiest["total_ns"][0] / wall)
    if share < LEAST_COMM_SHARE:
        return
    top = messages.by_operation(calls.filter(pl.col("rank").eq_missing(rank))).head(4).to_dicts()
    evidence = [
        f"{_named(row)}: {units.duration(row['total_ns'] / len(steady))} a step "
        f"({units.share(row['total_ns'] / wall)}) in "
        f"{units.counted(round(row['calls'] / len(steady)), 'call')}."
        for row in top
        if row["total_ns"]
    ]
    evidence.append(
        f"The mean of {units.counted(len(steady), 'step')} without warm-up is "
        f"{units.duration(times.steady.mean_ns)}. The bound is all of their communication hidden."
    )
    bare = result.totals.compute_ns is None
    yield _finding(
        kind="communication",
        cause="exposed",
        title=f"Communication takes {units.share(share)} of a step"
        + (" in this log without computation" if bare else "")
        + f", led by {_named(top[0])}",
        run=result.run,
        rank=rank if result.totals.ranks > 1 else None,
        gain=share,
        evidence=tuple(evidence),
        advice=_advice(top[0]),
    )


def _largest_without_steps(result: Communication) -> Iterator[Finding]:
    timed = bool(result.totals.comm_ns)
    share, total = ("time_share", "total_ns") if timed else ("byte_share", "total_bytes")
    top = result.by_operation.filter(pl.col(share) > 0).head(3).to_dicts()
    if not top:
        return
    what = "communication time" if timed else "planned bytes"
    lines = (
        f"{_named(row)}: {units.show(row[total], 'ns' if timed else 'bytes')} "
        f"({units.share(row[share])}) in {units.counted(row['calls'], 'call')}."
        for row in top
    )
    yield _finding(
        kind="communication",
        cause="exposed",
        title=f"{_named(top[0])} has {units.share(top[0][share])} of the {what}",
        run=result.run,
        evidence=(*lines, "No step has a time, so no gain is predicted."),
        advice=_advice(top[0]),
    )


def _latency_bound(result: Communication) -> Iterator[Finding]:
    small, times = result.latency_bound, result.step_times
    calls = float(small["calls"].sum())
    gain = None if times is None else float(small["saving_ns"].sum()) / times.steady.mean_ns
    if (calls < LEAST_PLANNED_SMALL_CALLS) if gain is None else (gain < LEAST_GAIN):
        return
    evidence = [
        f"{_named(row)}: {row['calls']:,.0f} calls a step of at most {units.size(row['max_bytes'])}"
        + (
            f", each paying {units.duration(row['latency_ns'])} of latency."
            if row["latency_ns"]
            else "."
        )
        for row in small.head(4).to_dicts()
    ]
    if gain is not None:
        evidence.append("The bound is each operation's small calls sent as one message a step.")
    yield _finding(
        kind="communication",
        cause="small_messages",
        title=f"{calls:,.0f} small collectives a step are latency-bound, and worth fusing",
        run=result.run,
        gain=gain and min(1.0, gain),
        evidence=tuple(evidence),
        advice="Pack tensors that are ready together into one buffer and one call (DDP: "
        "bucket_cap_mb; DeepSpeed: reduce_bucket_size, allgather_bucket_size), or raise "
        "--micro-batch-size. Calls that depend on each other cannot be fused.",
    )


def _stalls(run: Profile, result: Communication) -> Iterator[Finding]:
    times = result.step_times
    if times is None:
        return
    for warmup, wall in ((False, times.steady), (True, times.all)):
        steps = times.steps.filter(pl.col("warmup") == warmup)["step"]
        stalls = result.stalls.filter(pl.col("step").is_in(steps.implode()))
        if stalls.is_empty():
            continue
        worst = stalls.row(0, named=True)
        stalls = stalls.filter(pl.col("rank").eq_missing(worst["rank"]))
        lost = int(stalls["excess_ns"].sum())
        if lost / wall.total_ns < LEAST_GAIN:
            continue
        evidence = [
            f"Line {row['line']}, step {row['step']}: {_named(row)}, "
            f"{units.show(row['bytes'], 'bytes')}, took {units.duration(row['duration_ns'])}; "
            f"its median is {units.duration(row['median_ns'])}."
            for row in stalls.head(3).to_dicts()
        ]
        when = "in warm-up, once" if warmup else f"in {units.counted(wall.steps, 'step')}"
        if warmup:
            evidence.insert(
                0, f"The bound holds for these {wall.steps} steps, and fades in a longer run."
            )
        yield _finding(
            kind="pause",
            cause="stalled_collective",
            title=f"{units.counted(stalls.height, 'stalled collective')} cost "
            f"{units.duration(lost)} {when}",
            run=result.run,
            rank=worst["rank"],
            gain=min(1.0, lost / wall.total_ns),
            evidence=tuple(evidence),
            advice="NCCL usually sets up a group's connections at its first call. Leave warm-up "
            "out of benchmarks, or make one call on each group during set-up."
            if warmup
            else "A collective lasts until its last rank arrives. Trace all ranks around this step "
            "to find the late one, and check NCCL_DEBUG=WARN output for network retries.",
            window_ns=_window(run, worst["rank"], worst["span_id"]),
            window_rank=worst["rank"],
        )


def _window(run: Profile, rank: int | None, span_id: int | None) -> tuple[int, int] | None:
    for part in run.ranks:
        if part.rank == rank:
            for span in part.load().filter(pl.col("id") == span_id).iter_rows(named=True):
                return span["start_ns"], span["start_ns"] + span["duration_ns"]
    return None
