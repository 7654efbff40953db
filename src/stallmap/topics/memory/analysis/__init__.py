"""Each device's memory, from snapshots and from traces."""

from collections.abc import Iterator
from typing import Any

from stallmap.model.profile import Profile
from stallmap.topics.memory.analysis import traces
from stallmap.topics.memory.analysis.failures import Failure, failures
from stallmap.topics.memory.analysis.usage import Usage

_TABLES = ("memory_events", "allocations", "memory_blocks")
_OF_SNAPSHOTS = (
    "requested_bytes",
    "inactive_bytes",
    "inactive_split_bytes",
    "largest_inactive_bytes",
)


def usages(profile: Profile) -> list[Usage]:
    """A snapshot's history says more than a trace of the same device, and takes its place."""
    snapshots = list(_snapshots(profile))
    known = {(usage.run, usage.rank or 0, usage.device) for usage in snapshots if usage.peak}
    traced = (u for u in traces.usages(profile) if (u.run, u.rank or 0, u.device) not in known)
    return [*snapshots, *traced]


def by_run(profile: Profile) -> dict[str, tuple[list[Usage], list[Failure]]]:
    """Each run's devices and failed allocations. Runs that failed come first."""
    devices = profile.memo(usages)
    runs: dict[str, tuple[list[Usage], list[Failure]]] = {}
    for failure in failures(profile.table("memory_errors"), devices):
        runs.setdefault(failure.run, ([], []))[1].append(failure)
    for usage in devices:
        runs.setdefault(usage.run, ([], []))[0].append(usage)
    return runs


def _snapshots(profile: Profile) -> Iterator[Usage]:
    tables = [profile.table(name) for name in _TABLES]
    parts = [rows.partition_by("run", "source", "rank", "device", as_dict=True) for rows in tables]
    for key in {**parts[2], **parts[0]}:
        events, allocations, blocks = (
            part.get(key, rows.clear()) for part, rows in zip(parts, tables, strict=True)
        )
        run, source, rank, device = key
        yield Usage(run, source, rank, device, events, allocations.clone, blocks)


def summary(profile: Profile) -> list[dict[str, Any]]:
    """The `memory` key of a report."""
    return [
        {
            "run": usage.run,
            "source": usage.source,
            "rank": usage.rank,
            "device": usage.device,
            **dict.fromkeys(_OF_SNAPSHOTS),
            **usage.end_state(),
            "peak_bytes": usage.peak and usage.peak["live_bytes"],
            "peak_reserved_bytes": usage.peak and usage.events["reserved_bytes"].max(),
        }
        for usage in profile.memo(usages)
    ]
