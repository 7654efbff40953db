"""Why an allocation failed, from the figures at that moment and never from PyTorch's advice."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from stallmap.model.finding import Location
from stallmap.timeline.stacks import location_in
from stallmap.topics.memory.analysis.usage import Usage

_OUTSIDE_SHARE = 0.2
_RECOVERED_AFTER = 100
"""Allocations. cuDNN tries workspaces that do not fit, and goes on with smaller ones."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The sizes are bytes. A message that was cut short lacks some, and a snapshot has no total."""

    run: str
    rank: int | None
    device: int | None
    requested: int
    free: int | None
    allocated: int | None
    idle: int | None
    """Reserved by PyTorch, but not allocated."""
    total: int | None = None
    private: int | None = None
    allowed: int | None = None
    process: int | None = None
    others: str | None = None
    place: Location | None = None
    usage: Usage | None = None
    event: int | None = None

    @property
    def reserved(self) -> int:
        return (self.allocated or 0) + (self.idle or 0)

    @property
    def outside(self) -> int | None:
        """What the device holds beyond this process's allocator."""
        if self.total is None or self.free is None or self.allocated is None:
            return None
        return max(0, self.total - self.free - self.reserved)

    @property
    def room(self) -> int:
        """What the allocator could still take from the driver."""
        free = self.free or 0
        return free if self.allowed is None else max(0, min(free, self.allowed - self.reserved))

    @property
    def capped(self) -> bool:
        """Only the process's own limit stood in the way."""
        return self.room < self.requested <= (self.free or 0)

    @property
    def cause(self) -> str:
        if not self.capped and (self.outside or 0) > _OUTSIDE_SHARE * (self.total or 0):
            return "outside_memory"
        covered = self.idle and self.room + self.idle >= self.requested
        return "fragmentation" if covered else "full"

    @property
    def capacity(self) -> int:
        """The most that the allocator could have held."""
        return self.reserved + self.room


def failures(errors: pl.DataFrame, usages: list[Usage]) -> list[Failure]:
    """A message and a snapshot of one failure are joined: each knows what the other does not."""
    seen = [failure for usage in usages for failure in _in_history(usage)]
    found = []
    for told in _in_logs(errors):
        same = next((other for other in seen if _alike(told, other)), None)
        if same:
            seen.remove(same)
            told = replace(told, usage=same.usage, event=same.event, place=same.place or told.place)
        found.append(told)
    return found + seen


def _alike(told: Failure, seen: Failure) -> bool:
    """A message rounds its size, and gives that of the segment that the request needed."""
    ranks = None in (told.rank, seen.rank) or told.rank == seen.rank
    near = abs(told.requested - seen.requested) <= 0.01 * seen.requested + 20 * 2**20
    return (told.run, told.device) == (seen.run, seen.device) and ranks and near


def _in_logs(errors: pl.DataFrame) -> Iterator[Failure]:
    """Each device's first: later ones are often its consequences."""
    rows = errors.drop_nulls("requested_bytes")
    firsts = rows.unique(["run", "source", "rank", "device"], keep="first", maintain_order=True)
    for row in firsts.iter_rows(named=True):
        sizes = {key.removesuffix("_bytes"): row[key] for key in row if key.endswith("_bytes")}
        where = {key: row[key] for key in ("run", "rank", "device", "others")}
        yield Failure(**where, **sizes, place=location_in(row))


def _in_history(usage: Usage) -> Iterator[Failure]:
    for row in usage.events.filter(action="oom").tail(1).iter_rows(named=True):
        after = usage.events.slice(row["event"])
        if (after["action"] == "alloc").sum() < _RECOVERED_AFTER and after["step"].n_unique() == 1:
            yield Failure(
                run=usage.run,
                rank=usage.rank,
                device=usage.device,
                requested=row["bytes"],
                free=row["device_free_bytes"],
                allocated=row["live_bytes"],
                idle=max(0, row["reserved_bytes"] - row["live_bytes"]),
                place=location_in(row),
                usage=usage,
                event=row["event"],
            )
