"""How far the difference of two means could be from the truth.

Every function takes a row for each quantity, so that thousands of kernels are judged at once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from stallmap.model.statistics import Floats, two_sided_p

ALPHA = 0.05
LEAST_STEPS = 4
"""With fewer on a side, not even a complete separation of the two reaches `ALPHA` by ranks."""
MOST_BLOCKS = 64
"""Longer series are averaged in blocks, which also evens out work that recurs every few steps."""
_MARGIN = 1.08
"""On the standard error, for noise that no model here fits. It keeps false alarms under `ALPHA`."""
_RUN_MARGIN = 1.1
"""On top of that between runs, which are too few to show whether their noise is normal."""
MOST_DRIFT = 0.1
"""The deviation, as a share of the mean, up to which a drift may outlast a short recording."""
_DRIFT_PRIOR = 3
"""The extra weight of such drifts, which makes a thin recording inconclusive more readily."""
_PAIR_OFFSET, _PRIOR_PAIRS = 0.03, 3
"""Two processes of one program differ by about this, which counts as much as so many pairs."""
_TINY = 1e-24

# The models of noise: a part that carries over from step to step, plus an independent rest.
_CARRY_OVER = np.array([0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.87, 0.92, 0.96])
_CARRIED_SHARE = np.array([1, 0.5, 0.2])
_SHARE_PRIOR = np.array([1, 0.25, 0.1])


@dataclass(frozen=True)
class Noise:
    """The variance of each side's mean, with a column for each model of noise."""

    weight: Floats
    before: Floats
    after: Floats
    df: Floats

    @classmethod
    def plain(cls, before: Floats, after: Floats, df: float) -> "Noise":
        ones = np.ones((len(before), 1))
        return cls(ones, before[:, None] + _TINY, after[:, None] + _TINY, ones * min(df, 1000))

    def p_values(self, difference: Floats) -> Floats:
        """For each row's difference of means."""
        return self._tails(difference[:, None] / np.sqrt(self.before + self.after))

    def ratio_p_values(self, factors: Floats) -> Floats:
        """For one ratio, of means that are scaled to 1, being off by each of these factors.

        Fieller's statistic suits noise that is added, and the logarithm noise that multiplies.
        They agree while noise is small. Beyond that each is far too weak on one side, and the
        larger is taken.
        """
        factor = factors[:, None]
        added = np.abs(1 - factor) / np.sqrt(self.before * factor**2 + self.after)
        multiplied = np.abs(np.log(factor)) / np.sqrt(self.before + self.after)
        return self._tails(np.maximum(added, multiplied))

    def factors(self) -> tuple[float, float]:
        """What takes that ratio to the ends of its confidence interval."""
        return self._furthest(-1), self._furthest(1)

    def _furthest(self, direction: int) -> float:
        # One degree of freedom, the least, needs 12.7 standard errors.
        near, far = 0.0, direction * 13 * _MARGIN * math.sqrt((self.before + self.after).max())
        for _ in range(4):
            tried = np.linspace(near, far, 17)
            refuted = int(np.argmax(self.ratio_p_values(np.exp(tried)) <= ALPHA))
            near, far = tried[refuted - 1], tried[refuted]
        return math.exp(far)

    def _tails(self, t: Floats) -> Floats:
        return np.asarray((self.weight * two_sided_p(t / _MARGIN, self.df)).sum(axis=1))


def noise_between(before: Sequence[Floats], after: Sequence[Floats]) -> Noise | None:
    """From each run's steps on either side, or None where they are too few to tell.

    Separate runs show all the noise there is. Within one, a lasting offset cannot be seen.
    """
    if from_runs(len(before), len(after)):
        return _between_runs(before, after)
    sides = [np.hstack(runs) for runs in (before, after)]
    return _within_runs(sides) if min(side.shape[1] for side in sides) >= LEAST_STEPS else None


def from_runs(before: int, after: int) -> bool:
    """Whether this many runs say more about noise than their steps do."""
    return before + after >= 4


def _between_runs(before: Sequence[Floats], after: Sequence[Floats]) -> Noise:
    means = [np.column_stack([run.mean(axis=1) for run in runs]) for runs in (before, after)]
    df = len(before) + len(after) - 2
    pooled = sum(side.var(axis=1) * side.shape[1] for side in means) / df
    # A few runs can agree by luck, better than their own steps allow.
    floor = np.mean(
        [run.var(axis=1) / max(1, run.shape[1] - 1) for run in (*before, *after)], axis=0
    )
    variance = np.maximum(pooled, floor) * _RUN_MARGIN**2
    return Noise.plain(variance / len(before), variance / len(after), df)


def noise_of_pairs(differences: Sequence[Floats]) -> Noise:
    """For runs that took turns: each pair's differences, turn by turn, as shares of the mean.

    The machine's drift has dropped out. What lasts through a run, such as where its memory lies,
    shows only between pairs, and one or two of those say little.
    """
    means, count = np.array([pair.mean() for pair in differences]), len(differences)
    within = np.median([pair.var(ddof=1) / len(pair) for pair in differences])
    df = _PRIOR_PAIRS + count - 1
    variance = (_PRIOR_PAIRS * (within + _PAIR_OFFSET**2) + count * means.var()) / df
    half = np.array([variance / count / 2])
    return Noise.plain(half, half, df)


def _within_runs(sides: Sequence[Floats]) -> Noise:
    """Welch's test under each model of correlation, weighted by how well that model fits.

    Twenty steps say little about their own correlation, and a test that trusts one estimate of it
    raises several times too many alarms. A series' cosine coefficients are nearly independent
    under every model, so each likelihood is a sum, and coefficient 0 is the mean.
    """
    prior = np.outer(_SHARE_PRIOR, np.ones_like(_CARRY_OVER)).ravel()
    outlasts = 1 - 10 / min(side.shape[1] for side in sides) ** 2 < _CARRY_OVER
    unseen = np.tile(outlasts, len(_SHARE_PRIOR))
    fit = np.log(np.where(unseen, _DRIFT_PRIOR * prior, prior))
    variances, spreads = [], []
    for side in sides:
        count = side.shape[1]
        cosines, spectra = _models(count)
        power = ((side - side.mean(axis=1, keepdims=True)) @ cosines[1:].T) ** 2
        scale = power @ (1 / spectra[:, 1:]).T / (count - 1) + _TINY
        varies = power.sum(axis=1, keepdims=True) > count * _TINY
        fit = fit - varies * (np.log(spectra[:, 1:]).sum(axis=1) + (count - 1) * np.log(scale)) / 2
        # A handful of steps cannot refute a slow drift of any size, which would explain every
        # change away. So one that outlasts the recording counts only while it is plausible.
        too_wide = scale > (MOST_DRIFT * side.mean(axis=1, keepdims=True)) ** 2
        fit = np.where(unseen & too_wide & varies, -np.inf, fit)
        variances.append(scale * spectra[:, 0] / count)
        spreads.append(variances[-1] ** 2 / (count - 1))
    weight = np.exp(fit - fit.max(axis=1, keepdims=True))
    before, after = variances
    df = (before + after) ** 2 / (spreads[0] + spreads[1])
    return Noise(weight / weight.sum(axis=1, keepdims=True), before, after, df)


@cache
def _models(count: int) -> tuple[Floats, Floats]:
    """An orthonormal cosine basis, and each model's variance along each of its vectors."""
    steps = np.arange(count)
    cosines = np.cos(np.pi * np.outer(steps, steps + 0.5) / count)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    lags = np.abs(steps[:, None] - steps)
    carried = np.array([((cosines @ rho**lags) * cosines).sum(axis=1) for rho in _CARRY_OVER])
    return cosines, np.vstack([share * carried + 1 - share for share in _CARRIED_SHARE])


def noise_among(log_ratios: Floats) -> Noise | None:
    """For the mean over cases that were each measured once, such as message sizes in order.

    Only the scatter between neighbours is noise: a trend along the cases is a real effect.
    """
    count = len(log_ratios)
    if count < LEAST_STEPS:
        return None
    half = np.array([np.mean(np.diff(log_ratios) ** 2) / 4 / count])
    return Noise.plain(half, half, 2 * (count - 1) ** 2 / (3 * count - 4))
