"""Repeated timers: each test's figures, the shares of a step, and scaling."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from stallmap.model.profile import Profile
from stallmap.model.tables.timings import ERASED
from stallmap.topics.timings.analysis import shares
from stallmap.topics.timings.analysis.scaling import Scaling, families, scalings
from stallmap.topics.timings.analysis.shares import CONFIG
from stallmap.topics.timings.analysis.statistics import Trim, with_moments, with_trimmed

__all__ = ["Analysis", "Scaling", "Trim", "analyse", "recorded"]


@dataclass(frozen=True, kw_only=True)
class Analysis:
    trim: Trim | None
    tests: pl.DataFrame
    """The packed timers, with each test's figures."""
    configs: pl.DataFrame
    phases: pl.DataFrame
    objects: pl.DataFrame
    parts: pl.DataFrame
    models: list[list[dict[str, Any]]]
    """For each model, the rows of `configs` that can be judged, fewest threads first."""
    scaling: list[Scaling]


def recorded(profile: Profile) -> Analysis | None:
    """Of the timers that files hold. Those derived from spans have analyses of their own."""
    timers = profile.timers()
    return analyse(timers, profile.facts) if timers.height else None


def analyse(timers: pl.DataFrame, facts: pl.DataFrame, trim: Trim | None = None) -> Analysis:
    tests = with_moments(timers.with_columns(pl.col("config").fill_null("timers")))
    if (tests["samples"] == 0).any():
        tests = tests.filter(pl.col("samples") > 0)
    tests = with_trimmed(tests, trim)
    figures = tests.drop("samples_ns")
    reasons = facts.filter(pl.col("name") == "unit_reason").unique(["run", "source"])
    configs = shares.configurations(figures).join(
        reasons.select("run", "source", unit_reason="value"),
        on=["run", "source"],
        how="left",
        maintain_order="left",
    )
    erased = pl.col("mean_ns") < ERASED * pl.col("resolution_ns").fill_null(0)
    usable = configs.filter(pl.col("mean_ns") > 0, ~erased)
    times = shares.per_step(_whole_tests(figures, facts)).join(
        usable, on=CONFIG, how="semi", maintain_order="left"
    )
    phases = shares.by_phase(times)
    models = families(_finest(usable), times)
    return Analysis(
        trim=trim,
        tests=tests,
        configs=configs,
        phases=phases,
        objects=shares.by_object(times),
        parts=shares.by_part(times, phases),
        models=models,
        scaling=scalings(models, phases, figures),
    )


def _whole_tests(tests: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    """Where a file is cut off inside its last test, the lost timers would pass for overhead."""
    cut = facts.filter(pl.col("name") == "cut_off")["source"].to_list()
    if not cut:
        return tests
    last = pl.col("test") == pl.col("test").max()
    before = pl.col("test") == pl.col("test").max() - 1
    partial = (last & (last.sum() < before.sum())).over(CONFIG)
    return tests.filter(~(partial & pl.col("source").is_in(cut)))


def _finest(configs: pl.DataFrame) -> pl.DataFrame:
    """A run that was recorded twice over is judged once, by the file that rounds less."""
    tick = pl.col("resolution_ns").fill_null(0)
    return configs.filter(tick == tick.min().over("run", "rank"))
