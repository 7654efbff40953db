"""Which steps of a run are compared, and what its recurring pauses add to each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stallmap.model.measure import Series
from stallmap.model.recording_format import CHECKPOINT_SAVE, EVALUATION
from stallmap.model.statistics import Floats, robust_deviation
from stallmap.timeline.span_arrays import Mask, Rows
from stallmap.timeline.steady import warm_up_steps

FEWEST_RECURRING = 3
"""Any two pauses lie some steps apart. It takes a third to show a beat."""
_STRAY, _PAUSE = 1.5, 1.2
_DEVIATIONS = 6
_MOST_STRAYS = 2
_MOST_BEATS = 3
_SLACK = 0.1
"""Of the interval, for pauses that come by the clock."""


@dataclass(frozen=True)
class Beat:
    """Pauses that come at even intervals, all through a run."""

    places: Rows
    extra_ns: Floats

    @property
    def every(self) -> float:
        return float(np.diff(self.places).mean())

    def spread(self, steps: int) -> Floats:
        """Each step's share of the pause nearest to it.

        So the cost does not depend on where the recording ends, and pauses that vary still count
        as noise.
        """
        nearest = np.searchsorted((self.places[1:] + self.places[:-1]) / 2, np.arange(steps))
        return self.extra_ns[nearest] / self.every


@dataclass(frozen=True)
class Steady:
    series: Series
    beats: Sequence[Beat]
    strays: int

    def irregular_share(self, least_ns: float) -> float:
        """The share of its time in pauses of this length or more that keep no beat."""
        extra = self.series.times - np.median(self.series.times)
        return float(extra[extra >= least_ns].sum() / self.series.times.sum())


def warm_up(run: Series) -> int:
    return warm_up_steps(run.times) if run.warm_up is None else run.warm_up


def steady_sides(*sides: Sequence[Series]) -> list[list[Steady]]:
    """Without warm-up, and without strays: odd steps that are too few to say how often they come.

    Where only other runs have a beat, a run's one or two pauses may be the same ones, and stay.
    """
    warm = [[_only(run, _is_warm(run)) for run in runs] for runs in sides]
    evened = [[_evened(run, ()) for run in runs] for runs in warm]
    if known := [beat.every for runs in evened for run in runs for beat in run.beats]:
        evened = [[_evened(run, known) for run in runs] for runs in warm]
    return [[_without_strays(r) if r.beats or not known else r for r in runs] for runs in evened]


def _is_warm(run: Series) -> Mask:
    return np.arange(len(run.times)) >= warm_up(run)


def _only(run: Series, kept: Mask) -> Series:
    if kept.all():
        return run
    places = pl.Series(np.where(kept, np.cumsum(kept) - 1, -1))
    parts = run.parts.with_columns(position=places.gather(run.parts["position"]))
    return replace(run, times=run.times[kept], parts=parts.filter(pl.col("position") >= 0))


def _far(times: Floats, factor: float) -> Mask:
    typical = float(np.median(times))
    far = (times > typical * factor) | (times < typical / factor)
    return far & (np.abs(times - typical) > _DEVIATIONS * robust_deviation(times)) & (typical > 0)


def _without_strays(run: Steady) -> Steady:
    stray = _far(run.series.times, _STRAY)
    stray &= stray.sum() <= min(_MOST_STRAYS, len(stray) // 8)
    return Steady(_only(run.series, ~stray), run.beats, int(stray.sum()))


def _evened(run: Series, known: Sequence[float]) -> Steady:
    calm, beats = run.times.copy(), list[Beat]()
    while len(beats) < _MOST_BEATS and (places := _recurring(calm, run.parts, known)) is not None:
        usual = np.median(calm)
        beats.append(Beat(places, calm[places] - usual))
        calm[places] = usual
    times = calm + sum(beat.spread(len(calm)) for beat in beats)
    return Steady(replace(run, times=times), beats, 0)


def _recurring(times: Floats, parts: pl.DataFrame, known: Sequence[float]) -> Rows | None:
    """Chance adds shorter pauses, so fewer and fewer of the longest are tried."""
    pauses = np.flatnonzero(_far(times, _PAUSE) & (times > np.median(times)))
    pauses = pauses[np.argsort(-times[pauses], kind="stable")]
    count = len(pauses)
    while count >= 2:
        places = _on_a_beat(np.sort(pauses[:count]), len(times))
        if places is not None and _is_credible(places, parts, known):
            return places
        count = min(count - 1, count * 9 // 10)
    return None


def _on_a_beat(places: NDArray[np.intp], steps: int) -> Rows | None:
    """Those that keep the usual interval, if no beat is missed from the first step to the last."""
    gaps = np.sort(np.diff(places))
    every = int(gaps[len(gaps) // 2])
    slack = int(_SLACK * every)

    def has_one_at(distance: int) -> Mask:
        first = np.searchsorted(places, places + distance - slack)
        return np.asarray(np.searchsorted(places, places + distance + slack, "right") > first)

    chain = places[has_one_at(every) | has_one_at(-every)]
    unbroken = np.diff(chain, prepend=-1, append=steps).max() <= every + slack
    return chain if unbroken and np.diff(chain).min() >= every - slack else None


def _is_credible(places: Rows, parts: pl.DataFrame, known: Sequence[float]) -> bool:
    """Two pauses will do at an interval that another run keeps, or if `record` labelled them."""
    if len(places) >= FEWEST_RECURRING or np.isclose(np.ptp(places), known, _SLACK).any():
        return True
    labels = parts.filter(pl.col("name").cast(pl.String).is_in([CHECKPOINT_SAVE, EVALUATION]))
    return bool(np.isin(places, labels["position"].to_numpy()).all())
