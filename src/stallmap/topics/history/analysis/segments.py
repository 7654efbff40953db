"""Where the mean of a series changes, when its noise carries over from one value to the next.

Candidates come from seeded binary segmentation (Kovács, Li, Bühlmann and Munk, 2023), and are then
pruned, the weakest first. Each is judged against the long-run variance, which is what a mean of
many correlated values has, times their number.
"""

import math
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from stallmap.model.statistics import Floats, robust_deviation

LEAST_VALUES = 5
"""On either side of a change."""
_CANDIDATE, _SIGNIFICANT = 3.0, 3.9
"""In standard errors. The best of all splits of pure noise passes 3.9 about once in 200."""
_OVER_TRIED = 1.6
_MOST_CANDIDATES = 120
_MOST_CORRELATION = 0.95
_TINY = 1e-12


@dataclass(frozen=True)
class Noise:
    variance: float
    """Long-run."""
    independent: float
    """How many independent values the series is worth."""

    @classmethod
    def of(cls, residuals: Floats) -> "Noise":
        """The larger of two estimates: as a first-order autoregression, and from batch means."""
        count, power = len(residuals), float(residuals @ residuals) + _TINY
        carried = float(residuals[1:] @ residuals[:-1]) / power
        # A fitted mean takes some correlation with it (Kendall, 1954), and so does a fitted split.
        carried = min(carried + 2 * (1 + 3 * max(carried, 0)) / count, _MOST_CORRELATION)
        width = max(1, math.isqrt(count))
        batches = (
            width * float(np.mean(_means(residuals, width) ** 2)) / max(1 - width / count, 0.5)
        )
        variance = max(power / count * (1 + carried) / (1 - carried), batches)
        return cls(variance, power / variance)

    @property
    def threshold(self) -> float:
        """Higher where the noise itself is known badly."""
        return _SIGNIFICANT * (1 + 3 / max(self.independent, 1))


def boundaries(values: Floats, least_change: float) -> list[int]:
    """The start of each stretch with a mean of its own, and the series' end."""
    floor = _robust_variance(values)
    cuts = sorted([0, len(values), *_candidates(values, floor)])
    known: dict[tuple[int, int, int], float] = {}
    while len(cuts) > 2:
        triples = list(zip(cuts, cuts[1:], cuts[2:], strict=False))
        for start, cut, end in set(triples) - known.keys():
            known[start, cut, end] = strength(
                values[start:cut], values[cut:end], len(values), floor, least_change
            )
        weakest = min(triples, key=known.__getitem__)
        if known[weakest] >= 1:
            break
        cuts.remove(weakest[1])
        cuts = _relocated(values, cuts, cuts.index(weakest[0]))
    return cuts


def best_split(values: Floats, least: int = LEAST_VALUES) -> tuple[int, float]:
    """The split that explains the most, and the sum of squares that it explains."""
    count = len(values)
    left = np.arange(least, count - least + 1)
    sums = np.cumsum(values - values.mean())[left - 1]
    explained = sums**2 * count / (left * (count - left))
    return int(left[explained.argmax()]), float(explained.max())


def is_abrupt(before: Floats, after: Floats) -> bool:
    """Whether a step fits about as well as a slope, over as many values on each side."""
    reach = min(len(before), len(after))
    sides = before[-reach:], after[:reach]
    stepped = np.concatenate([side - side.mean() for side in sides])
    sloped = np.concatenate(sides) - line(np.concatenate(sides))
    return bool(stepped @ stepped - sloped @ sloped < 2 * Noise.of(sloped).variance)


def line(values: Floats) -> Floats:
    """The straight line that fits best."""
    x = np.arange(len(values)) - (len(values) - 1) / 2
    return np.asarray(values.mean() + x * (x @ values) / max(x @ x, _TINY))


def ramp(values: Floats) -> Floats:
    """The best line that is level before and after its slope, or a straight one if that will do."""
    places, centred = np.linspace(0, 10, len(values)), values - values.mean()
    best, explained = centred, -1.0
    for start, end in combinations(range(11), 2):
        x = places.clip(start, end)
        x -= x.mean()
        if end - start > 1 and (more := float((x @ centred) ** 2 / (x @ x))) > explained:
            best, explained = x * (x @ centred) / (x @ x), more
    straight, noise = line(values), Noise.of(centred - best)
    better = explained - float(np.sum((straight - values.mean()) ** 2))
    return best + values.mean() if better > noise.threshold**2 * noise.variance else straight


def _means(values: Floats, width: int) -> Floats:
    sums = np.cumsum(np.append(0, values))
    return np.asarray((sums[width:] - sums[:-width]) / width)


def _robust_variance(values: Floats) -> float:
    """From the differences of neighbouring batch means, which few changes disturb."""
    width = max(1, math.isqrt(len(values)))
    means = _means(values, width)
    steps = means[width:] - means[:-width]
    return (width * robust_deviation(steps) ** 2 / 2 if len(steps) else 0) + _TINY


def _candidates(values: Floats, variance: float) -> list[int]:
    found, length = [], float(len(values))
    while length >= max(2 * LEAST_VALUES, len(values) / 256):
        for start in np.linspace(0, len(values) - length, 2 * round(len(values) / length) - 1):
            first, end = int(start), int(start) + int(length)
            cut, explained = best_split(values[first:end])
            if explained > _CANDIDATE**2 * variance:
                found.append((explained, first, first + cut, end))
        length /= math.sqrt(2)
    cuts: list[int] = []
    for _, first, cut, end in sorted(found, reverse=True):
        if len(cuts) < _MOST_CANDIDATES and not any(first < taken < end for taken in cuts):
            cuts.append(cut)
    return cuts


def strength(before: Floats, after: Floats, count: int, floor: float, least_change: float) -> float:
    """At least 1 for a change that is both certain and large enough to matter.

    `count` is the length of the whole series, and `floor` its long-run variance.
    """
    change = abs(after.mean() - before.mean())
    sides = [side - side.mean() for side in (before, after)]
    noise = Noise.of(np.concatenate(sides))
    # Slow steps are often noisier too, and a short side understates its own spread.
    pooled = sum(float(side @ side) for side in sides) / (len(before) + len(after)) + _TINY
    spread = sum(max(float(side.var()) / pooled, 1) / len(side) for side in sides)
    error = math.sqrt(max(noise.variance, floor / 2) * spread)
    size = change / min(before.mean(), after.mean()) / least_change
    # A short stretch is the best of many more that were tried (Dümbgen and Spokoiny, 2001).
    tried = math.sqrt(2 * math.log(count / min(len(before), len(after))))
    threshold = noise.threshold * max(1, (tried + _OVER_TRIED) / _SIGNIFICANT)
    return float(min(change / error / threshold, size))


def _relocated(values: Floats, cuts: list[int], place: int) -> list[int]:
    """The two cuts around a stretch that has grown, each moved to where it now fits best."""
    for index in (place, place + 1):
        if 0 < index < len(cuts) - 1:
            start, end = cuts[index - 1], cuts[index + 1]
            cuts[index] = start + best_split(values[start:end])[0]
    return cuts


def means_between(values: Floats, cuts: list[int]) -> list[float]:
    return [float(values[start:end].mean()) for start, end in pairwise(cuts)]
