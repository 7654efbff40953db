"""A whole search: probe, measure, predict, then try the best few or everything."""

import itertools
import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from stallmap.model.errors import StallmapError, UsageError
from stallmap.model.reading import Reading
from stallmap.model.units import listed
from stallmap.record.machine import Sample, Sampler
from stallmap.topics.strategies.analysis import DataSet, Goal, rank_strategies
from stallmap.topics.strategies.layout import TrialFacts
from stallmap.tune.errors import naming_samples
from stallmap.tune.loading.pool import Pool
from stallmap.tune.probe import probe
from stallmap.tune.search import race, tables
from stallmap.tune.search.costs import Costs, measure
from stallmap.tune.search.grid import Grid, Strategy, usable_cores
from stallmap.tune.search.lab import Lab, scratch_folder
from stallmap.tune.search.page_cache import time_disk
from stallmap.tune.search.prediction import Model, Pass
from stallmap.tune.search.shortlist import Rank, finalists, shortlist
from stallmap.tune.search.space import Space, source_files
from stallmap.tune.shards import folders
from stallmap.tune.shards.manifest import Plan
from stallmap.tune.shards.store import spare_memory
from stallmap.tune.steps import Recipe
from stallmap.tune.verdict import lost_race

_SAMPLING_S = 0.1
_BATCHES_PER_WORKER = 2
_DISTURBING = 0.2
_AFTERWARDS = 4
"""For the progress bar: the final and the race take about as long as this many strategies."""


@dataclass(frozen=True, kw_only=True)
class Request:
    recipe: Recipe
    name: str
    grid: Grid
    goal: Goal
    scratch: str | None
    built: Plan | None
    """What the folder to build in already holds."""
    progress: Callable[[float], None]


@dataclass(frozen=True)
class Results:
    reading: Reading
    steps: pl.DataFrame
    predictions: pl.DataFrame
    race: pl.DataFrame
    assist: bool


def search(request: Request) -> Results:
    recipe, grid = request.recipe, request.grid
    with (
        Pool() as pool,
        Pool() as rivals,
        scratch_folder(request.scratch) as scratch,
        naming_samples(recipe.source),
    ):
        cores = usable_cores()
        pool.first(cores)  # they start up side by side
        if deepest := max(grid.splits or [recipe.deepest_split]):
            probe(recipe, deepest, pool)
        costs = measure(recipe, grid, pool, cores)
        files = source_files(costs.source)
        space = _space(request, costs, files, cores, scratch)
        model = space.model
        table = tables.Tabulator(recipe, costs, model.batch_size)
        data_set = _data_set(recipe, model)
        predicted = [model.predict(strategy) for strategy in space.strategies()]
        rank = _ranker(table, data_set)
        rounds = _rounds(request, predicted, rank)
        most = max(sum(map(model.stored_bytes, {s.storage for s in round_})) for round_ in rounds)
        folders.check_space(str(scratch), most, "give another --scratch, or fewer --samples")
        lab = Lab(
            recipe=Recipe(costs.source, recipe.steps),
            items=len(recipe.source),
            source_files=files,
            pool=pool,
            scratch=scratch,
            model=model,
            skip_errors=grid.skip_errors,
        )
        asked, outcomes, readings = _try(lab, rounds, request, rank)
        raced, unraced = _race(lab, rivals, space, rank(outcomes, request.goal)[0], grid.repeats)
    races = table.race(raced)
    lost = lost_race(races, None)
    trials, steps = table.trials(outcomes), table.steps()
    activity = tables.machine_counters(outcomes, trials["trial"].to_list(), readings)
    reading = Reading(
        source=request.name,
        tables={
            "trials": trials,
            "stages": tables.stages(steps),
            "counters": pl.concat([tables.step_counters(steps), activity], how="diagonal_relaxed"),
        },
        facts=TrialFacts(
            dataset_samples=data_set.samples,
            sample_bytes=data_set.sample_bytes,
            cpu_count=cores,
            search="exhaustive" if grid.exhaustive else "quick",
        ),
        warnings=(
            *space.warnings(),
            *_not_cold(recipe, asked, outcomes),
            *unraced,
            *([lost.title] if lost else []),  # saved results keep their warnings
            *_disturbed(readings, cores),
        ),
    )
    predictions = _predictions(table.trials(predicted), trials)
    return Results(reading, steps, predictions, races, model.assist)


def _space(request: Request, costs: Costs, files: list[str], cores: int, scratch: Path) -> Space:
    held = None if 0 in costs.totals.unstorable else costs.total("bytes", 0)
    source_bytes = sum(map(os.path.getsize, files)) if files else held
    model = Model(costs, cores, request.grid.batch_size, source_bytes)
    space = Space(request.recipe, request.grid, model, spare_memory())
    # With too few batches to go round, some workers would stand idle as they never do in training.
    tasks = _BATCHES_PER_WORKER * max(1, *space.workers())
    batch_size = max(1, min(model.batch_size, costs.samples // tasks))
    cold = any(strategy.cache == "cold" for strategy in space.strategies())
    disk = time_disk(scratch) if cold else None
    assist = 0 in space.workers()  # otherwise the user has kept the steps out of this process
    return replace(space, model=replace(model, batch_size=batch_size, disk=disk, assist=assist))


def _data_set(recipe: Recipe, model: Model) -> DataSet:
    costs = model.costs
    sample_bytes = model.source_bytes / costs.samples if model.source_bytes else None
    return DataSet(round(costs.samples * len(recipe.source) / len(costs.source)), sample_bytes)


def _ranker(table: tables.Tabulator, data_set: DataSet) -> Rank:
    def rank(outcomes: Sequence[Pass], goal: Goal) -> list[Strategy]:
        by_key = {table.key(outcome.strategy): outcome.strategy for outcome in outcomes}
        ranking = rank_strategies(table.trials(outcomes), goal, data_set)
        return [by_key[key] for key in ranking.table.select(tables.KEY).iter_rows()]

    return rank


def _rounds(request: Request, predicted: list[Pass], rank: Rank) -> list[list[Strategy]]:
    """The strategies to run, in groups whose shards exist at the same time."""
    strategies = [outcome.strategy for outcome in predicted]
    if request.grid.exhaustive:
        return [list(same) for _, same in itertools.groupby(strategies, lambda s: s.storage)]
    plan = request.built
    built = [
        s.storage for s in strategies if plan and s.storage[:2] == (plan.split, plan.compression)
    ]
    try:
        return [shortlist(predicted, request.goal, rank, built[:1])]
    except UsageError:
        rank(predicted, request.goal)  # fails too, and names the user's own limits
        raise


def _try(
    lab: Lab, rounds: list[list[Strategy]], request: Request, rank: Rank
) -> tuple[list[Strategy], list[Pass], list[Sample]]:
    """What was asked for in each trial, what came of it, and the machine's activity."""
    repeats = request.grid.repeats
    total = repeats * (sum(map(len, rounds)) + _AFTERWARDS)
    asked: list[Strategy] = []
    outcomes: list[Pass] = []
    readings: list[Sample] = []

    def run(strategies: Sequence[Strategy], numbers: range) -> None:
        """The repeats take turns, so that a drift in the machine's speed favours no strategy."""
        for repeat, strategy in itertools.product(numbers, strategies):
            asked.append(strategy)
            outcomes.append(lab.trial(strategy, repeat))
            request.progress(min(1, len(outcomes) / total))

    with Sampler(readings.append, _SAMPLING_S):
        for strategies in rounds:
            lab.clear()
            for strategy in strategies:
                lab.built(strategy.storage)
            run(strategies, range(repeats))
        if not request.grid.exhaustive:
            run(finalists(outcomes, rank(outcomes, request.goal)), range(repeats, 3 * repeats))
    return asked, outcomes, readings


def _race(
    lab: Lab, rivals: Pool, space: Space, winner: Strategy, rounds: int
) -> tuple[race.Race | None, list[str]]:
    """The race, or why there was none."""
    if not race.has_torch():
        return None, []
    try:
        return race.race(lab, rivals, winner, race.entrants(space, winner), rounds), []
    except StallmapError as error:
        cause = str(error).strip().splitlines()[-1].removeprefix("a worker failed: ")
        return None, [
            f"torch's DataLoader could not run this pipeline, so it was not raced: {cause}"
        ]


def _not_cold(recipe: Recipe, asked: list[Strategy], outcomes: list[Pass]) -> list[str]:
    failed = [a for a, outcome in zip(asked, outcomes, strict=True) if a != outcome.strategy]
    names = dict.fromkeys(recipe.split_name(strategy.storage.split) for strategy in failed)
    if not names:
        return []
    return [
        f"the data of {listed(names)} could not be put out of the page cache, so those runs count "
        "as warm; that takes files of your own, on a disk, under Linux"
    ]


def _disturbed(readings: list[Sample], cores: int) -> list[str]:
    """Where the machine has more cores than we may use, other work need not be in our way."""
    machine = os.cpu_count() or cores
    others = [
        values["cpu_busy"] / 100 * machine - values["job_cpu"]
        for values in (reading.values for reading in readings)
        if {"cpu_busy", "job_cpu"} <= values.keys()
    ]
    taken = statistics.fmean(others) - (machine - cores) if len(others) > 2 else 0
    if taken < _DISTURBING * cores:
        return []
    return [
        f"other programs kept {taken:.1f} of the {cores} cores busy during the trials, so the "
        "figures are too low and the choice may be wrong"
    ]


def _predictions(predicted: pl.DataFrame, trials: pl.DataFrame) -> pl.DataFrame:
    sps = pl.col("samples") * 1e9 / pl.col("online_ns")
    measured = trials.group_by(tables.KEY).agg(measured_sps=sps.mean())
    return (
        predicted.select(*tables.KEY, predicted_sps=sps)
        .join(measured, on=tables.KEY, how="left")
        .with_columns(error=pl.col("predicted_sps") / pl.col("measured_sps") - 1)
        .sort("predicted_sps", descending=True)
    )
