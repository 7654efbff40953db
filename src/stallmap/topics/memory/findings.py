"""A leak, a failed allocation and churn, each with its own fix."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.model.units import counted, listed, size
from stallmap.timeline.stacks import describe, location_in
from stallmap.topics.memory import wording
from stallmap.topics.memory.analysis import by_run
from stallmap.topics.memory.analysis.failures import Failure
from stallmap.topics.memory.analysis.growth import Churn, Leak, churn, leak, leaking_sites
from stallmap.topics.memory.analysis.usage import Usage

_KEEP_LESS = (
    "Find what keeps these tensors: a list, a running sum, a cache or a hook. Keep a number "
    "(`.item()`) or write them out instead. One that is not detached also keeps its whole graph."
)


def findings(profile: Profile) -> list[Finding]:
    found = []
    for run, (own, failed) in profile.memo(by_run).items():
        leaks = sorted(filter(None, map(leak, own)), key=lambda one: -one.bytes_per_step)
        by_cause: dict[str, list[Failure]] = {}
        for failure in failed:
            leaked = any(_of(failure, one.usage) for one in leaks)
            cause = "leak" if leaked and failure.cause != "outside_memory" else failure.cause
            by_cause.setdefault(cause, []).append(failure)
        ended = by_cause.pop("leak", [])
        for on_host in (False, True):
            if alike := [one for one in leaks if (one.usage.device is None) == on_host]:
                found.append(_leak(profile.only(run), alike, ended))
        found += map(_failure, by_cause.values())
        if churns := sorted(filter(None, map(churn, own)), key=lambda one: -one.rounds):
            found.append(_churn(churns))
    return found


def _of(failure: Failure, usage: Usage) -> bool:
    if failure.usage is not None:
        return failure.usage is usage
    same_rank = failure.rank == usage.rank or None in (failure.rank, usage.rank)
    return same_rank and failure.device == usage.device


def _finding(parts: Sequence[Usage | Failure], evidence: Iterator[str], **more: Any) -> Finding:
    """One finding for all the devices with one cause. Its figures are those of the first."""
    ranks = tuple(sorted({part.rank for part in parts if part.rank is not None}))
    lines = list(evidence)
    if len(parts) > 1:
        lines.append(f"The same goes for {counted(len(parts) - 1, 'more device')}.")
    return Finding(
        kind="memory",
        run=parts[0].run,
        basis="measured",
        evidence=tuple(lines),
        rank=ranks[0] if len(ranks) == 1 else None,
        ranks=ranks,
        device=parts[0].device,
        section="memory",
        **more,
    )


def _failure(alike: list[Failure]) -> Finding:
    failure = alike[0]
    return _finding(
        alike,
        wording.evidence(failure),
        cause=failure.cause,
        severity="fatal",
        title=wording.title(failure),
        advice=wording.advice(failure),
        caveat=wording.caveat(failure),
        location=failure.place,
    )


def _leak(run: Profile, leaks: list[Leak], ended: list[Failure]) -> Finding:
    first, usage = leaks[0], leaks[0].usage
    sites = leaking_sites(usage)
    place = location_in(sites[0]) if sites else None
    where = wording.origin(sites[0]) if sites and (place or sites[0]["site"]) else None
    failure = next((failure for failure in ended if _of(failure, usage)), None)
    return _finding(
        [one.usage for one in leaks],
        _leak_evidence(run, first, sites, failure),
        cause="leak",
        severity="fatal",
        title=f"Memory leaks on {usage.label}: {size(first.bytes_per_step)} a step"
        + (f", from {where}" if where else ""),
        advice=_KEEP_LESS + ("" if place else " `stallmap record --memory` shows the line."),
        caveat=None
        if failure
        else f"This assumes that the growth of these {first.steps:,} steps goes on. A buffer that "
        "fills up, or is cleared later, looks the same.",
        location=place,
    )


def _leak_evidence(
    run: Profile, found: Leak, sites: list[dict[str, Any]], failure: Failure | None
) -> Iterator[str]:
    usage, rate = found.usage, found.bytes_per_step
    yield (
        f"What stays alive between steps grew from {size(found.first_bytes)} to "
        f"{size(found.last_bytes)} over {counted(found.steps, 'step')}, in "
        f"{os.path.basename(usage.source)}."
    )
    if sites:
        kept = (f"{size(site['bytes'])} from {wording.origin(site)}" for site in sites)
        yield f"Each step keeps {listed(kept, 3)}."
        if usage.blocks is None and sites[0]["file"]:
            yield f"That line is where the function starts; {sites[0]['site'] or 'it'} allocates."
    if failure:
        yield f"No steps are left: a request for {size(failure.requested)} failed."
    elif capacity := _capacity(run, usage):
        # The last whole step's peak, since an earlier one had less leaked beneath it.
        last = usage.events.filter(step=usage.step_ends["step"][-1])["live_bytes"].to_numpy().max()
        left = max(0, capacity - int(last)) // rate
        yield f"At this rate its {size(capacity)} last at most {counted(left, 'more step')}."
    else:
        yield (
            f"The file does not give the capacity. Each GiB that is still free lasts "
            f"{units.number(round(2**30 / rate, 1))} steps."
        )


def _capacity(run: Profile, usage: Usage) -> int | None:
    stated = run.fact("machine_memory_bytes" if usage.device is None else "gpu_memory_bytes")
    return int(stated) if stated and stated.isdecimal() else None


def _churn(churns: list[Churn]) -> Finding:
    first = churns[0]
    place = location_in(first.emptier) if first.emptier else None
    steps = f", in {counted(first.steps, 'step')}" if first.steps else ""
    lines = [
        f"{size(first.released_bytes)} went back to the driver in {first.rounds:,} rounds{steps}, "
        "and memory was taken from it again after each. Each release waits for the device."
    ]
    if first.emptier:
        lines.append(f"`empty_cache` released it{f', at {describe(place)}' if place else ''}.")
        advice = "Remove `torch.cuda.empty_cache()` from the loop: it frees nothing that is in use."
    else:
        advice = (
            "If the loop calls `torch.cuda.empty_cache()`, remove that. Otherwise the device is so "
            f"full that allocations fail and are retried: set {wording.EXPANDABLE}, or use a "
            "slightly smaller batch."
        )
    return _finding(
        [one.usage for one in churns],
        iter(lines),
        cause="churn",
        title=f"The allocator of {first.usage.label} keeps releasing memory and taking it back",
        advice=advice,
        location=place,
    )
