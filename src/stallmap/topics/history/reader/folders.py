"""Which logs of a folder are ranks of one job, its attempts, or other jobs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from stallmap.model.reading import Reading
from stallmap.model.tables.facts import Facts

_TOGETHER_NS = 5 * 10**9
_SAME_TIME = 0.002
"""Ranks wait for each other, so their steps agree far better than those of two jobs."""


def combine(readings: Sequence[Reading]) -> list[Reading]:
    """A folder's only job joins the traces and GPU logs beside it. Several are a run each."""
    jobs: list[list[Reading]] = []
    copies: list[tuple[list[Reading], Reading]] = []
    for reading in sorted(readings, key=_order):
        if twin := next((j for j in jobs if any(_is_copy(r, reading) for r in j)), None):
            copies.append((twin, reading))
        elif earlier := next((j for j in reversed(jobs) if _resumes(j[-1], reading)), None):
            earlier.append(reading)
        else:
            jobs.append([reading])
    found = []
    for index, job in enumerate(jobs):
        emptied = [replace(r, tables={}, facts={}) for twin, r in copies if twin is job]
        name, alone = f"log {index}", len(jobs) == 1
        found += [replace(r, job=name, companion=alone) for r in (*_attempts(job), *emptied)]
    return found


def _rows(reading: Reading) -> pl.DataFrame:
    return reading.tables["history"]


def _end(reading: Reading, place: int) -> int | None:
    rows = _rows(reading)
    return rows["end_ns"][place] if "end_ns" in rows.columns else None


def _order(reading: Reading) -> tuple[int, int]:
    return _rows(reading)["step"][0], -_rows(reading).height


def _dialect(reading: Reading) -> object:
    return reading.facts.get("log_dialect")


def _is_copy(one: Reading, other: Reading) -> bool:
    ours, theirs = (_rows(r).unique("step", keep="first").sort("step") for r in (one, other))
    both = ours.join(theirs, on="step", maintain_order="left")
    if one.source == other.source or both.height < max(3, 0.5 * min(ours.height, theirs.height)):
        return False
    if (times := both.select("step_ns", "step_ns_right").drop_nulls().to_numpy()).size == 0:
        return False
    if _end(one, -1) and _end(other, -1) and _dialect(one) == _dialect(other):
        apart = (both["end_ns"] - both["end_ns_right"]).abs().max()
        return apart is not None and cast(int, apart) < _TOGETHER_NS
    apart = np.median(np.abs(times[:, 0] - times[:, 1]))
    noise = np.median(np.abs(np.diff(times[:, 0]))) if len(times) > 1 else 0
    return bool(apart <= noise / 4 and abs(np.log(np.divide(*times[1:].sum(axis=0)))) < _SAME_TIME)


def _resumes(earlier: Reading, later: Reading) -> bool:
    """It begins within or just after the other's steps, and not at the start."""
    steps, first = _rows(earlier), _rows(later)
    began, reach = first["step"][0], 2 * max(first["steps"][0], steps["steps"][-1])
    ended, starts = _end(earlier, -1), _end(later, 0)
    in_order = not (ended and starts) or ended < starts
    within = max(steps["step"][0], reach) < began <= steps["step"][-1] + reach
    return _dialect(earlier) == _dialect(later) and in_order and within


def _attempts(job: Sequence[Reading]) -> list[Reading]:
    """The start is that of the first log, and the tail that of the last."""
    found, attempts = [], 0
    for index, reading in enumerate(job):
        facts: dict[str, Any] = dict(reading.facts)
        facts |= {"log_start_ns": None, "log_setup": None} if index else {}
        facts |= {"log_tail_ns": None} if index < len(job) - 1 else {}
        rows = _rows(reading).with_columns(pl.col("attempt") + attempts)
        attempts = rows["attempt"][-1] + 1
        found.append(replace(reading, tables={"history": rows}, facts=cast(Facts, facts)))
    return found
