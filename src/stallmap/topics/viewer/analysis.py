"""Any number of spans as a bounded number of bars, for drawing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stallmap.model.tables.spans import KINDS
from stallmap.timeline.span_arrays import Mask, Rows

Window = tuple[int, int]

MOST_LANES = 16
MOST_DEPTH = 8
_LANE = ("device", "lane")


def lanes_of(spans: pl.DataFrame) -> pl.DataFrame:
    """The busiest lanes, the host's first, with how many `levels` of nesting each shows."""
    depth = pl.col("depth").fill_null(0)
    lanes = spans.group_by(_LANE).agg(
        busy_ns=pl.col("duration_ns").filter(depth == 0).sum(),
        levels=pl.min_horizontal(depth.max() + 1, MOST_DEPTH).cast(pl.Int32),
    )
    name = pl.col("lane").cast(pl.String)
    # Devices come first in the cut, because a host thread that only waits is busy throughout.
    kept = lanes.sort(pl.col("device").is_null(), -pl.col("busy_ns"), name).head(MOST_LANES)
    kept = kept.sort("device", -pl.col("busy_ns"), name)
    return kept.with_columns(row=pl.col("levels").cum_sum() - pl.col("levels"))


def condense(
    spans: pl.DataFrame, lanes: pl.DataFrame, budget: int, focus: Sequence[Window] = ()
) -> pl.DataFrame:
    """About `budget` bars at most: `row`, `start_ns`, `duration_ns`, `kind`, `name`, `category`.

    The longest spans stay as they are. Shorter ones that are close together on a row become one
    bar, with their `count` and `busy_ns`. Half of the budget goes to the `focus` windows.
    `kind` is a position in `KINDS`.
    """
    placed = _Placed(spans, lanes)
    left = placed.row >= 0
    bars, spent = [], 0
    for start, end in focus if left.sum() > budget else ():
        inside = left & (placed.start >= start) & (placed.start < end)
        bars += placed.bars(inside, budget // 2 // len(focus))
        left, spent = left & ~inside, sum(part.height for part in bars)
    rows = pl.concat([*bars, *placed.bars(left, budget - spent)]).sort("row", "start_ns")
    names = spans.select("name", "category")[rows["span"]]
    return (
        rows.drop("span")
        .hstack(names)
        .with_columns(pl.when(pl.col("count") == 1).then(pl.col("name", "category")))
    )


class _Placed:
    """Spans as NumPy columns. Frames would copy a million rows for each window."""

    def __init__(self, spans: pl.DataFrame, lanes: pl.DataFrame) -> None:
        self.start = spans["start_ns"].to_numpy()
        self.duration = spans["duration_ns"].fill_null(0).to_numpy()
        self.kind = spans["kind"].fill_null("host").to_physical().to_numpy()
        self.row = np.full(spans.height, -1, np.int16)
        depth = spans["depth"].fill_null(0).to_numpy()
        for device, lane, row in lanes.select(*_LANE, "row").iter_rows():
            here = spans["lane"].eq_missing(lane) & spans["device"].eq_missing(device)
            np.add(depth, row, out=self.row, where=here.to_numpy() & (depth < MOST_DEPTH))

    def bars(self, chosen: Mask, budget: int) -> list[pl.DataFrame]:
        if chosen.sum() <= budget:
            return [self._whole(np.flatnonzero(chosen))]
        longest = max(1, budget // 3)
        long = chosen & (self.duration > np.partition(self.duration[chosen], -longest)[-longest])
        whole = self._whole(np.flatnonzero(long))
        return [whole, self._merged(np.flatnonzero(chosen & ~long), budget - whole.height)]

    def _whole(self, spans: Rows) -> pl.DataFrame:
        duration = self.duration[spans]
        return self._frame(
            spans, self.start[spans], duration, self.kind[spans], np.ones_like(spans), duration
        )

    def _merged(self, spans: Rows, budget: int) -> pl.DataFrame:
        """A bar for each cell of a grid of rows and equal times."""
        start, duration, row = self.start[spans], self.duration[spans], self.row[spans]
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
