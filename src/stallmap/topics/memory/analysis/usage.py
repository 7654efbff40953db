"""One device's memory in one file, alike for a snapshot and for a trace."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import polars as pl

from stallmap.topics.memory.schema import PLACE

ORIGIN = ("site", *PLACE)
_BYTES = pl.col("bytes")


@dataclass(frozen=True, eq=False)
class Usage:
    run: str
    source: str
    rank: int | None
    device: int | None
    """None for the host."""
    events: pl.DataFrame
    """As `memory_events`, numbered from 0."""
    find_allocations: Callable[[], pl.DataFrame]
    """For a trace this loads its spans, so it is put off until it is needed."""
    blocks: pl.DataFrame | None = None
    """None for a trace."""

    @cached_property
    def allocations(self) -> pl.DataFrame:
        return self.find_allocations()

    @property
    def label(self) -> str:
        device = "the host" if self.device is None else f"device {self.device}"
        return device if self.rank is None else f"{device} of rank {self.rank}"

    @cached_property
    def peak(self) -> dict[str, Any] | None:
        """The event after which most was alive. None without a history."""
        if self.events["live_bytes"].min() == self.events["live_bytes"].max() and (
            self.blocks is not None and not (self.events["action"] == "alloc").any()
        ):
            return None
        return self.events.row(cast(int, self.events["live_bytes"].arg_max()), named=True)

    @cached_property
    def step_ends(self) -> pl.DataFrame:
        """The last event of each step that is known to be over."""
        return self.events.filter("ends_step")

    def alive(self, event: int | None) -> pl.DataFrame:
        """The allocations that are alive after an event, or at the end."""
        start, end = pl.col("start_event").fill_null(-1), pl.col("end_event")
        if event is None:
            return self.allocations.filter(end.is_null())
        return self.allocations.filter(start <= event, end.is_null() | (end > event))

    def end_state(self) -> dict[str, int | None]:
        if self.blocks is None:
            last = self.events.row(-1, named=True)
            return {"reserved_bytes": last["reserved_bytes"], "allocated_bytes": last["live_bytes"]}
        idle = pl.col("state") == "inactive"
        return self.blocks.select(
            reserved_bytes=_BYTES.sum(),
            allocated_bytes=_BYTES.filter(pl.col("state") == "active_allocated").sum(),
            requested_bytes=pl.col("requested_bytes").sum(),
            inactive_bytes=_BYTES.filter(idle).sum(),
            inactive_split_bytes=_BYTES.filter(idle & (~idle).any().over("segment")).sum(),
            largest_inactive_bytes=_BYTES.filter(idle).max().fill_null(0),
        ).row(0, named=True)


def shares(allocations: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """`bytes`, `count` and `share` for each value of the keys, the largest first."""
    return (
        allocations.group_by(keys, maintain_order=True)
        .agg(_BYTES.sum(), count=pl.len())
        .with_columns(share=_BYTES / _BYTES.sum().clip(1))
        .sort("bytes", descending=True, maintain_order=True)
    )
