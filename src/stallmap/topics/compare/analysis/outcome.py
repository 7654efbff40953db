"""The verdict on two measured inputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from stallmap.model.measure import Measured, Series
from stallmap.model.noise import LEAST_STEPS, from_runs
from stallmap.topics.compare.analysis import pauses
from stallmap.topics.compare.analysis.cases import (
    Matched,
    case_differences,
    match_cases,
    over_cases,
)
from stallmap.topics.compare.analysis.changes import COLUMNS, LEAST_CHANGE, judge_parts
from stallmap.topics.compare.analysis.parts import Difference, difference, part_differences
from stallmap.topics.compare.analysis.settling import (
    FEWEST_RUNS,
    SAME_WITHIN,
    Needed,
    runs_needed,
    steps_needed,
)
from stallmap.topics.compare.analysis.steady import FEWEST_RECURRING, steady_sides, warm_up

Verdict = Literal["slower", "faster", "same", "inconclusive"]


class Outcome:
    """Two measured inputs, judged. The parts are compared only when they are asked for."""

    def __init__(self, raw: Measured, traced: "Outcome | None" = None) -> None:
        self._raw = raw
        self.traced = traced
        """Where the times are of unprofiled steps, the profiled ones, which have the parts."""
        self.measured = raw
        """Without warm-up and stray steps, and with recurring pauses spread over the steps."""
        self._steady = steady_sides(raw.before, raw.after) if raw.warms_up else []
        if self._steady:
            before, after = ([run.series for run in runs] for runs in self._steady)
            self.measured = replace(raw, before=before, after=after)
        self.cases = cases = match_cases(self.measured.before, self.measured.after)
        self._each = _differences(cases)
        self.total, source = _total(cases, self._each)
        """None where the two sides share no case."""
        if self.has_beats and source == "steps" and self.total and self.total.noise:
            noise = pauses.with_pause_noise(self.total.noise, *self._steady)
            self.total = replace(self.total, noise=noise)
        self.interval = None if self.total is None else self.total.interval
        self.noise_from = source if self.interval else None
        """`runs`, `steps` or `cases`."""
        self._copies = _identical(self.measured.before, self.measured.after)
        self.verdict: Verdict = (
            "same" if self._copies and self.interval else _verdict(self.total, self.interval)
        )
        self.stray_ratio: float | None = None
        """Set where only leaving out stray steps would make the two the same."""
        if self.verdict == "same" and self._most_strays and self.interval and self.ratio:
            ratio = _mean_ratio(_warm(raw.before), _warm(raw.after)) or self.ratio
            low, high = (bound * ratio / self.ratio for bound in self.interval)
            if max(1 / low, high) >= SAME_WITHIN and not self._copies:
                self.verdict, self.stray_ratio = "inconclusive", ratio

    @property
    def has_beats(self) -> bool:
        return any(run.beats for runs in self._steady for run in runs)

    @property
    def _most_strays(self) -> int:
        return max((run.strays for runs in self._steady for run in runs), default=0)

    @cached_property
    def pause_ratio(self) -> float | None:
        """Where the whole is inconclusive: what added pauses alone cost, if the whole allows it."""
        if self.verdict != "inconclusive" or self.interval is None or not self.has_beats:
            return None
        ratio = pauses.added_by_pauses(*self._steady) if len(self._each) == 1 else None
        return ratio if ratio and 1 + LEAST_CHANGE < ratio <= self.interval[1] else None

    def slower_by_over(self, percent: float) -> bool:
        if self.ratio is None or self.interval is None:
            return False
        proven = self.ratio if self.interval[0] > 1 else self.pause_ratio
        return proven is not None and proven > 1 + percent / 100

    @cached_property
    def needed(self) -> Needed | None:
        """What would settle an open case. Without an interval, the least that could."""
        if self.verdict != "inconclusive" or (total := self.total) is None:
            return None
        sides = [side[self.cases.shared[0]] for side in (self.cases.before, self.cases.after)]
        steps = [sum(len(run.times) for run in runs) for runs in sides]
        if total.noise is None:
            return Needed(LEAST_STEPS, "steps") if self._steady else Needed(FEWEST_RUNS, "runs")
        if self.stray_ratio is not None:
            longest = max(len(run.times) for run in (*self._raw.before, *self._raw.after))
            return Needed(longest * (FEWEST_RECURRING + 1) // self._most_strays, "steps")
        if self.noise_from == "steps":
            return steps_needed(total, total.noise, steps)
        return runs_needed(total, total.noise, [len(runs) for runs in sides])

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
        if self.traced is not None:
            sides = ([pauses.as_only_part(run) for run in runs] for runs in self._steady)
            return pl.concat([part_differences(*sides), self.traced.compared], how="diagonal")
        rows = case_differences(self.cases, self._each)
        if len(self._each) != 1:
            return rows
        (name,) = self._each
        parts = part_differences(self.cases.before[name], self.cases.after[name])
        return pl.concat([parts, rows.filter(pl.col("name") != name)], how="diagonal")

    @cached_property
    def changes(self) -> pl.DataFrame:
        return self.judged.filter("listed").select(COLUMNS)

    @cached_property
    def judged(self) -> pl.DataFrame:
        total, moved = self.total, None
        if total is not None and (self.interval is None or self.verdict in ("slower", "faster")):
            moved = total.after_ns - total.before_ns
        return judge_parts(self.compared, total.before_ns if total else 0, moved, self._raw.made_of)

    @property
    def notes(self) -> list[str]:
        notes = [*self._raw.notes, *self.cases.notes, *_set_aside(self._raw, self.measured)]
        for side, runs in zip(("before", "after"), self._steady, strict=False):
            notes += pauses.described(side, runs, self._raw)
        if self._copies:
            notes.append("both sides hold the very same times; is one a copy of the other?")
        return notes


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
