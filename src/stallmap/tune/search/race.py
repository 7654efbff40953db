"""The winner of a search against torch's plain DataLoader, in turns, on the same items."""

import importlib.util
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from stallmap.tune.loading.pool import Pool
from stallmap.tune.search.grid import Storage, Strategy
from stallmap.tune.search.lab import Lab
from stallmap.tune.search.space import Space
from stallmap.tune.shards.store import Shards, Store
from stallmap.tune.steps import Recipe

if TYPE_CHECKING:
    from stallmap.tune.search.peer import Peer

_QUICK_BATCH_NS = 20e6
_IN_REACH = 0.6
"""A DataLoader that has less than this share of our speed is run only once."""


class Entrant(NamedTuple):
    """A DataLoader over the source, or over a stored split that it holds in a list."""

    storage: Storage
    workers: int


@dataclass(frozen=True)
class Race:
    """The nanoseconds of each round's pass over the measured items."""

    winner: Strategy
    ours: list[float]
    theirs: dict[Entrant, list[float]]


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def entrants(space: Space, winner: Strategy) -> list[Entrant]:
    """Doing nothing, and the winner's split where a list of it fits in memory."""
    storages = [Storage(0)]
    if winner.storage.split and space.fits(winner.storage._replace(compression="none")):
        storages.append(winner.storage)
    chosen = []
    for storage in storages:
        times = {
            n: space.model.predict(Strategy(storage, n, "warm")).online_ns for n in space.workers()
        }
        best, fewest = min(times, key=times.__getitem__), min(times)
        # Its hand-over costs more than ours, so on quick batches it may do best without workers.
        quick = times[fewest] * space.model.batch_size / space.model.costs.samples < _QUICK_BATCH_NS
        chosen += [Entrant(storage, n) for n in ({best, fewest, max(times)} if quick else {best})]
    return sorted(chosen)


def race(
    lab: Lab,
    pool: Pool,
    winner: Strategy,
    entrants: Sequence[Entrant],
    rounds: int,
) -> Race:
    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        return pool.each(lab.recipe.steps, function, [arguments])[0]

    result = Race(winner, [], {entrant: [] for entrant in entrants})
    for repeat in range(rounds):
        result.ours.append(lab.trial(winner, repeat).online_ns)
        for entrant, times in result.theirs.items():
            if times and min(result.ours) < _IN_REACH * min(times):
                continue
            laps = lab.laps(entrant.storage)
            if not times:
                shards = lab.built(entrant.storage).shards
                regular = lab.model.costs.one_to_one(entrant.storage.split)
                sizes = laps, lab.model.batch_size, lab.model.cores
                call(_enter, entrant, lab.recipe, shards, regular, *sizes)
            files = (
                lab.source_files if winner.cache == "cold" and not entrant.storage.split else None
            )
            passes, _ = lab.passes(partial(call, _one_pass, entrant), files)
            times.append(statistics.median(passes) / laps)
    return result


# The rest runs in a process of its own, since the DataLoader forks.
_peers: dict[Entrant, "Peer"] = {}


def _enter(
    entrant: Entrant,
    recipe: Recipe,
    shards: Shards | None,
    one_to_one: bool,
    laps: int,
    batch_size: int,
    cores: int,
) -> None:
    from stallmap.tune.search.peer import Peer, Setting, Work, torch  # type: ignore[attr-defined]

    torch.set_num_threads(cores)  # as in a trainer
    items = recipe.source.items
    if shards:
        store = Store(shards)
        items = [store.sample(at)[1] for at in range(shards.records)]
    work = Work(items, recipe.steps[entrant.storage.split :], one_to_one, laps)
    setting = Setting(entrant.workers, by_torch=entrant.workers > 0, tensors=False)
    _peers[entrant] = Peer(work, batch_size, setting)


def _one_pass(entrant: Entrant) -> int:
    start = time.perf_counter_ns()
    _peers[entrant].epoch()
    return time.perf_counter_ns() - start
