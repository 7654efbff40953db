"""How a run's step time moves: in shifts that last, in spells that pass, and in a drift."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stallmap.model.statistics import Floats
from stallmap.topics.history.analysis import segments
from stallmap.topics.history.analysis.segments import LEAST_VALUES, Noise

LEAST_CHANGE = 0.03
_LEAST_SPELL = 0.10
_LASTING_VALUES, _LASTING_SHARE = 10, 0.02
_SETTLING_SHARE = 0.10
_TRANSITION_SHARE = 0.15


@dataclass(frozen=True)
class Trend:
    """Every index is a place in the series."""

    level: Floats
    """What each step would take without noise, spells and a slow start."""
    shifts: list[tuple[slice, slice]]
    """The stretches before and after each."""
    spells: list[slice]
    settled: int = 0
    """The end of a slow start that is longer than warm-up."""
    drift: Floats | None = None
    """Its part of `level`, from 0, where steps became slower by degrees."""


def trend(values: Floats) -> Trend:
    """Of step times without their spikes."""
    scale = float(values.mean())
    if len(values) < 2 * _LASTING_VALUES:
        return Trend(np.full(len(values), scale), [], [])
    relative = values / scale
    found = segments.boundaries(relative, LEAST_CHANGE)
    settled = _settled(relative, found)
    cuts, spells = _without_excursions(relative, [cut for cut in found if cut >= settled])
    calm = np.arange(len(values)) >= settled
    for spell in spells:
        calm[spell] = False
    edges = _abrupt(relative, calm, _without_transitions(relative, cuts))
    stretches = [slice(start, end) for start, end in pairwise(edges)]
    level, drift = _fitted(relative, calm, stretches)
    shifts = list(pairwise(stretches))
    return Trend(level * scale, shifts, spells, settled, None if drift is None else drift * scale)


def _settled(values: Floats, cuts: list[int]) -> int:
    means, index = segments.means_between(values, cuts), 0
    while cuts[index + 1] <= _SETTLING_SHARE * len(values) and means[index] > means[index + 1]:
        index += 1
    return cuts[index]


def _without_excursions(values: Floats, cuts: list[int]) -> tuple[list[int], list[slice]]:
    """Joins stretches of one level across shorter ones between them. Slow ones are spells."""
    parts = [
        (start, end, mean, end - start)
        for (start, end), mean in zip(
            pairwise(cuts), segments.means_between(values, cuts), strict=True
        )
    ]
    spells: list[slice] = []
    longest = 0
    while pair := _returning(parts):
        first, last = parts[pair[0]], parts[pair[1]]
        weight = first[3] + last[3]
        mean = (first[2] * first[3] + last[2] * last[3]) / weight
        longest = max(longest, last[0] - first[1])
        for start, end, level, _ in parts[pair[0] + 1 : pair[1]]:
            if level > (1 + _LEAST_SPELL) * mean:
                spells = [s for s in spells if not start <= s.start < end] + [slice(start, end)]
        parts[pair[0] : pair[1] + 1] = [(first[0], last[1], mean, weight)]
    # A last stretch has not been seen to last until it has outlasted those that passed.
    lasting = max(_LASTING_VALUES, min(_LASTING_SHARE * len(values), 200), longest)
    while len(parts) > 1 and parts[-1][1] - parts[-1][0] < lasting:
        start, end, level, _ = parts.pop()
        if level > (1 + _LEAST_SPELL) * parts[-1][2]:
            spells = [s for s in spells if s.start < start] + [slice(start, end)]
    spells.sort(key=lambda spell: spell.start)
    return [*(part[0] for part in parts), len(values)], spells


def _returning(parts: list[tuple[int, int, float, int]]) -> tuple[int, int] | None:
    """The two stretches with the least between them, where the second undoes most of that."""
    pairs = []
    for first, (_, end, level, weight) in enumerate(parts):
        away = 0.0
        for last in range(first + 2, len(parts)):
            start, _, again, more = parts[last]
            away = max(away, abs(parts[last - 1][2] / level - 1))
            if abs(again / level - 1) < min(LEAST_CHANGE, away / 2) and start - end < 2 * (
                weight + more
            ):
                pairs.append((start - end, first, last))
                break
    return min(pairs)[1:] if pairs else None


def _without_transitions(values: Floats, cuts: list[int]) -> list[int]:
    """A short stretch on the way from one level to another belongs to the second."""
    means, lengths = segments.means_between(values, cuts), np.diff(cuts)
    ends = {
        cuts[index + 1]
        for index in range(1, len(means) - 1)
        if lengths[index] < _TRANSITION_SHARE * min(lengths[index - 1], lengths[index + 1])
        and (means[index] > means[index - 1]) == (means[index + 1] > means[index - 1])
    }
    return [cut for cut in cuts if cut not in ends]


def _abrupt(values: Floats, calm: np.ndarray, cuts: list[int]) -> list[int]:
    """The cuts at which the level jumps, and not those that only divide a slope into stairs."""
    sides = [values[start:end][calm[start:end]] for start, end in pairwise(cuts)]
    jumps = [
        cut
        for cut, (before, after) in zip(cuts[1:], pairwise(sides), strict=False)
        if min(len(before), len(after)) >= LEAST_VALUES and segments.is_abrupt(before, after)
    ]
    edges = [cuts[0], *jumps, cuts[-1]]
    if len(jumps) > 1 and _is_one_slope([values[a:b][calm[a:b]] for a, b in pairwise(edges)]):
        return [cuts[0], cuts[-1]]
    while len(edges) > 2:
        sides = [values[start:end][calm[start:end]] for start, end in pairwise(edges)]
        margins = [_over_a_slope(*pair, len(values)) for pair in pairwise(sides)]
        if min(margins) > 0:
            break
        del edges[1 + int(np.argmin(margins))]
    return edges


def _is_one_slope(stairs: list[Floats]) -> bool:
    """Each further stair must explain more than one that is placed at will does by chance."""
    stepped = np.concatenate([stair - stair.mean() for stair in stairs])
    sloped = np.concatenate(stairs) - segments.line(np.concatenate(stairs))
    noise = Noise.of(stepped)
    chance = (len(stairs) - 2) * noise.threshold**2 * noise.variance
    return bool(sloped @ sloped - stepped @ stepped < chance)


def _over_a_slope(before: Floats, after: Floats, count: int) -> float:
    """How much better a jump explains the values than a slope, in units of noise.

    A jump wins if it fits about as well alone, or adds what no chance would beside a slope.
    """
    if (certain := segments.strength(before, after, count, 0, LEAST_CHANGE)) < 1:
        return certain - 1e9  # it stood out only beside an excursion
    sides, values = (before, after), np.append(before, after)
    stepped = np.concatenate([side - side.mean() for side in sides])
    sloped = values - segments.line(values)
    both = np.concatenate([side - segments.line(side) for side in sides])
    noise = Noise.of(both)
    alone, beside = ((sloped @ sloped - fit @ fit) / noise.variance for fit in (stepped, both))
    jump = segments.line(sides[1])[0] / segments.line(sides[0])[-1] - 1
    return float(
        max(alone + 1, beside - 2 * noise.threshold**2 if abs(jump) > LEAST_CHANGE else -np.inf)
    )


def _fitted(
    values: Floats, calm: np.ndarray, stretches: list[slice]
) -> tuple[Floats, Floats | None]:
    """A mean for each stretch, or a line where its slope is beyond doubt."""
    level, rises = np.empty(len(values)), np.zeros(len(values))
    for stretch in stretches:
        places = np.arange(stretch.start, stretch.stop)
        seen = values[stretch][calm[stretch]]
        fit = segments.line(seen)
        noise = Noise.of(seen - fit)
        sloped = float(np.sum((fit - seen.mean()) ** 2)) > noise.threshold**2 * noise.variance
        fit = segments.ramp(seen) if sloped else fit
        if sloped and abs(fit[-1] / fit[0] - 1) >= LEAST_CHANGE and fit.min() > 0:
            level[stretch] = np.interp(places, places[calm[stretch]], fit)
            rises[stretch] = np.diff(level[stretch], prepend=fit[0])
        else:
            level[stretch] = seen.mean()
    level[: stretches[0].start] = level[stretches[0].start]
    drift = np.cumsum(rises)
    return level, drift if drift[-1] >= LEAST_CHANGE * level[0] else None
