"""The verdict on two measured inputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from stallmap.model.measure import Measured, Series
from stallmap.model.noise import from_runs
from stallmap.topics.compare.analysis.cases import (
    Matched,
    case_differences,
    match_cases,
    over_cases,
)
from stallmap.topics.compare.analysis.changes import LEAST_CHANGE, list_changes
from stallmap.topics.compare.analysis.parts import Difference, difference, part_differences
from stallmap.topics.compare.analysis.steady import steady_steps, warm_up

Verdict = Literal["slower", "faster", "same", "inconclusive"]
SAME_WITHIN = 1.1
"""Finding no change means `same` only if the interval rules out one of this size."""


class Outcome:
    """Two measured inputs, judged. The parts are compared only when they are asked for."""

    def __init__(self, raw: Measured) -> None:
        self._raw = raw
        self.measured = raw
        """Without warm-up and stray steps."""
        if raw.warms_up:
            self.measured = replace(raw, before=_steady(raw.before), after=_steady(raw.after))
        self.cases = cases = match_cases(self.measured.before, self.measured.after)
        self._each = _differences(cases)
        self.total, source = _total(cases, self._each)
        """None where the two sides share no case."""
        self.interval = None if self.total is None else self.total.interval
        self.noise_from = source if self.interval else None
        """`runs`, `steps` or `cases`."""
        self._copies = _identical(self.measured.before, self.measured.after)
        self.verdict: Verdict = (
            "same" if self._copies and self.interval else _verdict(self.total, self.interval)
        )
        self.stray_ratio: float | None = None
        """Set where only leaving out stray steps would make the two the same."""
        if self.verdict == "same" and raw.warms_up:
            ratio = _mean_ratio(_warm(raw.before), _warm(raw.after))
            if ratio is not None and max(ratio, 1 / ratio) >= SAME_WITHIN:
                self.verdict, self.stray_ratio = "inconclusive", ratio

    @cached_property
    def means(self) -> Difference | None:
        """Like `total`, with the strays: the step time that a report gives."""
        if not self._raw.warms_up:
            return self.total
        cases = match_cases(_warm(self._raw.before), _warm(self._raw.after))
        return _total(cases, _differences(cases))[0]

    @property
    def ratio(self) -> float | None:
        return None if self.total is None else self.total.after_ns / self.total.before_ns

    @cached_property
    def compared(self) -> pl.DataFrame:
        """Every case or, in place of the only shared one, its parts."""
        rows = case_differences(self.cases, self._each)
        if len(self._each) != 1:
            return rows
        (name,) = self._each
        parts = part_differences(self.cases.before[name], self.cases.after[name])
        return pl.concat([parts, rows.filter(pl.col("name") != name)], how="diagonal")

    @cached_property
    def changes(self) -> pl.DataFrame:
        total, moved = self.total, None
        if total is not None and (self.interval is None or self.verdict in ("slower", "faster")):
            moved = total.after_ns - total.before_ns
        return list_changes(
            self.compared, total.before_ns if total else 0, moved, self._raw.made_of
        )

    @property
    def notes(self) -> list[str]:
        notes = [*self._raw.notes, *self.cases.notes, *_set_aside(self._raw, self.measured)]
        if self._copies:
            notes.append("both sides hold the very same times; is one a copy of the other?")
        return notes


def _steady(runs: Sequence[Series]) -> list[Series]:
    kept = []
    for run in runs:
        mask = steady_steps(run)
        if not mask.all():
            places = pl.Series(np.where(mask, np.cumsum(mask) - 1, -1))
            parts = run.parts.with_columns(position=places.gather(run.parts["position"]))
            run = replace(run, times=run.times[mask], parts=parts.filter(pl.col("position") >= 0))
        kept.append(run)
    return kept


def _warm(runs: Sequence[Series]) -> list[Series]:
    return [Series(run.run, run.times[warm_up(run) :], case=run.case) for run in runs]


def _mean_ratio(before: Sequence[Series], after: Sequence[Series]) -> float | None:
    logs = [one.log_ratio for one in _differences(match_cases(before, after)).values()]
    return math.exp(np.mean(logs)) if logs else None


def _differences(cases: Matched) -> dict[str, Difference]:
    return {name: difference(cases.before[name], cases.after[name]) for name in cases.shared}


def _total(cases: Matched, each: dict[str, Difference]) -> tuple[Difference | None, str | None]:
    if len(each) != 1:
        return over_cases(cases, each) if each else (None, None)
    ((name, total),) = each.items()
    repeated = from_runs(len(cases.before[name]), len(cases.after[name]))
    return total, "runs" if repeated else "steps"


def _verdict(total: Difference | None, interval: tuple[float, float] | None) -> Verdict:
    if total is None or interval is None:
        return "inconclusive"
    low, high = interval
    if abs(total.log_ratio) > math.log1p(LEAST_CHANGE) and not low <= 1 <= high:
        return "slower" if low > 1 else "faster"
    return "same" if max(1 / low, high) < SAME_WITHIN else "inconclusive"


def _identical(before: Sequence[Series], after: Sequence[Series]) -> bool:
    pairs = zip(before, after, strict=False)
    return len(before) == len(after) and all(np.array_equal(a.times, b.times) for a, b in pairs)


def _set_aside(raw: Measured, steady: Measured) -> Iterator[str]:
    sides = ((raw.before, steady.before), (raw.after, steady.after))
    old, new = (sum(len(a.times) - len(b.times) for a, b in zip(*s, strict=True)) for s in sides)
    if not old and not new:
        return
    ratio = _mean_ratio(raw.before, raw.after)
    yield (
        f"left out as warm-up or strays: {raw.count(old)} before and {new:,} after"
        + (f"; with them the ratio is {ratio:.3f}" if ratio else "")
    )
