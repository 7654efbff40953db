"""How long a run must be, and what runs with and without a fix say of its gain."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stallmap.model.noise import (
    LEAST_STEPS,
    MOST_BLOCKS,
    Noise,
    from_runs,
    noise_between,
    noise_of_pairs,
)
from stallmap.model.statistics import Floats

_LONG = 0.25
"""A step that is longer than the usual one by this share holds something else."""
_NEARLY_AS_WELL = 0.8
_NEGLIGIBLE = 0.01
_NEIGHBOURS = 4
_TURN_S, _FEWEST_TURNS = 0.2, 3


class Gain(NamedTuple):
    """Shares of the mean step. The ends are those of the 95% interval."""

    measured: float
    low: float
    high: float


class Turns(NamedTuple):
    """How a run's steps are split, where runs take turns."""

    each_run: int
    settling: int
    """The first steps of a turn find cold caches, or a batch that each worker read meanwhile."""
    timed: int

    @property
    def length(self) -> int:
        return self.settling + self.timed

    @property
    def steps(self) -> int:
        return self.each_run * self.length

    def rows(self, steps: Floats) -> Floats:
        return steps.reshape(self.each_run, -1)[:, self.settling :]


def turns_for(steps: float, most: int, step_s: float, cycle: int, prefetched: int) -> Turns | None:
    """Of about `steps` in all, and `most` at most. None where that allows too few."""
    settling = max(math.ceil(prefetched / 2), 1)
    timed = math.ceil(max(_TURN_S / step_s, 3 * settling) / cycle) * cycle
    count = min(max(int(steps / (settling + timed)), _FEWEST_TURNS), most // (settling + timed))
    return Turns(count, settling, timed) if count >= _FEWEST_TURNS else None


def period(steps: Floats) -> int:
    """The fewest steps after which the long ones recur, and 1 if none do.

    Noise lengthens a step in one round only, so each place counts with its quickest round. A slow
    spell can last for several rounds, so each step is held against its neighbours.
    """
    around = sliding_window_view(np.pad(steps, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    usual, excess = np.quantile(steps, 0.25), steps - np.quantile(around, 0.25, axis=1)
    recurring = {}
    for length in range(2, len(steps) // 2 + 1):
        extra = excess[: len(steps) // length * length].reshape(-1, length).min(axis=0)
        recurring[length] = extra[extra > _LONG * usual].sum() / length
    if (most := max(recurring.values(), default=0)) < _NEGLIGIBLE * steps.mean():
        return 1
    return next(length for length, cost in recurring.items() if cost >= _NEARLY_AS_WELL * most)


def gain(before: Sequence[Floats], after: Sequence[Floats], cycle: int) -> Gain | None:
    """From the steps of each run. None where they are too few to show their noise."""
    old, new = (float(np.mean([run.mean() for run in side])) for side in (before, after))
    if not from_runs(len(before), len(after)) and len(after[0]) < LEAST_STEPS * cycle:
        cycle = 1  # so few periods cannot show their noise
    noise = noise_between(
        [_blocks(run / old, cycle) for run in before], [_blocks(run / new, cycle) for run in after]
    )
    return _gain(new / old, noise) if noise else None


def gain_in_turns(before: Sequence[Floats], after: Sequence[Floats]) -> Gain:
    """From pairs of runs, each with a row of steps for each turn. Slow spells weigh no more."""
    old, new = (np.array([run.mean(axis=1) for run in side]) for side in (before, after))
    old, new = (side / np.sqrt(old.mean(axis=1) * new.mean(axis=1))[:, None] for side in (old, new))
    differences = new / new.mean() - old / old.mean()
    return _gain(float(new.mean() / old.mean()), noise_of_pairs(list(differences)))


def _gain(ratio: float, noise: Noise) -> Gain:
    least, most = noise.factors()
    return Gain(1 - ratio, 1 - ratio * most, 1 - ratio * least)


def _blocks(steps: Floats, cycle: int) -> Floats:
    """Means of whole periods, since what recurs is no noise."""
    periods = max(len(steps) // cycle, 1)
    each = steps[: periods * cycle].reshape(periods, -1).mean(axis=1)
    return np.array([[part.mean() for part in np.array_split(each, min(periods, MOST_BLOCKS))]])
