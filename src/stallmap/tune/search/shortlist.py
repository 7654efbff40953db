"""Which predicted strategies the quick search really runs."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from stallmap.model.errors import UsageError
from stallmap.topics.strategies.analysis import Goal
from stallmap.tune.search.grid import Storage, Strategy
from stallmap.tune.search.prediction import Pass

Rank = Callable[[Sequence[Pass], Goal], list[Strategy]]
"""The strategies within the limits, best first."""

_STORAGES = 3
_SPLITS = 2
_WORKER_COUNTS = 2
_FINALISTS = 3
_CLOSE = 1.25
_MARGIN = 1.5
"""How far off a prediction may be."""


def shortlist(
    predicted: Sequence[Pass], goal: Goal, rank: Rank, built: Sequence[Storage]
) -> list[Strategy]:
    """The best few, with the fully online strategy and whatever is already `built` to beat."""
    ranked = rank(predicted, _scaled(goal, _MARGIN))
    storages = list(dict.fromkeys(strategy.storage for strategy in ranked))
    best_of_split = {storage.split: storage for storage in reversed(storages)}
    leading = [
        *storages[:_STORAGES],
        *[s for s in storages if s in best_of_split.values()][:_SPLITS],
    ]
    for factor in (1, 1 / _MARGIN):  # in case the leaders turn out to be over a limit
        with suppress(UsageError):
            leading.append(rank(predicted, _scaled(goal, factor))[0].storage)
    by_speed = sorted(predicted, key=lambda outcome: outcome.online_ns)

    def fastest(storage: Storage, count: int) -> list[Strategy]:
        own = [outcome for outcome in by_speed if outcome.strategy.storage == storage][:count]
        return [o.strategy for o in own if o.online_ns <= 2 * _MARGIN * own[0].online_ns]

    chosen = [s for storage in leading for s in fastest(storage, _WORKER_COUNTS)]
    chosen += [s for storage in (Storage(0), *built) for s in fastest(storage, 1)]
    if any(goal.weights[:2]):
        # Scores are scaled between the best and the worst measured, so those must be the true ones.
        stored = [outcome for outcome in by_speed if outcome.stored_bytes] or by_speed
        chosen += [by_speed[0].strategy, by_speed[-1].strategy]
        chosen.append(max(stored, key=lambda outcome: outcome.offline_ns or 0).strategy)
        chosen += [pick(stored, key=lambda o: o.stored_bytes).strategy for pick in (min, max)]
    return list(dict.fromkeys(chosen))


def finalists(outcomes: Sequence[Pass], ranked: Sequence[Strategy]) -> list[Strategy]:
    """The leaders, if noise could have decided between them."""
    times = {
        strategy: statistics.fmean(o.online_ns for o in outcomes if o.strategy == strategy)
        for strategy in ranked[:_FINALISTS]
    }
    close = [s for s, ns in times.items() if 1 / _CLOSE <= ns / times[ranked[0]] <= _CLOSE]
    return close if len(close) > 1 else []


def _scaled(goal: Goal, factor: float) -> Goal:
    storage, offline = goal.max_storage_bytes, goal.max_offline_ns
    return replace(
        goal,
        max_storage_bytes=storage and storage * factor,
        max_offline_ns=offline and offline * factor,
    )
