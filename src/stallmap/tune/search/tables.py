"""A search's measurements as rows of the model's tables."""

import itertools
import secrets
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from stallmap.model import tables
from stallmap.record.machine import Sample, counter_rows
from stallmap.tune.search.costs import Costs
from stallmap.tune.search.grid import Strategy
from stallmap.tune.search.prediction import Pass
from stallmap.tune.search.race import Race
from stallmap.tune.steps import SOURCE, Recipe
from stallmap.tune.verdict import OURS, THEIRS

_CACHE_NAMES = {"cold": "cold", "warm": "warm", "memory": "application"}
KEY = ("strategy", "compression", "threads", "shards", "cache")
"""The columns that tell one strategy from another."""
_RACE = {
    **dict.fromkeys(("loader", "strategy", "data"), pl.String),
    "workers": pl.Int64,
    **dict.fromkeys(("throughput_sps", "throughput_min_sps", "throughput_max_sps"), pl.Float64),
    "rounds": pl.Int64,
}


@dataclass(frozen=True)
class Tabulator:
    recipe: Recipe
    costs: Costs
    batch_size: int

    def key(self, strategy: Strategy) -> tuple[str, str, int, int, str]:
        split, compression, shards = strategy.storage
        name = self.recipe.split_name(split)
        return name, compression, strategy.workers, shards, _CACHE_NAMES[strategy.cache]

    def trials(self, outcomes: Sequence[Pass]) -> pl.DataFrame:
        """Ids differ between searches, so that their results can be read together."""
        search = secrets.token_hex(4)
        rows = [
            {
                **dict(zip(KEY, self.key(outcome.strategy), strict=True)),
                "samples": self.costs.samples,
                "repeat": outcome.repeat,
                "offline_ns": None if outcome.offline_ns is None else round(outcome.offline_ns),
                "online_ns": max(1, round(outcome.online_ns)),
                "stored_bytes": round(outcome.stored_bytes),
                "batch_size": self.batch_size,
                "trial": f"{search}-{number}",
            }
            for number, outcome in enumerate(outcomes)
        ]
        return tables.conform("trials", pl.DataFrame(rows, infer_schema_length=None))

    def steps(self) -> pl.DataFrame:
        """Times and sizes are for one sample that the consumer gets, so that they add up."""
        costs, names = self.costs, [SOURCE, *(step.name for step in self.recipe.steps)]
        unknown = costs.totals.unstorable
        rows = [
            {
                "split": stage,
                "step": name,
                "time_ns": costs.total("wall", stage) / costs.samples,
                "cpu_ns": costs.total("cpu", stage) / costs.samples,
                "share": costs.total("wall", stage) / costs.over("wall", 0),
                "output_bytes": None
                if stage in unknown or (stage and self.recipe.steps[stage - 1].batched)
                else costs.total("bytes", stage) / costs.samples,
                "fan_out": costs.total("outputs", stage)
                / costs.total("outputs", max(0, stage - 1)),
                "storable": 0 < stage <= self.recipe.deepest_split and stage not in unknown,
            }
            for stage, name in enumerate(names)
        ]
        return pl.DataFrame(rows, schema_overrides={"output_bytes": pl.Float64})

    def race(self, race: Race | None) -> pl.DataFrame:
        """Fastest first, by the median round."""
        runs = []
        if race is not None:
            storage, workers, _ = race.winner
            runs = [(OURS, "shards", storage.split, workers, race.ours)]
            runs += [
                (THEIRS, "list", e.storage.split, e.workers, t) for e, t in race.theirs.items()
            ]
        rows = []
        for loader, data, split, workers, times in runs:
            rates = [self.costs.samples * 1e9 / ns for ns in times]
            figures = statistics.median(rates), min(rates), max(rates), len(rates)
            name = self.recipe.split_name(split)
            rows.append((loader, name, data if split else "source", workers, *figures))
        return pl.DataFrame(rows, _RACE, orient="row").sort("throughput_sps", descending=True)


def stages(steps: pl.DataFrame) -> pl.DataFrame:
    """A chain without queues: one worker takes a sample through every step."""
    return steps.select(
        id="split", parent=pl.col("split").shift(-1), name="step", workers=pl.lit(1)
    )


def step_counters(steps: pl.DataFrame) -> pl.DataFrame:
    gauges = {"stage_time": ("time_ns", "ns"), "stage_bytes": ("output_bytes", "bytes")}
    return pl.concat(
        steps.select(stage="split", name=pl.lit(name), value=column, unit=pl.lit(unit), sample=0)
        for name, (column, unit) in gauges.items()
    ).drop_nulls("value")


def machine_counters(
    outcomes: Sequence[Pass], ids: Sequence[str], samples: Sequence[Sample]
) -> pl.DataFrame:
    """The readings that lie wholly within a trial, timed as if it followed its offline phase."""
    rows = counter_rows(samples[1:])
    began = {now.time_ns: before.time_ns for before, now in itertools.pairwise(samples)}
    windows = pl.DataFrame(
        [
            (*(o.window_ns or (0, 0)), round(o.offline_ns or 0), id_)
            for o, id_ in zip(outcomes, ids, strict=True)
        ],
        schema=["start_ns", "end_ns", "offline_ns", "trial"],
        orient="row",
    )
    since = pl.col("time_ns").replace_strict(began, default=None, return_dtype=pl.Int64)
    return (
        rows.with_columns(since_ns=since)
        .sort("since_ns", maintain_order=True)
        .join_asof(windows.sort("start_ns"), left_on="since_ns", right_on="start_ns")
        .filter(pl.col("time_ns") <= pl.col("end_ns"))
        .with_columns(time_ns=pl.col("time_ns") - pl.col("start_ns") + pl.col("offline_ns"))
        .select(*rows.columns, "trial")
    )
