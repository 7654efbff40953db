"""The verdict on a recording: what it lacks, what that hides, and how to record it better."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.model.reading import APART_NS
from stallmap.model.units import counted, duration, listed, ranges, share
from stallmap.timeline.coverage import LEAST_LOST, LEAST_SHARE, gaps
from stallmap.timeline.reduction import reduce_rank
from stallmap.timeline.run import RunTimeline, run_timeline

LEAST_STALLED_SHARE = 0.10
LEAST_DRIFT = 1e-4
"""Clocks that are left to themselves drift by less."""


class _Advice(NamedTuple):
    kernels: str = "Record the device's activity too."
    calls: str = "Record the host's activity too."
    steps: str = "Name the range that marks a step with --step-name."
    longer: str = "Record five steps or more, after warm-up."
    for_gpus: bool = False
    """The profiler is not used on jobs without one."""


_ADVICE = {
    "pytorch": _Advice(
        kernels="Add ProfilerActivity.CUDA to `activities`, and look for CUPTI errors in the log.",
        calls="Add ProfilerActivity.CPU to `activities`.",
        steps="Give the profiler a `schedule` and call its step() after each step, name your own "
        "range with --step-name, or use `stallmap record`.",
        longer="Record more, with schedule(wait=5, warmup=2, active=5) or `stallmap record`.",
    ),
    "xla": _Advice(
        kernels="Check that the profiler can load CUPTI or ROCm's tracer.",
        steps="Wrap each step in a StepTraceAnnotation, or name a range with --step-name.",
    ),
    "nsys": _Advice(
        kernels="Run `nsys profile --trace=cuda,nvtx`, and check that the capture covers training.",
        calls="Run `nsys profile --trace=cuda,nvtx`, and export all tables.",
        steps="Put an NVTX range around each step, and name it with --step-name.",
        for_gpus=True,
    ),
}
"""By the fact `producer`."""


def notices(profile: Profile) -> list[Notice]:
    """Runs that share a fault share its warning."""
    if not profile.ranks:
        return []
    runs_by_fault: dict[Notice | str, list[str]] = {}
    for name, run in profile.each_run():
        if not run.has_timeline:
            continue
        counts, timeline = run.reduce(reduce_rank)["counts"], run.memo(run_timeline)
        advice = _ADVICE.get(run.stated.get("producer") or "", _Advice())
        if not counts["on_host"].sum():
            advice = advice._replace(steps="Steps are ranges on the host, which was not recorded.")
        faults = [*_ranks(run), *_kernels(run, counts, advice), *_steps(run, advice), *_ends(run)]
        if timeline:
            faults += [*_left_out(timeline), *_clocks(timeline), *(g.text for g in gaps(timeline))]
        for fault in faults:
            runs_by_fault.setdefault(fault, []).append(name)
    return [Notice.at(listed(runs, 3), fault) for fault, runs in runs_by_fault.items()]


def _ranks(run: Profile) -> Iterator[str]:
    present = sorted({part.rank for part in run.ranks if part.rank is not None})
    stated = run.facts.filter(name="world_size")["value"].cast(pl.Int64, strict=False).drop_nulls()
    size = max([*stated, present[-1] + 1 if len(present) > 1 else 0])
    if not present or len(present) >= size or run.stated.get("ranks_sampled"):
        return
    missing = ranges(sorted(set(range(min(size, 2**20))) - set(present)))
    verb = "rank {} is" if size - len(present) == 1 else "ranks {} are"
    yield (
        f"{verb.format(missing)} missing ({len(present):,} of {size:,} are here), so time spent "
        "waiting for a slow one looks like communication. Record every rank, and put the files "
        "in one folder."
    )


def _kernels(run: Profile, counts: pl.DataFrame, advice: _Advice) -> Iterator[Notice | str]:
    total = counts.drop("run", "rank").sum().row(0, named=True)
    if not total["kernels"]:
        signs = (total["calls"], run.stated.get("gpu_name"), run.stated.get("backend") == "nccl")
        if (advice.for_gpus or any(signs)) and not run.stated.get("device_unusable"):
            yield Notice(
                "no kernels were captured, so the GPU's use is unknown, which is not the same as "
                f"zero. {advice.kernels}",
                hides_all=True,
            )
        return
    if without := counts.filter(kernels=0)["rank"].to_list():
        yield f"no kernels were captured on {_named(without)}. {advice.kernels}"
    if not total["linked"] and run.stated.get("producer"):
        yield (
            "its kernels have no launch calls, so they cannot be tied to operators, and idle time "
            f"may be charged to the wrong cause or to none. {advice.calls}"
        )
    inferred = run.stated.get("step_source") == "repetition"
    if inferred and total["lost_outside"] >= max(LEAST_LOST, LEAST_SHARE * total["calls"]):
        yield (
            f"{total['lost_outside']:,} launches before or after the inferred steps have no "
            "kernel. The profiler lost kernels there, so that part is left out."
        )
    if (stalled := total["stalled_ns"] / max(1, total["span_ns"])) >= LEAST_STALLED_SHARE:
        yield (
            f"for {share(stalled)} of the time the device shows nothing, for over 1 ms at once, "
            "although work is queued. Kernels are probably missing from the recording, or another "
            "process shares the GPU, so idle time is overstated. Record on a GPU of the job's own, "
            "and without CUDA graphs if it uses them."
        )


def _steps(run: Profile, advice: _Advice) -> Iterator[str]:
    timeline = run.memo(run_timeline)
    stub = timeline.steps.stub if timeline else None
    steps = run.steps.drop_nulls("duration_ns").filter(pl.col("step").ne_missing(stub))
    count = steps["step"].n_unique()
    if count == 0:
        yield f"no steps are marked, so the recording is analysed as a whole. {advice.steps}"
    elif run.stated.get("step_source") == "repetition":
        yield (
            f"no steps are marked, so {count:,} were inferred from the repeating sequence of work. "
            f"What comes before the first is left out. {advice.steps}"
        )
    elif count == 1:
        yield f"it has one step only, which may be warm-up or otherwise unusual. {advice.longer}"
    each = dict(steps.group_by("rank").len().iter_rows())
    short = [part.rank for part in run.ranks if each.get(part.rank, 0) < count]
    if short and len(run.ranks) > 1 and run.stated.get("step_source") != "repetition":
        yield (
            f"some of its {counted(count, 'step')} are missing on {_named(short)}, so ranks cannot "
            "be compared there. Give every rank the same schedule."
        )


def _left_out(timeline: RunTimeline) -> Iterator[str]:
    steps = timeline.steps
    reasons = [
        f"{'step' if len(numbers) == 1 else 'steps'} {ranges(numbers)}, {why}"
        for numbers, why in (
            (steps.incomplete, "where the profiler lost kernels"),
            (
                steps.disturbed,
                "where the profiler's own work, such as a request for a buffer, held the device up",
            ),
        )
        if numbers
    ]
    if reasons:
        remedy = " Record fewer steps, after a warm-up, so that its buffers do not fill."
        yield (
            f"left out: {'; '.join(reasons)}. The figures are those of the other "
            f"{counted(len(steps.numbers), 'step')}.{remedy * bool(steps.incomplete)}"
        )


def _clocks(timeline: RunTimeline) -> Iterator[str]:
    clocks, ranks = timeline.clocks, timeline.steps.ranks
    rates = np.abs(clocks.rates - np.quantile(clocks.rates, 0.5, method="lower") * (len(ranks) > 2))
    if drifting := [ranks[member] for member in np.flatnonzero(rates >= LEAST_DRIFT)]:
        yield (
            f"the clock of {_named(drifting)} drifts by up to {rates.max() * 1e6:,.0f} ppm. That "
            "is corrected from the collectives. Check the hosts' time service."
        )
    if (apart := int(np.ptp(clocks.offsets))) >= APART_NS:
        yield (
            f"by their clocks its ranks were recorded {duration(apart)} apart. Their steps agree, "
            "so they are taken for one job with a wrong clock. If a file is left from another run, "
            "remove it: who waits for whom is then wrong."
        )


def _ends(run: Profile) -> Iterator[str]:
    cut = run.facts.filter(name="cut_off", value="True")["rank"].to_list()
    if cut:
        where = f" on {_named(cut)}" if len(run.ranks) > 1 else ""
        yield (
            f"the recording is cut off{where}. Profilers write events by type and not by time, so "
            "any step may lack some, and idle time may be overstated. Let the job finish writing "
            "the trace before it exits, and check the free space."
        )


def _named(ranks: Sequence[int | None]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {listed(sorted(ranks, key=lambda rank: rank or 0))}"
