"""Steps that took far longer than their neighbours: why, and whether they keep a beat."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stallmap.topics.history.schema import MENTIONS

_EXTRA, _CAUSE = pl.col("extra_ns"), pl.col("cause")
_NEIGHBOURS, _NOISE_NEIGHBOURS = 21, 101
_DEVIATIONS, _LEAST_EXCESS = 6, 0.05
_MOST_BEATS, _MOST_BEAT_RATIO = 3, 10
_LEAST_BEAT_SHARE = 0.001
_LEAST_STALL = 0.25
"""Of its line's time. Less, without a cause or a beat, is how steps vary."""
_CHANCE = 1e-3


@dataclass(frozen=True)
class Pause:
    """The pauses of one cause, or those of them that keep one beat."""

    cause: str
    rows: pl.DataFrame
    """With `place` and `extra_ns`."""
    every: int | None = None
    with_checkpoint: bool = False
    """An evaluation that cannot be told from the checkpoint that always comes with it."""
    by_timers: bool = False
    """The log does not name its cause, but its timers show it."""

    @property
    def total_ns(self) -> float:
        return max(float(self.rows["extra_ns"].sum()), 0)

    @property
    def extra_ns(self) -> float:
        return float(np.median(self.rows["extra_ns"].to_numpy()))


def with_spikes(rows: pl.DataFrame, tick_ns: int) -> pl.DataFrame:
    """Adds `usual_ns`, `extra_ns` over all the row's steps, and the `cause` of a real excess."""
    timed, own = (
        pl.col("timed_steps"),
        pl.col("step_ns") - pl.col("inside_ns") / pl.col("timed_steps"),
    )
    rows = rows.with_columns(own_ns=own, usual_ns=_rolling_median(own, _NEIGHBOURS))
    excess = pl.col("own_ns") - pl.col("usual_ns")
    # Where the noise changes, the noisier side counts.
    spread = _rolling_median(excess.abs(), _NOISE_NEIGHBOURS)
    reach = min(_NOISE_NEIGHBOURS // 2, rows.height // 4)
    noise = 1.4826 * pl.max_horizontal(spread, spread.shift(reach), spread.shift(-reach))
    least = pl.max_horizontal(_DEVIATIONS * noise, 1.5 * tick_ns / timed)
    known = pl.col("inside_ns") + pl.col("outside_ns")
    rows = rows.with_columns(
        extra_ns=excess * timed + known,
        spike=(excess > pl.max_horizontal(least, _LEAST_EXCESS * pl.col("usual_ns"))) | (known > 0),
        noise_ns=pl.max_horizontal(noise * timed, tick_ns / 2, 0.005 * pl.col("usual_ns") * timed),
    )
    cause: pl.Expr = pl.when(pl.col("spike")).then(pl.lit("unexplained"))
    cause = pl.when("spike", _grown("input_ns") > _EXTRA / 2).then(pl.lit("input")).otherwise(cause)
    for name in reversed(MENTIONS):
        cause = pl.when(_costs(rows, name)).then(pl.lit(name)).otherwise(cause)
    return rows.with_columns(cause=cause)


def _rolling_median(values: pl.Expr, count: int) -> pl.Expr:
    return values.rolling_median(count, min_samples=1, center=True)


def _grown(timer: str) -> pl.Expr:
    return (pl.col(timer) - _rolling_median(pl.col(timer), _NEIGHBOURS)) * pl.col("timed_steps")


def _costs(rows: pl.DataFrame, mention: str) -> pl.Expr:
    """A mention explains the spikes that it is beside, and counts always if it usually costs."""
    said = pl.col(mention).fill_null(False)
    beside = rows.filter(said)
    if beside.height > rows.height / 2:  # a word of every line, unless the log times it
        return said & (pl.col("inside_ns") + pl.col("outside_ns") > 0)
    usually = beside.select((_EXTRA / pl.col("noise_ns")).median()).item() or 0
    return said if usually > 3 else said & pl.col("spike")


def pauses(rows: pl.DataFrame) -> list[Pause]:
    """The costliest first."""
    found = [
        pause
        for cause, own in _by_cause(rows)
        for pause in (
            [_mentioned(cause, own, rows)] if cause in MENTIONS else _unmentioned(cause, own, rows)
        )
    ]
    return sorted(found, key=lambda pause: -pause.total_ns)


def _mentioned(cause: str, own: pl.DataFrame, rows: pl.DataFrame) -> Pause:
    """If only a few of the mentions cost anything, the distance between those is chance."""
    beat = _beat(own, rows, said=True) if 2 * own.height >= rows[cause].sum() else None
    joint = cause == "evaluation" and bool(own["checkpoint"].fill_null(False).all())
    return Pause(cause, own, beat[0] if beat else None, joint)


def _unmentioned(cause: str, own: pl.DataFrame, rows: pl.DataFrame) -> Iterator[Pause]:
    usual = pl.col("usual_ns") * pl.col("steps")
    least = _LEAST_BEAT_SHARE * rows.select(usual.sum()).item()
    for _ in range(_MOST_BEATS):
        if (beat := _beat(own, rows, said=False)) is None:
            break
        # A stall far longer than the other beats only fell on one.
        taken = beat[1].filter(_MOST_BEAT_RATIO * _EXTRA.abs().median() >= _EXTRA)
        own = own.join(taken, on="place", how="anti", maintain_order="left")
        if taken["extra_ns"].sum() >= least:
            guessed = cause == "unexplained" and _forward_only(taken, rows)
            yield Pause("evaluation" if guessed else cause, taken, beat[0], by_timers=guessed)
    if (
        stalls := own.filter(_LEAST_STALL * pl.col("usual_ns") * pl.col("timed_steps") <= _EXTRA)
    ).height:
        yield Pause(cause, stalls)


def _forward_only(beats: pl.DataFrame, rows: pl.DataFrame) -> bool:
    """Forward passes without backward ones, at a fixed interval, are an evaluation."""
    more = [_grown(timer) / _EXTRA for timer in ("forward_ns", "backward_ns")]
    shares = rows.select("place", *more).join(beats.select("place"), on="place")
    forward, backward = shares.drop("place").median().row(0)
    return forward is not None and backward is not None and forward > 0.7 and backward < 0.1


def _by_cause(rows: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """Where an evaluation and a checkpoint coincide, each takes what it takes alone."""
    groups = {cause: rows.filter(cause == _CAUSE) for cause in (*MENTIONS, "input", "unexplained")}
    evaluations, saved = groups["evaluation"], pl.col("checkpoint").fill_null(False)
    alone, both = evaluations.filter(~saved), evaluations.filter(saved)
    if both.height and (alone.height or groups["checkpoint"].height):
        usual = (alone if alone.height else groups["checkpoint"]).select(_EXTRA.median()).item()
        part = _EXTRA.clip(upper_bound=usual)
        evaluating = part if alone.height else _EXTRA - part
        groups["evaluation"] = pl.concat([alone, both.with_columns(extra_ns=evaluating)])
        saving = both.with_columns(extra_ns=_EXTRA - evaluating)
        groups["checkpoint"] = pl.concat([groups["checkpoint"], saving])
    return ((cause, own.sort("place")) for cause, own in groups.items() if own.height)


def _beat(own: pl.DataFrame, rows: pl.DataFrame, said: bool) -> tuple[int, pl.DataFrame] | None:
    """The period that links the most of these rows, beyond chance, and the rows that keep it."""
    steps = np.unique(own["step"].to_numpy())
    if len(steps) < (2 if said else 3):
        return None
    interval = int(np.median(own["steps"].to_numpy()))
    span = int(np.ptp(rows["step"].to_numpy())) + 1
    best: tuple[float, int, int] | None = None
    for every in _gaps(steps, own):
        # Pauses by the clock, or between two lines of the log, miss the beat by a little.
        for slack in {0, max(interval * (interval > 1), every // 30)}:
            links = int(_linked(steps, every, slack).sum())
            chance = min(1, (2 * slack + interval) * len(steps) / span)
            surprise = _surprise(links, len(steps) - 1, chance)
            beats = span // every
            regular = every > max(2 * slack, interval) and beats / 2 <= links + 1 <= 2 * beats + 2
            sure = surprise > -math.log(_CHANCE) + math.log(span) / 2 or (
                said and 2 * links >= len(steps)
            )
            if regular and sure and links >= 2 - said and (best is None or surprise > best[0]):
                best = surprise, every, slack
    return None if best is None else _members(own, rows, steps, *best[1:], said)


def _gaps(steps: NDArray[np.int64], own: pl.DataFrame) -> list[int]:
    """The commonest distances between near pauses, and between the longest ones."""
    gaps = [steps[apart:] - steps[:-apart] for apart in range(1, min(len(steps), 9))]
    distances, counts = np.unique(np.concatenate(gaps), return_counts=True)
    longest = np.unique(own.top_k(max(3, own.height // 4), by="extra_ns")["step"].to_numpy())
    usual = [np.median(gap) for gap in (gaps[0], np.diff(longest)) if len(gap)]
    return sorted({*map(int, usual), *distances[np.argsort(-counts, kind="stable")[:8]].tolist()})


def _linked(steps: NDArray[np.int64], every: int, slack: int) -> NDArray[np.bool_]:
    """For each step, whether another lies about that far after it, or before for a negative."""
    low = np.searchsorted(steps, steps + every - slack)
    return np.asarray(np.searchsorted(steps, steps + every + slack, "right") > low)


def _surprise(hits: int, trials: int, chance: float) -> float:
    """Minus the logarithm of Chernoff's bound on so many hits."""
    share = min(hits / trials, 1 - 1e-9)
    if share <= chance:
        return 0
    return trials * (
        share * math.log(share / chance) + (1 - share) * math.log((1 - share) / (1 - chance))
    )


def _members(
    own: pl.DataFrame,
    rows: pl.DataFrame,
    steps: NDArray[np.int64],
    every: int,
    slack: int,
    said: bool,
) -> tuple[int, pl.DataFrame]:
    chain = steps[_linked(steps, every, slack) | _linked(steps, -every, slack)]
    if slack:
        beats = np.round(np.diff(chain) / every).sum()
        return round((chain[-1] - chain[0]) / max(beats, 1)), own.filter(
            pl.col("step").is_in(chain)
        )
    phases, counts = np.unique(chain % every, return_counts=True)
    if said or counts.max() < len(chain) / 2:  # restarts may move the beat
        return every, own.filter(pl.col("step").is_in(chain))
    # Beats that were too slight to stand out alone count too.
    free = _CAUSE.is_null() | pl.col("place").is_in(own["place"].implode())
    on_beat = rows.filter(free, pl.col("step") % every == phases[counts.argmax()])
    return every, on_beat
