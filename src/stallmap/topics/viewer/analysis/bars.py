"""Any number of spans as a bounded number of bars, for drawing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stallmap.model.columns import Texts, filled, rows_at
from stallmap.model.tables.spans import KINDS
from stallmap.timeline.sites import is_own_code
from stallmap.timeline.span_arrays import NONE, Mask, Rows, SpanArrays

Window = tuple[int, int]

MOST_LANES = 16
MOST_DEPTH = 12
STACK = "Python of "
"""Begins the name of the lane of a thread's frames."""
SAMPLED = "Sampled "
"""Begins the name of the lane of a thread's samples."""
_THREADS_ABOVE = 2
"""Forward and backward. Further threads come last, or they would push the devices out of sight."""
_LANE = ("device", "lane", "waits")
_WHOLE = 0.9
_WAITS = pl.col("device").is_not_null() & pl.col("kind").eq_missing("sync")
"""A stream's waits cover the kernels that they wait for, so they get a lane beside them."""


def with_stacks_apart(arrays: SpanArrays) -> pl.DataFrame:
    """Python stacks that would push operators out of sight get a lane, without libraries'
    frames."""
    if not (arrays.frame["depth"] >= MOST_DEPTH).any():
        return arrays.frame
    frames = arrays.is_frame & ~arrays.of_kind("input", "sync")
    if not frames.any():
        return arrays.frame
    stack = arrays.named(frames, lambda name: is_own_code(name) or name.startswith("nn.Module"))
    # The frames around the whole recording say little, and share the first level.
    inner = stack & (arrays.end - arrays.start < _WHOLE * (arrays.end.max() - arrays.start.min()))
    depth = np.where(stack, _levels(arrays, inner) + inner, _levels(arrays, ~frames))
    parent = arrays.enclosing(arrays.parent, stack | ~frames)
    lane = pl.col("lane").cast(pl.String)
    return arrays.frame.with_columns(
        parent=arrays.frame["id"].extend_constant(None, 1).gather(parent),
        depth=pl.min_horizontal("depth", pl.Series(depth)),
        lane=pl.when(pl.Series(stack)).then(STACK + lane).otherwise(lane).cast(pl.Categorical),
    ).filter(stack | ~frames)


def _levels(spans: SpanArrays, counted: Mask) -> Rows:
    """How many of the counted spans are around each span, up to `MOST_DEPTH`."""
    parent = np.append(spans.enclosing(spans.parent, counted), NONE)
    above, levels = parent[:-1], np.zeros(len(spans), np.intp)
    for _ in range(MOST_DEPTH):
        levels += above != NONE
        above = parent[above]
    return levels


def _stretches(spans: pl.DataFrame) -> tuple[Rows, pl.DataFrame]:
    """Where each run of spans on one lane begins, and its `_LANE`. Most runs are long."""
    keys = spans.select("device", "lane", waits=_WAITS)
    begins = np.arange(spans.height) == 0
    for own in filled(keys["device"], NONE), Texts(keys["lane"]).codes, keys["waits"].to_numpy():
        begins[1:] |= own[1:] != own[:-1]
    first = np.flatnonzero(begins)
    return first, rows_at(keys, first)


def lanes_of(spans: pl.DataFrame) -> pl.DataFrame:
    """The busiest lanes, the host's first, with how many `levels` of nesting each shows."""
    (first, stretches), depth = _stretches(spans), filled(spans["depth"], 0)
    outermost = np.where(depth == 0, filled(spans["duration_ns"], 0), 0)
    stretches = stretches.with_columns(
        busy_ns=np.add.reduceat(outermost, first), depth=np.maximum.reduceat(depth, first)
    )
    lanes = stretches.group_by(_LANE).agg(
        pl.sum("busy_ns"), levels=pl.min_horizontal(pl.max("depth") + 1, MOST_DEPTH).cast(pl.Int32)
    )
    name = pl.col("lane").cast(pl.String)
    # Devices come first in the cut, because a host thread that only waits is busy throughout.
    kept = lanes.sort("waits", pl.col("device").is_null(), -pl.col("busy_ns"), name)
    sampled = pl.when(name.str.starts_with(SAMPLED)).then(name)
    busy = pl.col("busy_ns").filter(~pl.col("waits")).sum().over("device", "lane")
    kept = kept.head(MOST_LANES).sort("device", sampled, -busy, name, "waits")
    thread = pl.col("device").is_null() & sampled.is_null() & ~name.str.starts_with(STACK)
    kept = kept.sort(
        (thread & (thread.cum_sum() > _THREADS_ABOVE)).fill_null(False), maintain_order=True
    )
    return kept.with_columns(row=pl.col("levels").cum_sum() - pl.col("levels"))


def condense(
    spans: SpanArrays, lanes: pl.DataFrame, budget: int, focus: Sequence[Window] = ()
) -> pl.DataFrame:
    """About `budget` bars at most: `row`, `start_ns`, `duration_ns`, `kind` and `span`.

    The longest spans stay as they are. Shorter ones that are close together on a row become one
    bar, with their `count` and `busy_ns`. Half of the budget goes to the `focus` windows.
    `kind` is a position in `KINDS`, and `span` one in `spans`, for a bar of one span.

    Those of the hidden spans that a whole one leads to are added, with a `count` of 0.
    """
    placed = _Placed(spans.frame, lanes)
    left = (placed.row >= 0) & placed.fits
    spare = budget // 4 if left.sum() > budget else budget - int(left.sum())
    budget -= spare
    bars, spent = [], 0
    for start, end in focus if left.sum() > budget else ():
        inside = left & (placed.start >= start) & (placed.start < end)
        bars += placed.bars(inside, budget // 2 // len(focus))
        left, spent = left & ~inside, sum(part.height for part in bars)
    rows = pl.concat([*bars, *placed.bars(left, budget - spent)])
    linked = _linked(spans, rows.filter(count=1)["span"].to_numpy())
    hidden = placed.whole(linked[placed.row[linked] >= 0][:spare])
    rows = pl.concat([rows, hidden.with_columns(pl.col("count", "busy_ns") * 0)])
    return rows.with_columns(pl.when(pl.col("count") < 2).then("span")).sort("row", "start_ns")


def _linked(spans: SpanArrays, whole: Rows) -> Rows:
    """The other ends of launches, and collectives for the other ranks. The most wanted first."""
    held = np.zeros(len(spans) + 1, bool)
    held[whole] = True

    def longest_first(rows: Rows) -> Rows:
        return rows[np.argsort(spans.start[rows] - spans.end[rows], kind="stable")]

    drawn = longest_first(spans.work[held[spans.work]])
    collectives = longest_first(np.flatnonzero(spans.of_kind("comm")))
    launched = longest_first(spans.work[held[spans.parent[spans.work]]])
    calls = spans.calls[np.searchsorted(spans.work, drawn)]
    paired = np.column_stack([collectives, spans.parent[collectives]]).ravel()
    wanted = np.concatenate([spans.parent[drawn], paired[: len(whole) // 4], launched, calls])
    wanted = wanted[(wanted != NONE) & ~held[wanted]]
    return np.asarray(pl.Series(wanted).unique(maintain_order=True).to_numpy())


class _Placed:
    """Spans as NumPy columns. Frames would copy a million rows for each window."""

    def __init__(self, spans: pl.DataFrame, lanes: pl.DataFrame) -> None:
        self.start = spans["start_ns"].to_numpy()
        self.duration = filled(spans["duration_ns"], 0)
        self.kind = filled(spans["kind"].to_physical(), KINDS.index("host"))
        (first, stretches), depth = _stretches(spans), filled(spans["depth"], 0)
        self.fits: Mask = depth < MOST_DEPTH
        placed = stretches.join(lanes, _LANE, "left", nulls_equal=True, maintain_order="left")
        top = filled(placed["row"], NONE).astype(np.int16)
        self.row = np.repeat(top, np.diff(first, append=spans.height))
        np.add(self.row, depth.clip(max=MOST_DEPTH - 1), out=self.row, where=self.row != NONE)

    def bars(self, chosen: Mask, budget: int) -> list[pl.DataFrame]:
        if chosen.sum() <= budget:
            return [self.whole(np.flatnonzero(chosen))]
        longest = max(1, budget // 3)
        long = chosen & (self.duration > np.partition(self.duration[chosen], -longest)[-longest])
        whole = self.whole(np.flatnonzero(long))
        return [whole, self._merged(np.flatnonzero(chosen & ~long), budget - whole.height)]

    def whole(self, spans: Rows) -> pl.DataFrame:
        duration = self.duration[spans]
        return self._frame(
            spans, self.start[spans], duration, self.kind[spans], np.ones_like(spans), duration
        )

    def _merged(self, spans: Rows, budget: int) -> pl.DataFrame:
        """A bar for each cell of a grid of rows and equal times."""
        start, duration, row = (own.take(spans) for own in (self.start, self.duration, self.row))
        used = np.bincount(row) > 0
        columns = max(1, budget // int(used.sum()))
        cell = start - start.min()
        cell //= cell.max() // columns + 1
        cell += ((used.cumsum() - 1) * columns)[row]
        count = np.bincount(cell)
        first, last = np.full(len(count), start.max()), np.full(len(count), start.min())
        np.minimum.at(first, cell, start)
        np.maximum.at(last, cell, start + duration)
        one = np.zeros(len(count), np.intp)
        one[cell] = spans
        # The small addition lets spans of no length decide a cell that has no others.
        by_kind = np.bincount(
            cell * len(KINDS) + self.kind[spans], duration + 1e-9, len(count) * len(KINDS)
        )
        busy = by_kind.reshape(len(count), -1)
        cells = self._frame(one, first, last - first, busy.argmax(axis=1), count, busy.sum(axis=1))
        return cells.filter(count > 0)

    def _frame(
        self, spans: Rows, start: Any, duration: Any, kind: Any, count: Any, busy: Any
    ) -> pl.DataFrame:
        columns = {
            "span": spans,
            "row": self.row[spans],
            "start_ns": start,
            "duration_ns": duration,
        }
        return pl.DataFrame(columns | {"kind": kind, "count": count, "busy_ns": busy}).cast(
            pl.Int64
        )
