"""The events of a plane's lines as rows, with the few statistics that are read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stallmap.readers.xplane.planes import Plane, text

_NUMBERS = (
    "correlation_id",
    "step_num",
    "group_id",
    "program_id",
    "_p",
    "_pt",
    "_c",
    "_ct",
    "flops",
    "bytes_accessed",
    "bytes_allocated",
)
_TEXTS = (
    "hlo_op",
    "hlo_category",
    "tf_op",
    "kernel_details",
    "memcpy_details",
    "allocator_name",
)
STATS = pl.Schema(
    {f"@{key}": pl.Int64() for key in _NUMBERS} | {f"@{key}": pl.Categorical() for key in _TEXTS}
)
"""Marked, to keep them apart from the other columns."""
_MOST_NS = 2**61
_LONGEST_NAME = 4096


def events_of(plane: Plane, lines: Sequence[Any], *, short_names: bool = False) -> pl.DataFrame:
    """`name`, `lane`, `start_ns`, `duration_ns` and `STATS`. An impossible time is null."""
    wanted = {key: f"@{name}" for key, name in plane.keys.items() if f"@{name}" in STATS}
    found: dict[str, dict[int, Any]] = {name: {} for name in STATS}
    records: list[np.ndarray] = [np.empty((0, 4), np.int64)]
    first, value = 0, plane.value
    for line in lines:
        own = []
        for row, event in enumerate(line.events, first):
            # An event that stands for many has a count, and no time.
            own.append((event.kind, event.offset_ps, event.duration_ps, event.count))
            for stat in event.stats:
                if name := wanted.get(stat.key):
                    found[name][row] = value(stat)
        records.append(np.array(own, np.int64).reshape(-1, 4))
        first += len(own)
    kind, offset, duration, count = np.concatenate(records).T
    line_of = np.repeat(np.arange(len(lines)), [len(own) for own in records[1:]])
    origin = np.array([line.timestamp_ns for line in lines], np.int64)[line_of]
    sound = (count == 0) & (duration >= 0) & (origin >= 0)
    sound &= np.maximum.reduce([origin, offset, duration]) < _MOST_NS
    # Ends are rounded, and not durations, so that what nests or follows still does.
    start, end = ((ps + 500) // 1000 for ps in (offset, offset + duration))
    used, position = np.unique(kind, return_inverse=True)
    kinds = _kinds(plane, used.tolist(), short_names)[position]
    stats = {name: _column(name, values, first) for name, values in found.items() if values}
    return kinds.with_columns(
        *(pl.coalesce(own, pl.col(name)).alias(name) for name, own in stats.items()),
        lane=pl.Series(_lanes(lines), dtype=pl.Categorical).gather(line_of),
        start_ns=pl.when(pl.Series(sound)).then(pl.Series(origin + start)),
        duration_ns=pl.Series(end - start),
    )


def _kinds(plane: Plane, ids: list[int], short_names: bool) -> pl.DataFrame:
    """An event inherits these. On a TPU its name is a whole instruction, and its title is short."""
    names, inherited = [], []
    for kind in map(plane.kinds.get, ids):
        name = b"" if kind is None else (short_names and kind.title) or kind.name
        names.append(text(name[:_LONGEST_NAME]))
        inherited.append({} if kind is None else plane.values(kind.stats))
    columns = (
        _column(
            name,
            {row: own[name[1:]] for row, own in enumerate(inherited) if name[1:] in own},
            len(ids),
        )
        for name in STATS
    )
    return pl.DataFrame([pl.Series("name", names, pl.Categorical), *columns])


def _column(name: str, values: dict[int, Any], rows: int) -> pl.Series:
    if STATS[name] == pl.Int64:
        known = pl.Series(name, [*map(whole, values.values()), None], pl.Int64)
    else:
        texts = [own if isinstance(own, str) else None for own in values.values()]
        known = pl.Series(name, [*texts, None], pl.Categorical)
    position = np.full(rows, len(values))
    position[list(values)] = np.arange(len(values))
    return known.gather(position)


def whole(value: Any) -> int | None:
    """One id can be signed, unsigned or text, so each is cut to 63 bits."""
    try:
        return int(value) % 2**63
    except (TypeError, ValueError, OverflowError):
        return None


def _lanes(lines: Sequence[Any]) -> list[str]:
    """Each line's name, with its id where threads share one."""
    names = [text(line.title or line.name) or "thread" for line in lines]
    shared = pl.Series(names, dtype=pl.String).is_duplicated()
    return [
        f"{name}/{line.id}" if again else name
        for name, line, again in zip(names, lines, shared, strict=True)
    ]
