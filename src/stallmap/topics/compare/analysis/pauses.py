"""What recurring pauses cost.

A pause is timed against the steps of its own run, so a machine that drifts does not hide it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.measure import Measured, Series, as_parts
from stallmap.model.noise import Noise
from stallmap.model.statistics import margin_of_mean
from stallmap.topics.compare.analysis.steady import Steady


def added_by_pauses(before: Sequence[Steady], after: Sequence[Steady]) -> float | None:
    """The ratio if nothing else had changed. None unless they grew beyond their own noise."""
    (old, old_margin), (new, new_margin) = (
        np.mean([_cost(run) for run in runs], axis=0) for runs in (before, after)
    )
    # Pauses that just failed to show a beat may be the same ones.
    shortest = min((beat.extra_ns.mean() for run in after for beat in run.beats), default=np.inf)
    old += np.mean([run.irregular_share(shortest / 2) for run in before])
    return float((1 + new) / (1 + old)) if new - old > np.hypot(old_margin, new_margin) else None


def _cost(run: Steady) -> tuple[float, float]:
    """As a share of the time without them, and its margin."""
    cost = sum(beat.extra_ns.mean() / beat.every for beat in run.beats)
    margin = sum(margin_of_mean(beat.extra_ns) / beat.every for beat in run.beats)
    rest = run.series.times.mean() - cost
    return cost / rest, margin / rest


def with_pause_noise(noise: Noise, before: Sequence[Steady], after: Sequence[Steady]) -> Noise:
    """A few pauses say far less about their mean than the many steps that they are spread over."""
    old, new = (
        sum(
            beat.extra_ns.var(ddof=1)
            / len(beat.places)
            / (beat.every * run.series.times.mean()) ** 2
            for run in runs
            for beat in run.beats
        )
        / len(runs) ** 2
        for runs in (before, after)
    )
    return replace(noise, before=noise.before + old, after=noise.after + new)


def as_only_part(run: Steady) -> Series:
    steps = len(run.series.times)
    rows = pl.DataFrame(
        {
            "position": np.arange(steps),
            "time_ns": sum((beat.spread(steps) for beat in run.beats), np.zeros(steps)),
            "calls": float(sum(1 / beat.every for beat in run.beats)),
        }
    ).with_columns(kind=pl.lit("pause"), name=pl.lit("recurring pauses"))
    return replace(run.series, parts=as_parts(rows if run.beats else rows.clear()))


def described(side: str, runs: Sequence[Steady], measured: Measured) -> Iterator[str]:
    for beat in next((run.beats for run in runs if run.beats), ()):
        extra = float(beat.extra_ns.mean())
        yield (
            f"{side}, a pause of {units.duration(extra)} comes every "
            f"{measured.count(round(beat.every))}, and counts as "
            f"{units.duration(extra / beat.every)} in each"
        )
