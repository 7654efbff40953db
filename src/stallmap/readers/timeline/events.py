"""Events in the order of `spans`, as NumPy columns."""

import re
from functools import cached_property, partial

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from stallmap.model.columns import NONE as NONE
from stallmap.model.columns import Texts, filled, found_in, known, repeated, rows_at
from stallmap.model.errors import UsageError

Mask = NDArray[np.bool_]
Numbers = NDArray[np.int64]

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
_CALL = re.compile("_(runtime|driver)$")
_LINKS = ("correlation", "external_id", "bytes", "step_num")


class Events:
    """Sorted by lane and start, with a span ahead of those inside it.

    The first `hosts` rows are on the host, and the rest on devices.
    """

    def __init__(self, events: pl.DataFrame) -> None:
        self._unsorted = events
        frame = pl.DataFrame([events[name].cast(dtype) for name, dtype in _TYPES.items()])
        if frame["name"].has_nulls():
            frame = frame.with_columns(pl.col("name").fill_null(""))
        self.order, lane = _order(frame)
        """The row of the input that each row came from."""
        self.frame = rows_at(frame, self.order)
        self.hosts = frame["device"].null_count()
        self.start: Numbers = self.frame["start_ns"].to_numpy()
        self.end: Numbers = self.start + self.frame["duration_ns"].to_numpy()
        changes = np.flatnonzero(lane[1:] != lane[:-1]) + 1
        self.lane_edges: Numbers = np.concatenate([[0], changes, [len(lane)]])
        """The first row of each lane, and then the number of rows."""
        self._category, self._name = Texts(self.frame["category"]), Texts(self.frame["name"])
        self._categories = self._category.distinct()
        self.is_frame = self.of_category("python_function")
        # The names of frames hold addresses, so there can be as many as there are frames.
        self._names = self._name.distinct(~self.is_frame if self.is_frame.any() else None)

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def on_host(self) -> Mask:
        return np.arange(len(self)) < self.hosts

    @cached_property
    def is_call(self) -> Mask:
        """Calls of a device's runtime or driver, whoever made the device."""
        return self.on_host & self._category.passing(_CALL.search, self._categories)

    @property
    def devices(self) -> list[int]:
        firsts = self.lane_edges[(self.lane_edges >= self.hosts) & (self.lane_edges < len(self))]
        return sorted(set(self.frame["device"][firsts].to_list()))

    def retime(self, start: Numbers, end: Numbers) -> None:
        self.start, self.end = start, end
        self.frame = self.frame.with_columns(start_ns=start, duration_ns=end - start)

    def name_hashes(self, rows: Numbers) -> NDArray[np.uint64]:
        """The same in every process, unlike dictionary codes. Not for Python frames."""
        known = np.zeros(int(self._name.codes.max(initial=0)) + 1, np.uint64)
        known[list(self._names)] = [
            xxhash.xxh64_intdigest(n.encode()) for n in self._names.values()
        ]
        return known.take(self._name.codes[rows])

    def of_category(self, *categories: str) -> Mask:
        return self._category.passing(categories.__contains__, self._categories)

    def named(self, pattern: re.Pattern[str], *, frames: bool = False) -> Mask:
        if frames:
            return self._name.passing(pattern.search, self._name.distinct())
        return self._name.passing(partial(found_in, pattern), self._names) & ~self.is_frame

    def names(self, rows: Numbers) -> list[str]:
        return self.frame["name"][rows].to_list()

    def column(self, name: str) -> pl.Series:
        """One of the optional columns, in this order."""
        assert name in _LINKS
        if name not in self._unsorted.columns:
            return repeated(None, pl.Int64, len(self))
        return self._unsorted[name].cast(pl.Int64)[self.order]

    def numbers(self, name: str, rows: Numbers) -> Numbers:
        """An optional column at some rows, with `NONE` for null."""
        assert name in _LINKS
        if name not in self._unsorted.columns:
            return np.full(len(rows), NONE)
        return filled(self._unsorted[name][self.order[rows]].cast(pl.Int64), NONE)

    def having(self, name: str) -> Numbers:
        """The rows where an optional column has a value."""
        if name not in self._unsorted.columns or not self._unsorted[name].count():
            return np.empty(0, np.int64)
        return np.flatnonzero(known(self.column(name)))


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
    if not len(tied):
        return order, lane
    categories, category = Texts(frame["category"][order[tied]]).dense()
    inner = np.array([_OUTSIDE_IN.get(name, len(_OUTSIDE_IN)) for name in categories], np.int8)
    keys = (inner[category], -frame["duration_ns"].to_numpy()[order[tied]], np.cumsum(~same[tied]))
    order[tied] = order[tied[np.lexsort(keys)]]
    return order, lane


_OUTSIDE_IN = {"user_annotation": 0, "python_function": 1, "cpu_op": 2}
"""Which of two spans with equal times encloses the other."""


def _lane_numbers(frame: pl.DataFrame) -> NDArray[np.unsignedinteger]:
    """Host lanes first. The order depends on their names alone, and so do the spans' ids."""
    device, lane = filled(frame["device"], NONE), frame["lane"].to_physical().to_numpy()
    # Events come in long runs on one lane, so only the first of each run is looked up.
    changes = (device[1:] != device[:-1]) | (lane[1:] != lane[:-1])
    heads = np.flatnonzero(np.append(True, changes)[: len(lane)])
    key = (device[heads].astype(np.int64) << 32) | lane[heads]
    distinct = np.unique(key)
    position = np.searchsorted(distinct, key)
    example = np.empty(len(distinct), np.int64)
    example[position] = heads
    lanes = list(zip(device[example].tolist(), frame["lane"][example].to_list(), strict=True))
    order = sorted(range(len(lanes)), key=lanes.__getitem__)
    numbers = np.argsort(order).astype(np.min_scalar_type(len(order)))
    return np.repeat(numbers[position], np.diff(heads, append=len(lane)))
