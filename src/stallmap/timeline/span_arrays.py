"""One rank's spans as NumPy columns, with the links between them as row numbers."""

from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stallmap.model.columns import NONE as NONE
from stallmap.model.columns import Texts, filled, known
from stallmap.model.profile import Profile
from stallmap.model.tables.spans import KINDS
from stallmap.model.trace import RankSpans, Trace
from stallmap.timeline.groups import sums
from stallmap.timeline.intervals import Intervals, Times

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
_MOST_SPREAD = 16
"""Ids up to this many times the number of spans are looked up in a table, and others searched."""


class SpanArrays:
    """Views for vectorised work. Spans may come in any order, and with any ids."""

    def __init__(self, spans: pl.DataFrame) -> None:
        if spans["start_ns"].has_nulls() or spans["duration_ns"].has_nulls():
            spans = spans.drop_nulls(["start_ns", "duration_ns"])
        self.frame = spans
        self.start: Times = spans["start_ns"].to_numpy()
        self.end: Times = self.start + spans["duration_ns"].to_numpy()
        self.on_host: Mask = ~known(spans["device"])
        self.kind = filled(spans["kind"].to_physical(), len(KINDS))
        self._texts: dict[str, Texts] = {}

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
        return self.rows_of(self.frame["launch_id"][self.work])

    @cached_property
    def is_frame(self) -> Mask:
        return self.of_category("python_function")

    @cached_property
    def is_step(self) -> Mask:
        return self.of_category("step")

    @cached_property
    def parent(self) -> Rows:
        return self.rows_of(self.frame["parent"])

    @cached_property
    def names(self) -> pl.Series:
        """Each one once."""
        return self._of("name").dense()[0]

    def of_kind(self, *kinds: str) -> Mask:
        return np.asarray(reduce(np.logical_or, (self.kind == KINDS.index(kind) for kind in kinds)))

    def of_category(self, *categories: str) -> Mask:
        return self._of("category").passing(categories.__contains__, self._categories)

    def codes(self, column: str) -> NDArray[np.uint32]:
        """A number for each distinct text of the column, and 0 for null."""
        return self._of(column).codes

    def named(self, among: Mask, test: Callable[[str], object]) -> Mask:
        """The spans in `among` whose name passes the test, which sees each name once."""
        if not among.any():
            return among.copy()
        names = self._of("name")
        beyond = (among & ~self._is_range).any()
        return among & names.passing(test, names.distinct(among) if beyond else self._range_names)

    def union(self, chosen: Mask | Rows) -> Intervals:
        rows = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Intervals.of(self.start.take(rows), self.end.take(rows))

    def rows_of(self, ids: pl.Series) -> Rows:
        """The row of each id, or `NONE`."""
        wanted = filled(ids, NONE)
        if self._ids_are_rows:
            if wanted.min(initial=0) >= NONE and wanted.max(initial=NONE) < len(self):
                return wanted.astype(np.intp)
            return np.where((wanted >= 0) & (wanted < len(self)), wanted, NONE)
        own = filled(self.frame["id"], NONE)
        if own.min() >= 0 and (most := int(own.max())) < _MOST_SPREAD * len(own):
            row_of = np.full(most + 2, NONE)
            row_of[own] = np.arange(len(own))
            return row_of.take(wanted.clip(NONE, most + 1))
        order = np.argsort(own)
        rows = order[np.searchsorted(own, wanted, sorter=order).clip(max=len(own) - 1)]
        return np.where((own[rows] == wanted) & known(ids), rows, NONE)

    def enclosing(self, rows: Rows, chosen: Mask) -> Rows:
        """For each row, the nearest chosen span among itself and its ancestors, or `NONE`."""
        # The extra last entry stands for NONE, as an index.
        passed = np.append(~chosen, False)
        found, open_ = rows.astype(np.intp), np.flatnonzero(passed.take(rows))
        if not len(open_):
            return found
        hop, climbing = np.append(self.parent, NONE), np.flatnonzero(passed)
        # Each round doubles the distance covered, so this ends even if damaged links form a loop.
        for _ in range(len(self).bit_length() + 1):
            climbing = climbing.compress(passed.take(hop.take(climbing)))
            if not len(climbing):
                break
            hop[climbing] = hop.take(hop.take(climbing))
        hop[climbing] = NONE
        found[open_] = hop.take(rows.take(open_))
        return found

    def nested(self, chosen: Mask) -> tuple[Rows, Rows]:
        """The chosen spans that lie in another chosen span, and for each the nearest such span."""
        inner = np.flatnonzero(chosen)
        outer = self.enclosing(self.parent.take(inner), chosen)
        held = np.flatnonzero(outer != NONE)
        return inner.take(held), outer.take(held)

    def outermost(self, chosen: Mask) -> Mask:
        """The chosen spans that lie in no other chosen span."""
        found = chosen.copy()
        found[self.nested(chosen)[0]] = False
        return found

    def self_time(self, nesting: Mask) -> Times:
        """Each span's time, less that of the `nesting` spans directly inside it."""
        duration = np.maximum(self.end - self.start, 0)
        inner, outer = self.nested(nesting)
        # A span can outlast the one that it starts in, and only the shared part is taken off.
        shared = self.end.take(outer)
        shared -= self.start.take(inner)
        own = duration - sums(outer, shared.clip(0, duration.take(inner), out=shared), len(self))
        return np.asarray(np.maximum(own, 0, out=own))

    def _of(self, column: str) -> Texts:
        if column not in self._texts:
            self._texts[column] = Texts(self.frame[column])
        return self._texts[column]

    @cached_property
    def _categories(self) -> dict[int, str]:
        return self._of("category").distinct()

    @cached_property
    def _is_range(self) -> Mask:
        return self.on_host & ~self.is_frame

    @cached_property
    def _range_names(self) -> dict[int, str]:
        """They are few and short, unlike those of Python frames and kernels."""
        return self._of("name").distinct(self._is_range)

    @cached_property
    def _ids_are_rows(self) -> bool:
        ids = self.frame["id"]
        return not ids.has_nulls() and np.array_equal(ids.to_numpy(), np.arange(len(self)))


def span_arrays(trace: Trace) -> SpanArrays:
    """Ask with `trace.memo`, so that reducers share it."""
    return SpanArrays(trace.spans)


def spans_of(run: Profile, part: RankSpans) -> SpanArrays:
    """One rank, loaded. The last that was asked for is kept, since topics ask for the same."""
    kept = run.memo(_last_loaded)
    if id(part) not in kept:
        kept.clear()
        kept[id(part)] = SpanArrays(part.load())
    return kept[id(part)]


def _last_loaded(_: Profile) -> dict[int, SpanArrays]:
    return {}
