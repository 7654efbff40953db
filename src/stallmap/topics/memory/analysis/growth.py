"""What a history shows from step to step: a floor that rises, and a reserve that is remade."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from stallmap.topics.memory.analysis.usage import ORIGIN, Usage, shares

_STRETCHES = 4
"""The floor must rise between each two of them. Optimizer state raises it only once."""
_LEAST_BYTES, _LEAST_SHARE = 4096, 1e-5
"""A step's growth, and its share of the peak. Less would take over 100,000 steps to double it."""
_MOST_UNEVEN = 4
_MOST_SITES = 50
_LEAST_ROUNDS = 3


@dataclass(frozen=True)
class Leak:
    usage: Usage
    bytes_per_step: int
    steps: int
    first_bytes: int
    last_bytes: int


def _rise(steps: np.ndarray, floors: np.ndarray) -> float:
    """Bytes a step, or 0 unless the lowest floor of each stretch is steadily above the last's."""
    stretches = np.array_split(np.arange(len(floors)), _STRETCHES)
    lows = [stretch[np.argmin(floors[stretch])] for stretch in stretches]
    slopes = np.diff(floors[lows]) / np.diff(steps[lows]).clip(1)
    usual = float(np.median(slopes))
    return usual if slopes.min() * _MOST_UNEVEN >= usual > 0 else 0


def leak(usage: Usage) -> Leak | None:
    ends = usage.step_ends
    if ends.height < _STRETCHES or usage.peak is None:
        return None
    floors = ends["live_bytes"].fill_null(0).to_numpy()
    rise = _rise(ends["step"].to_numpy(), floors)
    if rise < max(_LEAST_BYTES, _LEAST_SHARE * usage.peak["live_bytes"]):
        return None
    return Leak(usage, round(rise), ends.height, int(floors[0]), int(floors[-1]))


def leaking_sites(usage: Usage) -> list[dict[str, Any]]:
    """The origins whose own floor rises, with `bytes` a step, the fastest first."""
    ends = usage.step_ends
    at, steps = ends["event"].to_numpy(), ends["step"].to_numpy()
    kept = usage.alive(int(at[-1])).filter(pl.col("start_event") > at[0])
    found = []
    for site in shares(kept, *ORIGIN).head(_MOST_SITES).iter_rows(named=True):
        own = usage.allocations.filter(pl.col(key).eq_missing(site[key]) for key in ORIGIN)
        if rise := _rise(steps, live_after(own, at)):
            found.append(site | {"bytes": round(rise)})
    return sorted(found, key=lambda site: -site["bytes"])


def live_after(allocations: pl.DataFrame, events: np.ndarray) -> np.ndarray:
    """The bytes of the allocations that are alive after each of the sorted events."""
    changes = np.zeros(len(events) + 1, np.int64)
    sizes = allocations["bytes"].fill_null(0).to_numpy()
    for column, unknown, sign in (("start_event", -1, 1), ("end_event", 2**62, -1)):
        places = np.searchsorted(events, allocations[column].fill_null(unknown).to_numpy())
        np.add.at(changes, places, sign * sizes)
    return changes.cumsum()[:-1]


@dataclass(frozen=True)
class Churn:
    usage: Usage
    rounds: int
    released_bytes: int
    steps: int | None
    """Those in which it happened."""
    emptier: dict[str, Any] | None
    """A call of `empty_cache`, where such calls released most of it."""


def churn(usage: Usage) -> Churn | None:
    """A round is memory that goes back to the driver, after which more is taken from it."""
    change = pl.col("change")
    moves = usage.events.with_columns(change=pl.col("reserved_bytes").diff()).filter(change != 0)
    rounds = moves.filter(change < 0, change.shift(-1) > 0)
    steps = rounds["step"].drop_nulls().n_unique() or None
    # Releases at an epoch's end, or while the first steps settle, cost next to nothing.
    lasting = steps is None or (
        steps >= _LEAST_ROUNDS and rounds.height * 4 >= usage.step_ends.height
    )
    if rounds.height < _LEAST_ROUNDS or not lasting:
        return None
    released = -moves.filter(change < 0)["change"].sum()
    emptied = moves.filter(action="empty_cache")
    emptier = emptied.row(-1, named=True) if -2 * emptied["change"].sum() > released else None
    return Churn(usage, rounds.height, int(released), steps, emptier)
