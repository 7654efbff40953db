"""Put the measured strategies in order, within the user's limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from stallmap.model import tables, units
from stallmap.model.errors import UsageError
from stallmap.topics.strategies.analysis import activity, effects, scoring, summary, wording
from stallmap.topics.strategies.analysis.goal import DataSet, Goal

_CHOICE = pl.struct(summary.settings_without("samples")).hash()
"""How many samples a trial read is no part of what the user chooses."""
_FIRST = ("strategy", "compression", "threads", "throughput_sps", "score")


@dataclass(frozen=True)
class Ranking:
    goal: Goal
    data_set: DataSet
    measured: pl.DataFrame
    """Every combination of settings, best first, with `within_limits`."""
    passes: pl.DataFrame
    readings: pl.DataFrame
    warnings: tuple[str, ...]

    @property
    def table(self) -> pl.DataFrame:
        return self.measured.filter("within_limits").drop("within_limits")

    @property
    def rivals(self) -> pl.DataFrame:
        """The rows within the limits that are another choice than the winner."""
        return self.table.filter(_CHOICE.ne(_CHOICE.first()))

    @property
    def close_rivals(self) -> pl.DataFrame:
        return self.rivals.filter("too_close")

    @property
    def largest_trial(self) -> dict[str, Any]:
        """The winner's settings, at the most samples that they were measured with."""
        own = self.table.filter(_CHOICE.eq(_CHOICE.first()))
        return own.top_k(1, by="samples").row(0, named=True)

    @property
    def best(self) -> dict[str, Any]:
        return self.table.row(0, named=True)

    @property
    def scope(self) -> str:
        """What the `full_` columns are for."""
        samples = units.counted(round(self.measured["full_samples"][0]), "sample")
        return samples if self.data_set.samples is None else f"the full data set of {samples}"


def rank_strategies(
    trials: pl.DataFrame,
    goal: Goal,
    data_set: DataSet,
    counters: pl.DataFrame | None = None,
    cores: int | None = None,
) -> Ranking:
    """Scores are normalised over every row, so a limit removes rows and never reorders them."""
    passes = summary.mark_passes(tables.conform("trials", trials))
    if passes.is_empty():
        raise UsageError("no trial has a throughput, so there is nothing to rank")
    readings = activity.machine_readings(tables.empty("counters") if counters is None else counters)
    rows = (
        summary.summarise(passes, data_set)
        .pipe(effects.with_compression_effects)
        .pipe(effects.with_cache_effects)
        .pipe(effects.with_thread_effects)
        .pipe(effects.with_payoff, goal.epochs)
        .pipe(activity.with_bounds, passes, readings, cores)
        .pipe(scoring.with_scores, goal.weights)
        .pipe(scoring.with_fronts)
        .pipe(wording.with_labels)
        .with_columns(within_limits=_within(goal))
        .sort(
            -pl.col("score"),
            -pl.col("throughput_sps"),
            "full_stored_bytes",
            nulls_last=True,
            maintain_order=True,
        )
    )
    if not rows["within_limits"].any():
        raise _nothing_meets(rows, goal, data_set)
    rows = _with_close_calls(rows).select(*_FIRST, pl.exclude(_FIRST))
    return Ranking(goal, data_set, rows, passes, readings, _warnings(rows, goal, data_set))


class _Limit(NamedTuple):
    flag: str
    cost: str
    column: str
    show: Callable[[float], str]


_STORAGE = _Limit("--max-storage", "storage", "full_stored_bytes", wording.storage)
_OFFLINE = _Limit("--max-offline", "offline time", "full_offline_ns", units.duration)


def _limits(goal: Goal) -> list[tuple[_Limit, float]]:
    limits = ((_STORAGE, goal.max_storage_bytes), (_OFFLINE, goal.max_offline_ns))
    return [(limit, most) for limit, most in limits if most is not None]


def _within(goal: Goal) -> pl.Expr:
    """An unknown cost is not known to be within a limit."""
    met = [pl.col(limit.column).round() <= most for limit, most in _limits(goal)]
    return pl.all_horizontal(pl.lit(True), *met).fill_null(False)


def _nothing_meets(rows: pl.DataFrame, goal: Goal, data_set: DataSet) -> UsageError:
    asked, nearest = [], []
    for limit, most in _limits(goal):
        asked.append(f"{limit.flag} {limit.show(most)}")
        least = rows.sort(limit.column, nulls_last=True, maintain_order=True).row(0, named=True)
        if (cost := least[limit.column]) is not None:
            nearest.append(f"the least {limit.cost} is {limit.show(cost)} ({least['label']})")
    notes = [*nearest, *_warnings(rows, goal, data_set)]
    return UsageError(f"no strategy meets the limits {' and '.join(asked)}: {'; '.join(notes)}")


def _with_close_calls(rows: pl.DataFrame) -> pl.DataFrame:
    """Mark the rows whose repeats overlap the winner's, and then the winner too."""
    allowed = pl.col("within_limits")
    overlaps = pl.col("score_high") >= pl.col("score_low").filter(allowed).first()
    close = allowed & overlaps & _CHOICE.ne(_CHOICE.filter(allowed).first())
    winner = allowed & (allowed.cum_sum() == 1)
    return rows.with_columns(too_close=close | (winner & close.any()))


def _warnings(rows: pl.DataFrame, goal: Goal, data_set: DataSet) -> tuple[str, ...]:
    warnings = []
    counts = goal.weights[1] > 0 or goal.max_storage_bytes is not None
    if counts and data_set.sample_bytes is None and rows["fully_online"].any():
        warnings.append(
            "a fully online strategy needs its source files, whose size is unknown, so it earns no "
            "storage score and meets no storage limit; give --sample-kb or --sample-dir"
        )
    if data_set.samples is None and (_limits(goal) or goal.epochs):
        warnings.append(
            f"times and sizes are for the {rows['full_samples'][0]:,.0f} samples that were "
            "measured; give --dataset-gb and --sample-kb to scale them to the full data set"
        )
    return tuple(warnings)
