"""The instrumented pass: what each step costs, and what storing its output would.

It runs on every core at once, so that its times include the contention that real workers meet.
"""

import math
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from stallmap.model.errors import UsageError
from stallmap.tune import seeding
from stallmap.tune.chain import Chain
from stallmap.tune.errors import naming_samples
from stallmap.tune.loading import batches, transport
from stallmap.tune.loading.arenas import SlotArena
from stallmap.tune.loading.memory import Slot
from stallmap.tune.loading.pace import batch_units
from stallmap.tune.loading.pieces import Made, Stacker
from stallmap.tune.loading.pool import Pool
from stallmap.tune.loading.producer import Assignment
from stallmap.tune.search import rehearsal
from stallmap.tune.search.grid import Grid
from stallmap.tune.search.storage_costs import StorageMeter
from stallmap.tune.source import Source
from stallmap.tune.steps import Keyed, Recipe

_BUDGET_NS = 1e9
_FEWEST_ITEMS = 8
"""For each worker, however slow the steps are."""
_MOST_ITEMS = 8192
_MOST_BYTES = 2**30
"""Of any one split, over the items that the trials then use."""
_HELD_BYTES = 64 * 2**20
_Sums = dict[tuple[str, int], int]
_rehearsals: dict[tuple[int, int], Callable[[], _Sums]] = {}
"""By worker and split: what a worker has left from its pass, until it is asked."""


@dataclass
class Totals:
    """Sums over the measured items, by quantity and stage. Stage 0 is the source, and stage `n`
    is the step after which split `n` stores."""

    sums: Counter[tuple[str, int]] = field(default_factory=Counter)
    numbers: list[int] = field(default_factory=list)
    unstorable: dict[int, str] = field(default_factory=dict)
    unseeded: set[int] = field(default_factory=set)
    """Stages that take `rng`, and yet moved a global generator."""


@dataclass(frozen=True)
class Costs:
    totals: Totals
    source: Source
    """The items that were measured."""
    stages: int
    hand_off_ns: float
    """One message to a worker and its reply."""

    def total(self, quantity: str, stage: int = 0) -> float:
        return self.totals.sums[quantity, stage]

    def over(self, quantity: str, start: int, stop: int | None = None) -> float:
        return sum(self.total(quantity, stage) for stage in range(start, stop or self.stages))

    def rehearsed(self, quantity: str, split: int) -> float | None:
        """For all the measured items, if the split's remainder was cheap enough."""
        units = self.total("rehearsed", split)
        return self.total(quantity, split) * self.units(split) / units if units else None

    def variation(self, stage: int) -> float:
        """Of an item's time from this stage on: its standard deviation over its mean."""
        total = self.over("wall", stage)
        squares = self.total("squares", stage) * len(self.source)
        return math.sqrt(max(0, squares / total**2 - 1)) if total else 0

    def units(self, split: int) -> float:
        return self.total("outputs", split) if split else len(self.source)

    def one_to_one(self, split: int) -> bool:
        return len({self.total("outputs", stage) for stage in range(split, self.stages)}) == 1

    @property
    def samples(self) -> int:
        """What the consumer gets from the measured items."""
        return int(self.total("outputs", self.stages - 1))


def measure(recipe: Recipe, grid: Grid, pool: Pool, cores: int) -> Costs:
    """Without a number of samples, each worker goes on for about a second."""
    candidates = recipe.source.spread(grid.samples or _MOST_ITEMS)
    shuffled = np.random.RandomState(0).permutation(len(candidates))
    workers = min(cores, len(candidates))
    calls = []
    for worker in range(workers):
        part = Recipe(candidates.pick(sorted(shuffled[worker::workers].tolist())), recipe.steps)
        calls.append((part, grid, _MOST_BYTES / workers, worker))
    totals = Totals()
    with naming_samples(recipe.source):
        for own in pool.each(recipe.steps, _measure_part, calls):
            totals.sums.update(own.sums)
            totals.numbers += own.numbers
            totals.unstorable |= own.unstorable
            totals.unseeded |= own.unseeded
        for split in range(recipe.deepest_split + 1):  # one at a time, so that they coincide
            for sums in pool.each(
                recipe.steps, _rehearse_part, [(n, split) for n in range(workers)]
            ):
                totals.sums.update(sums)
    source = recipe.source.pick(sorted(totals.numbers))
    costs = Costs(totals, source, len(recipe.steps) + 1, _round_trip_ns(pool))
    if not costs.samples:
        raise UsageError(
            f"the pipeline gave no sample for the {len(source):,} items that were tried: a step "
            "that returns None drops its sample"
        )
    return costs


def _round_trip_ns(pool: Pool) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter_ns()
        pool.each((), int, [()])
        times.append(time.perf_counter_ns() - start)
    return float(np.median(times))


def _measure_part(recipe: Recipe, grid: Grid, most_bytes: float, worker: int) -> Totals:
    source, totals = recipe.source, Totals()
    chain = Chain(recipe.steps, skip_errors=grid.skip_errors)
    _warm_up(chain, source, totals)
    stages = range(len(chain.steps) + 1)
    meters = [StorageMeter(keep=0 < stage <= recipe.deepest_split) for stage in stages]
    held: list[Keyed] = []
    waits = _waits()
    for position in np.random.RandomState(0).permutation(len(source)).tolist():
        samples: list[Keyed] = []
        before = [totals.sums["wall", stage] for stage in stages]
        for stage, meter in enumerate(meters):
            with _timed(totals, stage):
                samples = (
                    chain.apply(stage - 1, samples) if stage else chain.fetch(source, position)
                )
            totals.sums["outputs", stage] += len(samples)
            meter.add(samples)
        own = [totals.sums["wall", stage] - before[stage] for stage in stages]
        totals.sums.update({("squares", stage): sum(own[stage:]) ** 2 for stage in stages})
        if meters[-1].bytes < _HELD_BYTES or not held:
            held += samples[: grid.batch_size - len(held)]
        totals.numbers.append(source.numbers[position])
        spent = sum(totals.sums["wall", stage] for stage in stages)
        enough = spent > _BUDGET_NS or max(meter.bytes for meter in meters) > most_bytes
        if enough and grid.samples is None and len(totals.numbers) >= _FEWEST_ITEMS:
            break
    for stage, meter in enumerate(meters):
        totals.sums.update({(name, stage): round(total) for name, total in meter.totals().items()})
        if meter.unstorable:
            totals.unstorable[stage] = meter.unstorable
    totals.sums["waits", 0] = _waits() - waits
    totals.sums["skipped", 0] = len(chain.skipped)
    if held:
        scale = totals.sums["outputs", stages[-1]] / len(held)
        totals.sums.update(
            {name: round(own * scale) for name, own in _batching(chain, held).items()}
        )
        for split, meter in enumerate(meters[: recipe.deepest_split + 1]):
            _rehearsals[worker, split] = partial(_rehearse, recipe, grid, totals, split, meter)
    return totals


def _rehearse_part(worker: int, split: int) -> _Sums:
    return _rehearsals.pop((worker, split), dict)()


def _rehearse(recipe: Recipe, grid: Grid, totals: Totals, split: int, meter: StorageMeter) -> _Sums:
    """Only where a batch is quick, and the steps never wait."""
    sums, last = totals.sums, len(recipe.steps)
    if (split and not meter.kept) or split not in (grid.splits or [split]):
        return {}
    stages = range(split + 1 if split else 0, last + 1)
    units = sums["outputs", split] if split else len(totals.numbers)
    unit_ns = (sum(sums["wall", stage] for stage in stages) + sums["batching", 0]) / units
    stride = batch_units(grid.batch_size, units, sums["outputs", last])
    if unit_ns * min(stride, units) > rehearsal.BUDGET_NS:
        return {}
    numbers = set(totals.numbers)
    tried = [at for at, number in enumerate(recipe.source.numbers) if number in numbers]
    origin, memory = meter.kept or (recipe.source.pick(tried), None)
    job = Assignment(origin, split, recipe.steps[split:], 0, grid.skip_errors)
    unit_bytes = sums["batch bytes", 0] / units
    spent = rehearsal.rehearse(job, memory, unit_ns, unit_bytes, stride, grid.batch_size)
    return {(name, split): round(ns * units) for name, ns in (spent | {"rehearsed": 1}).items()}


def _waits() -> int:
    """Wall time alone cannot tell a step that waits from one that is crowded off its core."""
    return resource.getrusage(
        resource.RUSAGE_THREAD if sys.platform == "linux" else resource.RUSAGE_SELF
    ).ru_nvcsw


def _warm_up(chain: Chain, source: Source, totals: Totals) -> None:
    """The first call of a step may import libraries or load a model."""
    samples = chain.fetch(source, 0)
    for place, step in chain.steps.items():
        before = seeding.global_states()
        samples = chain.apply(place, samples)
        if step.takes_rng and not before.items() <= seeding.global_states().items():
            totals.unseeded.add(place + 1)
    chain.skipped = []


@contextmanager
def _timed(totals: Totals, stage: int) -> Iterator[None]:
    cpu, wall = time.process_time_ns(), time.perf_counter_ns()
    yield
    wall, cpu = time.perf_counter_ns() - wall, time.process_time_ns() - cpu
    totals.sums["wall", stage] += wall
    totals.sums["cpu", stage] += min(cpu, wall)


def _batching(chain: Chain, samples: list[Keyed]) -> Counter[tuple[str, int]]:
    """What these samples cost as a batch, once the slot's pages exist and the steps are warm."""
    slot, stacker = Slot(), Stacker()
    for _ in range(2):
        own, start, arena = Totals(), time.process_time_ns(), SlotArena(slot)
        pieces = stacker.pieces(samples, len(samples), arena)
        span = transport.write([Made(pieces, [])], arena)
        own.sums["batching", 0] = (written := time.process_time_ns()) - start
        own.sums["batch bytes", 0] = span[1]
        try:
            batch = batches.collate(transport.read(slot, *span, copy=False)[0].pieces, None)
        except batches.MismatchError:  # such samples get the user's own `collate`
            if chain.batch_steps:
                raise UsageError(
                    "batched steps need samples with the same keys and members"
                ) from None
        own.sums["consuming", 0] = time.process_time_ns() - written
        for place in chain.batch_steps:
            own.sums["outputs", place + 1] = len(samples)
            with _timed(own, place + 1):
                batch = chain.apply_to_batch(place, (samples[0][0][0], 0, 0), batch)
    return own.sums
