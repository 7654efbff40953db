"""Findings from totals alone. Without a timeline nothing can be replayed, so every gain is a bound.

A run lasts at least as long as its GPU works, so a share of GPU time bounds a share of the run.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.report.kernel_names import brief_name
from stallmap.topics.kernels.analysis.gpu_summary import work_totals

LEAST_COPY_SHARE = 0.20
LEAST_COMM_SHARE = 0.10
LEAST_HOTSPOT_SHARE = 0.50
LEAST_CALLS = 100
"""Fewer launches or waits are a test program's, or a start-up's."""
LONGEST_WORK_BETWEEN_WAITS_NS = 100_000
MOST_RUNS = 3
"""With more, each cause is told once, by the run that is typical of it."""

Totals = Mapping[str, Any]
_finding = partial(Finding, run=None, basis="bound", section="gpu")
_NO_TIMELINE = "Totals show neither overlap nor idle time, so the real gain may be far smaller."


def findings(profile: Profile) -> list[Finding]:
    if profile.stored("ops").is_empty():
        return []
    replayed = {part.run for part in profile.ranks}
    runs = [run for run in profile.memo(work_totals).to_dicts() if run["run"] not in replayed]
    found: list[Finding] = []
    for rule in _RULES:
        cases = [replace(case, run=run["run"]) for run in runs if (case := rule(run))]
        found += (
            cases if len(cases) <= 1 or len(runs) <= MOST_RUNS else [_typical(cases, len(runs))]
        )
    return sorted(found, key=lambda finding: -(finding.gain or 0))


def _typical(cases: list[Finding], runs: int) -> Finding:
    cases = sorted(cases, key=lambda finding: finding.gain or 0)
    low, middle, high = cases[0], cases[(len(cases) - 1) // 2], cases[-1]
    spread = f"{len(cases):,} of {runs:,} runs show this; the figures are those of {middle.run}."
    if low.gain is not None and high.gain is not None and high.gain - low.gain > 0.001:
        spread += (
            f" Bounds range from {units.share(low.gain)} to {units.share(high.gain)} ({high.run})."
        )
    return replace(middle, evidence=(spread, *middle.evidence))


def _transfer(run: Totals) -> Finding | None:
    copied, device = run["to_device_ns"] + run["to_host_ns"], run["device_ns"]
    if copied < LEAST_COPY_SHARE * device:
        return None
    ways = (("to the GPU", run["to_device_ns"]), ("to the host", run["to_host_ns"]))
    moved = units.listed(f"{units.duration(ns)} {way}" for way, ns in ways if ns)
    kernels = f"kernels take {units.duration(run['compute_ns'])}"
    evidence = [
        f"{units.counted(run['copies'], 'copy', 'copies')}: {moved}; "
        f"{kernels if run['kernel_names'] else 'no kernel is listed'}."
    ]
    title = f"Copies between host and GPU take {units.share(copied / device)} of GPU time"
    if (run["longest_call_ns"] or 0) > 2 * device:
        call = f"One {units.shorten(run['longest_call'], 40)} takes"
        return _finding(
            kind="transfer",
            title=f"{title}, in a recording that is mostly start-up",
            evidence=(
                *evidence,
                f"{call} {units.duration(run['longest_call_ns'])}, far longer than all GPU work. "
                "The copies may load the model once, so no gain is predicted.",
            ),
            advice="Profile steady steps only: pass --profile-from-start off to nvprof, or "
            "--capture-range=cudaProfilerApi to nsys, and call cudaProfilerStart after warm-up. "
            "If the copies remain, keep data on the GPU, or copy it from pinned memory.",
        )
    if run["copies"] > 2 and (run["longest_copy_ns"] or 0) > copied / 2:
        longest = units.duration(run["longest_copy_ns"])
        evidence.append(f"One copy takes {longest}. If it is set-up, it fades in a longer run.")
    return _finding(
        kind="transfer",
        title=title,
        # Without a kernel there is no work to hide them behind: the copies are the job.
        gain=copied / device if run["kernel_names"] else None,
        evidence=(*evidence, _NO_TIMELINE),
        advice="Keep data on the GPU between steps, and copy the rest from pinned memory on its "
        "own stream (PyTorch: pin_memory=True and .to(device, non_blocking=True)). If these copies "
        "load the model, start the profiler later, with cudaProfilerStart.",
    )


def _migration(run: Totals) -> Finding | None:
    # Kernels stall on their page faults, so this time is mostly inside theirs.
    share = min(1.0, (run["migration_ns"] or 0) / run["device_ns"])
    if share < LEAST_COPY_SHARE:
        return None
    return _finding(
        kind="transfer",
        title=f"Moving unified memory takes {units.duration(run['migration_ns'])}, against "
        f"{units.duration(run['device_ns'])} of GPU work",
        gain=share,
        evidence=(f"Pages moved in {run['migrations']:,.0f} transfers.", _NO_TIMELINE),
        advice="Move managed buffers before their kernels with cudaMemPrefetchAsync, mark shared "
        "ones with cudaMemAdvise, and keep the host from touching them between launches.",
    )


def _communication(run: Totals) -> Finding | None:
    share = run["comm_ns"] / run["device_ns"]
    if share < LEAST_COMM_SHARE:
        return None
    return _finding(
        kind="communication",
        cause="exposed",
        title=f"Collectives take {units.share(share)} of GPU time",
        gain=share,
        evidence=(
            f"Their kernels take {units.duration(run['comm_ns'])}, and the others "
            f"{units.duration(run['compute_ns'])}.",
            "A collective's time includes waiting for the last rank, so the cause may lie there.",
            _NO_TIMELINE,
        ),
        advice="Record a timeline of every rank (`stallmap record`, or `nsys export --type "
        "sqlite`) to tell transfer from waiting. If it is transfer, overlap it (DDP: "
        "bucket_cap_mb) or reduce in bf16.",
    )


def _launch(run: Totals) -> Finding | None:
    launching, device = run["launch_ns"], run["device_ns"]
    # Launches also block when their queue is full, but then the GPU has more work than they take.
    if run["launches"] < LEAST_CALLS or not run["kernels"] or launching <= device:
        return None
    return _finding(
        kind="launch",
        title="Launching kernels takes longer than running them",
        gain=launching / (launching + device),
        evidence=(
            f"{run['launches']:,} launches take {units.duration(launching)} without the slowest, "
            f"and all GPU work {units.duration(device)}.",
            f"The mean kernel runs for {units.duration(run['compute_ns'] / run['kernels'])}.",
            "The bound is launches that cost nothing and overlapped nothing. Profiling slows them.",
        ),
        advice="Give each kernel more work with a larger batch, fuse kernels (torch.compile), or "
        'replay them as a CUDA graph (mode="reduce-overhead").',
    )


def _sync(run: Totals) -> Finding | None:
    # PyTorch waits after each blocking upload, as when it loads weights. That is `transfer`'s.
    waits = run["waits"] - run["uploads"]
    if waits < LEAST_CALLS or run["device_ns"] / waits > LONGEST_WORK_BETWEEN_WAITS_NS:
        return None
    return _finding(
        kind="sync",
        title=f"The host waits for the GPU after every "
        f"{units.duration(run['device_ns'] / waits)} of its work",
        evidence=(
            f"{run['waits']:,} calls synchronise, for {units.counted(run['kernels'], 'kernel')}.",
            "The GPU may idle after each. Only a timeline shows how long, so no gain is predicted.",
        ),
        advice="Synchronise once a step: move .item(), .cpu() and cudaDeviceSynchronize out of "
        "inner loops, and copy with non_blocking=True.",
    )


def _hotspot(run: Totals) -> Finding | None:
    share = (run["top_ns"] or 0) / run["device_ns"]
    if share < LEAST_HOTSPOT_SHARE:
        return None
    calls = f" in {units.counted(run['top_calls'], 'call')}" if run["top_calls"] else ""
    return _finding(
        kind="hotspot",
        cause="kernel",
        title=f"{brief_name(run['top_name'])} takes {units.share(share)} of GPU time",
        evidence=(
            f"{units.shorten(run['top_name'], 160)}: {units.duration(run['top_ns'])}{calls}.",
            "Nothing in the totals shows that it could be faster, so no gain is predicted.",
        ),
        advice="If the GPU is busy throughout, tune this kernel first. Nsight Compute (ncu) shows "
        "how near it is to the GPU's limits.",
        section="ops",
    )


_RULES: tuple[Callable[[Totals], Finding | None], ...] = (
    _transfer,
    _migration,
    _communication,
    _launch,
    _sync,
    _hotspot,
)
