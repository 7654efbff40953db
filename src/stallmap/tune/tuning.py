"""Run a search, build what it chose, and hold the result."""

from dataclasses import replace
from typing import Any

import polars as pl

from stallmap.api.loading import PathLike
from stallmap.ingest.assembly import assemble
from stallmap.io.locations import absolute, is_url
from stallmap.model.errors import UsageError
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.report.blocks import Section
from stallmap.report.progress import progress_bar
from stallmap.topics.strategies.analysis import Goal, Ranking
from stallmap.topics.strategies.analysis.studies import one_study
from stallmap.topics.strategies.api import Strategies
from stallmap.tune.search.grid import Grid
from stallmap.tune.search.run import Request, Results, search
from stallmap.tune.section import measurements, race_section
from stallmap.tune.shards.build import Crew, Layout, build, current_manifest
from stallmap.tune.shards.manifest import Manifest
from stallmap.tune.shards.store import Shards
from stallmap.tune.steps import Recipe
from stallmap.tune.verdict import lost_race

_AS_GOOD = 0.9
"""Shards that reach this share of the best score are not worth building again."""
_A_TIE = 0.95


class Tuning(Strategies):
    """The strategies that were run, best first, with the measurements that led to them."""

    def __init__(self, profile: Profile, ranking: Ranking, results: Results) -> None:
        super().__init__(profile, {profile.runs[0]: ranking}, ranking.warnings)
        # A pipeline is no file, so its warnings name no place.
        self.notices = [replace(notice, place="") for notice in self.notices]
        self.race = results.race
        if lost := lost_race(self.race, profile.runs[0]):
            self.findings.insert(0, lost)
            self.notices = [notice for notice in self.notices if notice.text != lost.title]
        self.profile = profile
        self.steps = results.steps
        self.predictions = results.predictions
        self.assist = results.assist
        self.shards: Shards | None = None

    def _sections(self) -> list[Section]:
        race = [race_section(self.race)] if self.race.height else []
        return [measurements(self.steps, self.predictions), *super()._sections(), *race]


def tune(
    recipe: Recipe,
    name: str,
    grid: Grid,
    goal: Goal,
    crew: Crew,
    folder: PathLike | None,
    scratch: PathLike | None,
) -> Tuning:
    if crew.ray and folder is None:
        raise UsageError("--ray runs the build, so it needs --build")
    if scratch is not None and is_url(scratch):
        raise UsageError("--scratch must be a folder on this machine")
    if scratch is None and folder is not None and not is_url(folder):
        scratch = folder  # the disk that the shards will really be read from
    before = None if folder is None else current_manifest(recipe, folder)
    with progress_bar("Measuring") as progress:
        request = Request(
            recipe=recipe,
            name=name,
            grid=grid,
            goal=goal,
            scratch=None if scratch is None else absolute(scratch),
            built=before.plan if before else None,
            progress=progress,
        )
        results = search(request)
    profile = assemble([("tune", results.reading)])
    study = one_study(profile)
    tuning = Tuning(profile, study.rank(goal, study.data_set), results)
    if folder is not None:
        row = _row_to_build(tuning, recipe, before)
        split = recipe.find_split(row["strategy"])
        layout = Layout(
            split=split,
            compression=row["compression"],
            shards=_shard_count(grid, row) if split else None,
            workers=row["threads"],
            assist=results.assist,
            bytes_per_item=row["full_stored_bytes"] / len(recipe.source) if split else None,
        )
        with progress_bar("Building") as progress:
            tuning.shards = build(recipe, folder, layout, replace(crew, progress=progress))
    return tuning


def _row_to_build(tuning: Tuning, recipe: Recipe, before: Manifest | None) -> dict[str, Any]:
    """Timings vary, so a narrow win is worth neither a second build nor many times the space."""
    best = tuning.best
    score, size = pl.col("score"), pl.col("full_stored_bytes")
    preferred = []
    if before is not None:
        same = (pl.col("strategy") == recipe.split_name(before.plan.split)) & (
            pl.col("compression") == before.plan.compression
        )
        if before.shards is None:
            preferred.append((same, "its build was under way"))
        as_good = same & (score >= _AS_GOOD * best["score"])
        preferred.append((as_good, "it is built already, and about as good"))
    if not best["fully_online"]:
        small = (score >= _A_TIE * best["score"]) & (size <= best["full_stored_bytes"] / 2)
        preferred.append((small, "it is about as good in at most half the space"))
    for condition, reason in preferred:
        for row in tuning.table.filter(condition).head(1).iter_rows(named=True):
            if row["label"] != best["label"]:
                text = f"{row['label']} is built in place of the winner: {reason}"
                tuning.notices.append(Notice(text))
            return row
    return best


def _shard_count(grid: Grid, row: dict[str, Any]) -> int | None:
    """A count that suits the few measured items says little about the whole, unless asked for."""
    return min(grid.shards, key=lambda count: abs(count - row["shards"])) if grid.shards else None
