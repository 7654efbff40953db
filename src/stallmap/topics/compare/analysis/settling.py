"""How much more measuring would turn an inconclusive comparison into a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stallmap.model.noise import Noise
from stallmap.topics.compare.analysis.parts import Difference

SAME_WITHIN = 1.1
"""Finding no change means `same` only if the interval rules out one of this size."""
FEWEST_RUNS = 2


@dataclass(frozen=True)
class Needed:
    """On each side, in all."""

    count: int
    unit: Literal["steps", "runs"]


def steps_needed(total: Difference, noise: Noise, steps: Sequence[float]) -> Needed:
    """`steps` are those that each side has."""
    low, high = noise.factors()
    shrink = (math.log(high / low) / _decisive_width(total)) ** 2
    worth = np.average(steps, weights=_variances(noise))
    return Needed(_rounded_up(max(worth * shrink, min(steps) + 1)), "steps")


def runs_needed(total: Difference, noise: Noise, runs: Sequence[int]) -> Needed:
    """More runs also tell the noise better, which narrows the interval further."""
    of_one_run = [np.array([count * v]) for count, v in zip(runs, _variances(noise), strict=True)]
    count = max(FEWEST_RUNS, min(runs) + 1)
    while True:
        low, high = Noise.plain(
            of_one_run[0] / count, of_one_run[1] / count, 2 * count - 2
        ).factors()
        if math.log(high / low) <= _decisive_width(total):
            return Needed(count, "runs")
        count = _rounded_up(count * 1.05)


def _decisive_width(total: Difference) -> float:
    """An interval this narrow cannot hold both no change and one that matters."""
    return max(math.log(SAME_WITHIN), abs(total.log_ratio))


def _variances(noise: Noise) -> list[float]:
    return [float((noise.weight * side).sum()) for side in (noise.before, noise.after)]


def _rounded_up(count: float) -> int:
    """To two digits."""
    unit = 10 ** max(0, int(math.log10(count)) - 1)
    return int(math.ceil(count / unit) * unit)
