"""Inputs that measure several cases, such as message sizes or strategies, matched one to one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.measure import Series
from stallmap.model.noise import Noise, from_runs, noise_among
from stallmap.topics.compare.analysis.parts import Difference, difference

Cases = Mapping[str, Sequence[Series]]
_IDENTITY = ("op", "bytes", "strategy")
"""Cases that differ in these are never one case under other conditions."""
_WORDING = {
    "group_size": "{} ranks",
    "compression": "compression {}",
    "threads": "threads {}",
    "samples": "{} samples",
    "storage_type": "on {}",
    "batch_size": "batch {}",
    "prefetch": "prefetch {}",
    "cache": "{} cache",
}


@dataclass(frozen=True)
class Matched:
    before: Cases
    after: Cases
    notes: tuple[str, ...]

    @property
    def shared(self) -> list[str]:
        return [name for name in self.before if name in self.after]


def match_cases(before: Sequence[Series], after: Sequence[Series]) -> Matched:
    """A setting that is fixed on each side is what the user changed, so it tells no cases apart."""
    keys, notes = [], []
    for place, (key, _) in enumerate(before[0].case):
        old, new = ({run.case[place][1] for run in runs} for runs in (before, after))
        if key in _IDENTITY or len(old) > 1 or len(new) > 1:
            keys.append(key)
        elif old != new and None not in old | new and key != "group_size":  # a fact says that
            notes.append(f"{key} differs: {old.pop()} before, and {new.pop()} after")
    sides: list[dict[str, list[Series]]] = [{}, {}]
    for cases, runs in zip(sides, (before, after), strict=True):
        for run in runs:
            words = (_worded(key, v) for key, v in run.case if key in keys and v is not None)
            cases.setdefault(", ".join(words), []).append(run)
    return Matched(sides[0], sides[1], tuple(notes))


def _worded(key: str, value: object) -> str:
    if key == "bytes" and isinstance(value, int):
        # A rounded size could name two cases.
        return units.size(value) if value.bit_count() == 1 else f"{value:,} B"
    return _WORDING.get(key, "{}").format(value)


def over_cases(cases: Matched, each: Mapping[str, Difference]) -> tuple[Difference, str]:
    """The geometric mean over the shared cases, and where its noise is taken from."""
    old, new = (
        math.exp(np.mean(np.log([getattr(one, side) for one in each.values()])))
        for side in ("before_ns", "after_ns")
    )
    sweeps = [_sweeps([side[name] for name in each]) for side in (cases.before, cases.after)]
    if from_runs(*map(len, sweeps)):
        return Difference(old, new, difference(*sweeps).noise), "runs"
    noises = [one.noise for one in each.values() if one.noise is not None]
    if len(noises) < len(each):
        return Difference(
            old, new, noise_among(np.array([d.log_ratio for d in each.values()]))
        ), "cases"
    # The cases of one run may all be off together, so their errors are not averaged away.
    before = np.mean([(noise.weight * noise.before).sum(axis=1) for noise in noises], axis=0)
    after = np.mean([(noise.weight * noise.after).sum(axis=1) for noise in noises], axis=0)
    df = min(float(noise.df.min()) for noise in noises)
    return Difference(old, new, Noise.plain(before, after, df)), "steps"


def _sweeps(cases: Sequence[Sequence[Series]]) -> list[Series]:
    """The first, second and later repeats of all cases, each as one run."""
    repeats = zip(*cases, strict=False)
    logs = (np.mean(np.log([run.times.mean() for run in runs])) for runs in repeats)
    return [Series.once("", math.exp(log)) for log in logs]


def case_differences(cases: Matched, each: Mapping[str, Difference]) -> pl.DataFrame:
    """In the form of `part_differences`."""

    def mean(side: Cases, name: str) -> float | None:
        return float(np.mean([run.times.mean() for run in side[name]])) if name in side else None

    rows = [
        (
            name,
            mean(cases.before, name),
            mean(cases.after, name),
            each[name].p_value if name in each else None,
        )
        for name in {**cases.before, **cases.after}
    ]
    schema = {"name": pl.String} | dict.fromkeys(("before_ns", "after_ns", "p_value"), pl.Float64)
    unknown = pl.lit(None, pl.Float64)
    return pl.DataFrame(rows, schema=schema, orient="row").with_columns(
        kind=pl.lit("case"),
        rank=pl.lit(None, pl.Int32),
        **dict.fromkeys(("before_calls", "after_calls", "rank_change_ns"), unknown),
    )
