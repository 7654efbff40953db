"""GPUs whose clock is low under load, or which are throttled."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.gpu_gauges import CLOCK
from stallmap.model.profile import Profile
from stallmap.topics.history.analysis import SlowGpu, gpu_health, history
from stallmap.topics.history.analysis.gpus import FAULTS
from stallmap.topics.history.analysis.ties import coinciding_shift, straggler

SECTION = "gpus"
_MOST = 8


def findings(run: Profile) -> Iterator[Finding]:
    if health := run.memo(gpu_health):
        several = health.summary["source"].n_unique() > 1
        worst = sorted(health.slow, key=lambda gpu: -(gpu.deficit or 0) * gpu.share)
        yield from (_finding(run, health.summary, gpu, several) for gpu in worst[:_MOST])


def _finding(run: Profile, summary: pl.DataFrame, gpu: SlowGpu, name_log: bool) -> Finding:
    name = f"GPU {gpu.device}" + f" in {os.path.basename(gpu.source)}" * name_log
    deficit = gpu.deficit if (gpu.deficit or 0) >= 0.01 else None
    slower = (
        f"runs {deficit:.0%} slower than {'the others' if gpu.has_peers else 'it can'}"
        if deficit
        else ""
    )
    throttled = f"is throttled by {FAULTS[gpu.fault]}" if gpu.fault else ""
    behind, shift, steps = straggler(run, gpu), coinciding_shift(run, gpu), run.memo(history)
    gain = deficit and deficit * gpu.share
    if shift and steps:
        gain = shift.cost_ns / steps.wall_ns
    return Finding(
        kind="hardware",
        cause="throttled" if gpu.fault else "slow_clock",
        title=f"{name} {' and '.join(filter(None, [throttled, slower])) or 'has a low clock'}",
        run=run.runs[0],
        basis="measured" if shift else "bound",
        gain=gain,
        caveat=None
        if shift or not gain
        else "The gain assumes that every step waits for this GPU, and is bound by its clock.",
        evidence=tuple(filter(None, [_clock(gpu), *_ties(run, gpu), _state(summary, gpu)])),
        advice=f"{_fix(gpu)} To see what the other ranks lose by it, run "
        "`stallmap record -o DIR -- COMMAND` with the GPU log in DIR.",
        device=gpu.device,
        rank=behind.rank if behind else None,
        section=SECTION,
    )


def _clock(gpu: SlowGpu) -> str:
    when = f"For {gpu.share:.0%} of its busy time"
    if gpu.since_ns is not None:
        when += f", from {datetime.fromtimestamp(gpu.since_ns // 10**9, UTC):%H:%M:%S}"
    if not (gpu.clock and gpu.usual_clock):
        return f"{when}, the driver holds its clock down."
    usual = "the others have" if gpu.has_peers else "it otherwise has"
    return f"{when}, its clock is {gpu.clock:,.0f} MHz, where {usual} {gpu.usual_clock:,.0f} MHz."


def _ties(run: Profile, gpu: SlowGpu) -> Iterator[str]:
    if behind := straggler(run, gpu):
        last = (
            f", and it is last at {behind.last_share:.0%} of collectives"
            if behind.last_share
            else ""
        )
        yield (
            f"Rank {behind.rank} runs on a GPU of that number. It computes for "
            f"{units.duration(behind.compute_ns)} a step, the others for "
            f"{units.duration(behind.others_ns)}{last}."
        )
    steps = run.memo(history)
    if shift := coinciding_shift(run, gpu):
        yield f"Steps became {shift.change:.0%} slower at that time, at step {shift.step:,}."
    elif steps and gpu.share > 0.95 and (slower := [s for s in steps.shifts if s.change > 0]):
        yield (
            "It was slow all along, so it holds back the whole run, and does not explain the "
            f"slowdown at step {slower[0].step:,}."
        )


def _state(summary: pl.DataFrame, gpu: SlowGpu) -> str:
    said = [
        f"The driver gives {why} for {share:.0%} of its busy time."
        for why, share in gpu.reasons.items()
        if why in FAULTS or share > 0.5
    ]
    own = summary.filter(source=gpu.source, device=gpu.device)
    others = summary.filter(pl.col("device") != gpu.device, source=gpu.source)
    if hottest := own["max_temperature"][0]:
        rest = others.select(pl.col("max_temperature").max()).item()
        said.append(
            f"It reaches {hottest:.0f} °C" + (f", and the others {rest:.0f} °C." if rest else ".")
        )
    if _is_pinned(gpu) and own["max_clock_mhz"][0] == gpu.clock:
        said.append("Its clock never goes higher, even when idle.")
    return " ".join(said)


def _is_pinned(gpu: SlowGpu) -> bool:
    return gpu.share > 0.95 and gpu.slow[CLOCK].max() == gpu.clock


def _fix(gpu: SlowGpu) -> str:
    if gpu.fault:
        part = "cooling" if FAULTS[gpu.fault] == "heat" else "power supply and cooling"
        return f"Keep the job off this node, and have its {part} checked."
    if _is_pinned(gpu):
        return (
            f"Its clock looks locked. Reset it with `nvidia-smi -i {gpu.device} -rgc` and `-rac`, "
            "or keep the job off this node."
        )
    return (
        f"Run `nvidia-smi -i {gpu.device} -q -d PERFORMANCE,POWER,CLOCK` under load to see what "
        "limits it, or keep the job off this node."
    )
