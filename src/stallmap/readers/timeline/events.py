"""Events in the order of `spans`, as NumPy columns."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from stallmap.model.errors import UsageError

Mask = NDArray[np.bool_]
Numbers = NDArray[np.int64]
NONE = -1
"""Stands for null: no row, no step, no id."""

_TYPES = pl.Schema(
    {
        "name": pl.Categorical(),
        "category": pl.Categorical(),
        "lane": pl.Categorical(),
        "device": pl.Int32(),
        "start_ns": pl.Int64(),
        "duration_ns": pl.Int64(),
    }
)
_LINKS = ("correlation", "external_id", "bytes", "step_num")


class Events:
    """Sorted by lane and start, with a span ahead of those inside it.

    The first `hosts` rows are on the host, and the rest on devices.
    """

    def __init__(self, events: pl.DataFrame) -> None:
        self._unsorted = events
        frame = events.select(pl.col(name).cast(dtype) for name, dtype in _TYPES.items())
        if frame["name"].has_nulls():
            frame = frame.with_columns(pl.col("name").fill_null(""))
        self.order, lane = _order(frame)
        """The row of the input that each row came from."""
        self._index = pl.Series(self.order, dtype=pl.get_index_type())
        self.frame = frame[self._index]
        self.hosts = frame["device"].null_count()
        self.start: Numbers = self.frame["start_ns"].to_numpy()
        self.end: Numbers = self.start + self.frame["duration_ns"].to_numpy()
        changes = np.flatnonzero(lane[1:] != lane[:-1]) + 1
        self.lane_edges: Numbers = np.concatenate([[0], changes, [len(lane)]])
        """The first row of each lane, and then the number of rows."""
        self._categories = _Texts(self.frame["category"])
        self.is_frame = self.of_category("python_function")
        # The names of frames hold addresses, so there can be as many as there are frames.
        self._names = _Texts(self.frame["name"], np.flatnonzero(~self.is_frame))

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def on_host(self) -> Mask:
        return np.arange(len(self)) < self.hosts

    @cached_property
    def is_call(self) -> Mask:
        """Calls of a device's runtime or driver, whoever made the device."""
        return self.on_host & self._categories.passing(re.compile("_(runtime|driver)$").search)

    def retime(self, start: Numbers, end: Numbers) -> None:
        self.start, self.end = start, end
        self.frame = self.frame.with_columns(start_ns=start, duration_ns=end - start)

    def name_hashes(self, rows: Numbers) -> NDArray[np.uint64]:
        """The same in every process, unlike dictionary codes. Not for Python frames."""
        return self._names.hashes()[rows]

    def of_category(self, *categories: str) -> Mask:
        return self._categories.passing(categories.__contains__)

    def named(self, pattern: re.Pattern[str], *, frames: bool = False) -> Mask:
        if frames:
            return _Texts(self.frame["name"]).passing(pattern.search)
        return self._names.passing(pattern.search) & ~self.is_frame

    def names(self, rows: Numbers) -> list[str]:
        return self.frame["name"].gather(rows).to_list()

    def column(self, name: str) -> pl.Series:
        """One of the optional columns, in this order."""
        assert name in _LINKS
        if name not in self._unsorted.columns:
            return pl.repeat(None, len(self), dtype=pl.Int64, eager=True)
        return self._unsorted[name].cast(pl.Int64).gather(self._index)

    def numbers(self, name: str, rows: Numbers) -> Numbers:
        """An optional column at some rows, with `NONE` for null."""
        assert name in _LINKS
        if name not in self._unsorted.columns:
            return np.full(len(rows), NONE)
        values = self._unsorted[name].gather(self.order[rows])
        return values.cast(pl.Int64).fill_null(NONE).to_numpy()

    def having(self, name: str) -> Numbers:
        """The rows where an optional column has a value."""
        if name not in self._unsorted.columns or not self._unsorted[name].count():
            return np.empty(0, np.int64)
        return np.flatnonzero(self.column(name).is_not_null().to_numpy())


class _Texts:
    """A dictionary-encoded column, whose distinct texts (at `rows`) are each tested once."""

    def __init__(self, column: pl.Series, rows: Numbers | None = None) -> None:
        self._codes = column.to_physical().to_numpy()
        example = np.full(int(self._codes.max(initial=0)) + 1, NONE)
        rows = np.arange(len(column)) if rows is None else rows
        example[self._codes[rows]] = rows
        self._used = np.flatnonzero(example != NONE)
        self._texts: list[str] = column.gather(example[self._used]).to_list()
        self._size = len(example)

    def hashes(self) -> NDArray[np.uint64]:
        known = np.zeros(self._size, np.uint64)
        known[self._used] = [xxhash.xxh64_intdigest(text.encode()) for text in self._texts]
        return known.take(self._codes)

    def passing(self, test: Callable[[str], object]) -> Mask:
        passed = np.zeros(self._size, bool)
        passed[self._used] = [bool(test(text)) for text in self._texts]
        return passed.take(self._codes) if passed.any() else np.zeros(len(self._codes), bool)


def nullable(numbers: Numbers) -> pl.Series:
    values = pl.Series(numbers, dtype=pl.Int64)
    return values.set(values == NONE, None)


def user_pattern(option: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"{option} {pattern!r} is not a regular expression: {error}") from error


def _order(frame: pl.DataFrame) -> tuple[Numbers, NDArray[np.unsignedinteger]]:
    """The sorting order, and the number of each sorted row's lane."""
    lane, start = _lane_numbers(frame), frame["start_ns"].to_numpy()
    # Profilers write long ascending runs, and there are few lanes. Two stable sorts exploit both.
    order = np.argsort(start, kind="stable")
    order = order[np.argsort(lane[order], kind="stable")]
    lane, start = lane[order], start[order]
    same = np.zeros(len(order) + 1, bool)
    same[1:-1] = (start[1:] == start[:-1]) & (lane[1:] == lane[:-1])
    tied = np.flatnonzero(same[1:] | same[:-1])
    ties = frame.select("duration_ns", "category")[order[tied]]
    inner = ties["category"].cast(pl.String).replace_strict(_OUTSIDE_IN, default=len(_OUTSIDE_IN))
    keys = (inner.to_numpy(), -ties["duration_ns"].to_numpy(), np.cumsum(~same[tied]))
    order[tied] = order[tied[np.lexsort(keys)]]
    return order, lane


_OUTSIDE_IN = {"user_annotation": 0, "python_function": 1, "cpu_op": 2}
"""Which of two spans with equal times encloses the other."""


def _lane_numbers(frame: pl.DataFrame) -> NDArray[np.unsignedinteger]:
    """Host lanes first. The order depends on their names alone, and so do the spans' ids."""
    device = frame["device"].fill_null(NONE).to_numpy().astype(np.int64)
    key = (device << 32) | frame["lane"].to_physical().to_numpy()
    # Events come in long runs on one lane, so only the first of each run is looked up.
    heads = np.flatnonzero(np.diff(key, prepend=key[:1] - 1))
    distinct = pl.Series(key[heads]).unique().sort().to_numpy()
    position = np.searchsorted(distinct, key[heads])
    example = np.empty(len(distinct), np.int64)
    example[position] = heads
    lanes = frame.select("device", "lane")[example].with_row_index()
    order = lanes.sort("device", pl.col("lane").cast(pl.String))["index"].to_numpy()
    numbers = np.argsort(order).astype(np.min_scalar_type(len(order)))
    return np.repeat(numbers[position], np.diff(heads, append=len(key)))
