"""Which runs measured the same pipeline on the same data, and so belong in one ranking."""

import math
import os
from dataclasses import dataclass

import polars as pl

from stallmap.model.profile import Profile
from stallmap.topics.strategies.analysis.activity import machine_readings
from stallmap.topics.strategies.analysis.goal import DataSet, Goal
from stallmap.topics.strategies.analysis.ranking import Ranking, rank_strategies

_SAME_DATA = 1.5
"""Two files' stored bytes a sample differ by less than this factor if they saw the same data."""


@dataclass(frozen=True)
class Study:
    runs: tuple[str, ...]
    trials: pl.DataFrame
    counters: pl.DataFrame
    data_set: DataSet
    """As far as the inputs state it."""
    cores: int | None

    def rank(self, goal: Goal, data_set: DataSet) -> Ranking:
        return rank_strategies(self.trials, goal, data_set, self.counters, self.cores)


def default_rankings(profile: Profile) -> list[tuple[Study, Ranking]]:
    """For a report, where runs from different folders stay apart."""
    studies = find_studies(profile, across_folders=False)
    return [(study, study.rank(Goal(), study.data_set)) for study in studies]


def find_studies(profile: Profile, *, across_folders: bool) -> list[Study]:
    if profile.trials.is_empty():
        return []
    traits = [_Traits.of(rows) for rows in profile.trials.partition_by("run")]
    groups: list[_Traits] = []
    # The runs that say most come first, so that the others have something to be matched with.
    for run in sorted(traits, key=lambda run: -len(run.sample_bytes)):
        near = (group for group in groups if across_folders or group.folder == run.folder)
        if fitting := [group for group in near if not group.contradicts(run)]:
            max(fitting, key=run.likeness).absorb(run)
        else:
            groups.append(run)
    order = {run: place for place, run in enumerate(profile.runs)}
    members = (tuple(sorted(group.runs, key=order.__getitem__)) for group in groups)
    return [_study(profile, runs) for runs in sorted(members, key=lambda runs: order[runs[0]])]


def one_study(profile: Profile) -> Study:
    """Every run in one ranking, for a user who knows that they belong together."""
    return _study(profile, tuple(profile.trials["run"].unique(maintain_order=True)))


def unranked_readings(profile: Profile) -> pl.DataFrame:
    """The machine's activity during trials that no input has."""
    known = profile.trials["trial"].drop_nulls().implode()
    return machine_readings(profile.counters.filter(~pl.col("trial").is_in(known)))


def without_copies(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows of `trials` or `counters`, once each: a combined file often lies beside its parts."""
    if rows["source"].n_unique() < 2:
        return rows
    # Layouts differ in which settings they state, but never in what they measured.
    alike = {"trial", "strategy", "threads", "online_ns", "name", "time_ns", "value"}
    key = pl.struct(name for name in rows.columns if name in alike)
    return rows.filter(
        pl.col("trial").is_null() | (pl.col("source") == pl.col("source").first().over(key))
    )


@dataclass
class _Traits:
    runs: list[str]
    folder: str
    steps: dict[str, set[str]]
    """The names that each split position has."""
    sample_bytes: dict[tuple[str, str], float]
    marks: set[object]

    @classmethod
    def of(cls, trials: pl.DataFrame) -> "_Traits":
        steps: dict[str, set[str]] = {}
        for name in trials["strategy"].unique():
            position, _, _ = name.partition("-")
            steps.setdefault(position if position.isdigit() else name, set()).add(name)
        sizes = (
            trials.filter(pl.col("stored_bytes") > 0)
            .group_by("strategy", "compression")
            .agg((pl.col("stored_bytes") / pl.col("samples")).median())
        )
        return cls(
            [trials["run"][0]],
            os.path.dirname(trials["source"][0]),
            steps,
            {(strategy, compression): size for strategy, compression, size in sizes.iter_rows()},
            {*trials["created"].drop_nulls(), *trials["samples"], *trials["strategy"]},
        )

    def contradicts(self, other: "_Traits") -> bool:
        renamed = any(not names & self.steps.get(at, names) for at, names in other.steps.items())
        return renamed or any(
            abs(math.log(size / self.sample_bytes.get(key, size))) > math.log(_SAME_DATA)
            for key, size in other.sample_bytes.items()
        )

    def likeness(self, other: "_Traits") -> int:
        return len(self.marks & other.marks)

    def absorb(self, other: "_Traits") -> None:
        self.runs += other.runs
        self.steps = other.steps | self.steps
        self.sample_bytes = other.sample_bytes | self.sample_bytes
        self.marks |= other.marks


def _study(profile: Profile, runs: tuple[str, ...]) -> Study:
    own = pl.col("run").is_in(runs)
    trials = without_copies(profile.trials.filter(own))
    # An activity file may lie in another folder, and is then a run without trials.
    loose = ~pl.col("run").is_in(profile.trials["run"].unique().implode())
    watched = pl.col("trial").is_in(trials["trial"].unique().implode())
    counters = without_copies(profile.counters.filter(own | loose, watched))
    samples, sample_bytes, cores = (
        _number(profile.facts.filter(own), name)
        for name in ("dataset_samples", "sample_bytes", "cpu_count")
    )
    return Study(
        runs, trials, counters, DataSet(samples, sample_bytes), int(cores) if cores else None
    )


def _number(facts: pl.DataFrame, name: str) -> float | None:
    values = facts.filter(pl.col("name") == name)["value"].cast(pl.Float64, strict=False)
    return next((value for value in values.drop_nulls() if 0 < value < math.inf), None)
