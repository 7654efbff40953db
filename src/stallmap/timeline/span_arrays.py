"""One rank's spans as NumPy columns, with the links between them as row numbers."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stallmap.model.tables.spans import KINDS
from stallmap.timeline.groups import sums
from stallmap.timeline.intervals import Intervals, Times

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
NONE = -1
"""Stands for null: no row, no device."""


class SpanArrays:
    """Views for vectorised work. Spans may come in any order, and with any ids."""

    def __init__(self, spans: pl.DataFrame) -> None:
        if spans["start_ns"].has_nulls() or spans["duration_ns"].has_nulls():
            spans = spans.drop_nulls(["start_ns", "duration_ns"])
        self.frame = spans
        self.start: Times = spans["start_ns"].to_numpy()
        self.end: Times = self.start + spans["duration_ns"].to_numpy()
        self.on_host: Mask = spans["device"].is_null().to_numpy()
        self.kind = spans["kind"].to_physical().fill_null(len(KINDS)).to_numpy()
        self._codes: dict[str, NDArray[np.uint32]] = {}

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def is_work(self) -> Mask:
        """What occupies a device. Its records of waiting do not."""
        return ~self.on_host & self.of_kind("compute", "comm", "memory")

    @cached_property
    def work(self) -> Rows:
        return np.flatnonzero(self.is_work)

    @cached_property
    def calls(self) -> Rows:
        """For each row of `work`, the call that launched it, or `NONE`."""
        return self.rows_of(self.frame["launch_id"].gather(self.work))

    @cached_property
    def is_frame(self) -> Mask:
        return self.of_category("python_function")

    @cached_property
    def is_step(self) -> Mask:
        return self.of_category("step")

    @cached_property
    def parent(self) -> Rows:
        return self.rows_of(self.frame["parent"])

    def of_kind(self, *kinds: str) -> Mask:
        return np.logical_or.reduce([self.kind == KINDS.index(kind) for kind in kinds])  # type: ignore[no-any-return]

    def of_category(self, *categories: str) -> Mask:
        return self.frame["category"].is_in(categories).fill_null(False).to_numpy()

    def codes(self, column: str) -> NDArray[np.uint32]:
        """A number for each distinct text of the column, and 0 for null."""
        if column not in self._codes:
            self._codes[column] = (self.frame[column].to_physical() + 1).fill_null(0).to_numpy()
        return self._codes[column]

    def named(self, among: Mask, test: Callable[[str], object]) -> Mask:
        """The spans in `among` whose name passes the test, which sees each name once."""
        codes, rows = self.codes("name"), np.flatnonzero(among)
        example = np.full(int(codes.max(initial=0)) + 1, NONE)
        example[codes[rows]] = rows
        used = np.flatnonzero(example != NONE)
        passed = np.zeros(len(example), bool)
        passed[used] = [bool(test(name or "")) for name in self.frame["name"].gather(example[used])]
        return among & passed[codes]

    def union(self, chosen: Mask | Rows) -> Intervals:
        return Intervals.of(self.start[chosen], self.end[chosen])

    def rows_of(self, ids: pl.Series) -> Rows:
        """The row of each id, or `NONE`."""
        wanted = ids.fill_null(NONE).to_numpy()
        if self._ids_are_rows:
            return np.where((wanted >= 0) & (wanted < len(self)), wanted, NONE)
        own = self.frame["id"].fill_null(NONE).to_numpy()
        order = np.argsort(own)
        rows = order[np.searchsorted(own, wanted, sorter=order).clip(max=len(own) - 1)]
        return np.where((own[rows] == wanted) & ids.is_not_null().to_numpy(), rows, NONE)

    def enclosing(self, rows: Rows, chosen: Mask) -> Rows:
        """For each row, the nearest chosen span among itself and its ancestors, or `NONE`."""
        # The extra last entry makes NONE, as an index, lead to itself.
        hop = np.append(np.where(chosen, np.arange(len(self)), self.parent), NONE)
        settled = np.append(chosen, True)
        # Each round doubles the distance covered, so this ends even if damaged links form a loop.
        climbing = np.flatnonzero(~settled[hop])
        for _ in range(len(self).bit_length()):
            if not len(climbing):
                break
            hop[climbing] = hop[hop[climbing]]
            climbing = climbing[~settled[hop[climbing]]]
        hop[climbing] = NONE
        return np.asarray(hop[rows])

    def nested(self, chosen: Mask) -> tuple[Rows, Rows]:
        """The chosen spans that lie in another chosen span, and for each the nearest such span."""
        inner = np.flatnonzero(chosen)
        outer = self.enclosing(self.parent[inner], chosen)
        return inner[outer != NONE], outer[outer != NONE]

    def self_time(self, nesting: Mask) -> Times:
        """Each span's time, less that of the `nesting` spans directly inside it."""
        duration = np.maximum(self.end - self.start, 0)
        inner, outer = self.nested(nesting)
        # A span can outlast the one that it starts in, and only the shared part is taken off.
        shared = self.end[outer]
        shared -= self.start[inner]
        own = duration - sums(outer, shared.clip(0, duration[inner], out=shared), len(self))
        return np.asarray(np.maximum(own, 0, out=own))

    @cached_property
    def _ids_are_rows(self) -> bool:
        ids = self.frame["id"]
        return not ids.has_nulls() and np.array_equal(ids.to_numpy(), np.arange(len(self)))
