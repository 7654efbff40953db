"""Speed-up across thread counts, for the configurations that time one model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import polars as pl

from stallmap.topics.timings.analysis import amdahl
from stallmap.topics.timings.analysis.shares import CONFIG, MEAN, OVERHEAD, TIMER, ratio

WORTHWHILE = 0.25
"""More threads must save this much of what perfect scaling would, to count as still scaling."""
_Config = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """Speed-up and efficiency are against the first point, which has the fewest threads."""

    points: pl.DataFrame
    """run, config, threads, mean_ns, speedup, efficiency."""
    phases: pl.DataFrame
    """The same for each phase, with `lost_ns`: its time beyond what perfect scaling would take."""
    tests: pl.DataFrame
    """The speed-up of each timer in each test."""
    amdahl: amdahl.Amdahl | None
    limiting_phase: str | None
    """The phase that loses most on the most threads."""
    stops_at: int | None
    """The thread count beyond which that phase stops getting faster, if it does."""


def families(configs: pl.DataFrame, tests: pl.DataFrame) -> list[list[_Config]]:
    """The configurations of each model, which is known by its objects' names."""
    named = pl.col("object").filter(pl.col("role") == "part").unique().sort()
    objects = tests.group_by(CONFIG).agg(objects=named)
    found: dict[object, list[_Config]] = {}
    for config in configs.join(objects, on=CONFIG, maintain_order="left").iter_rows(named=True):
        key = (config["threads"] is None, *config.pop("objects"))
        found.setdefault(key, []).append(config)
    return [sorted(group, key=lambda each: each["threads"] or 0) for group in found.values()]


def scalings(
    groups: Sequence[list[_Config]], phases: pl.DataFrame, tests: pl.DataFrame
) -> list[Scaling]:
    series = (each for group in groups for each in _series(group))
    return [_scaling(each, phases, tests) for each in series]


def _series(group: list[_Config]) -> Iterator[list[_Config]]:
    """Where a thread count repeats, each folder that holds a series of its own is one."""
    for rank in dict.fromkeys(config["rank"] for config in group):
        own = [each for each in group if each["rank"] == rank and each["threads"]]
        folders: dict[str, list[_Config]] = {}
        for config in own:
            folders.setdefault(os.path.dirname(config["source"]), []).append(config)
        apart = [some for some in folders.values() if _counts(some) > 1]
        if apart and _counts(own) < len(own):
            yield from apart
        elif _counts(own) > 1:
            yield own


def _counts(configs: list[_Config]) -> int:
    return len({config["threads"] for config in configs})


def _scaling(series: list[_Config], phases: pl.DataFrame, tests: pl.DataFrame) -> Scaling:
    points = pl.DataFrame(series, infer_schema_length=None)
    # Beside steps, a call's time is spread over as many steps as the other recording has.
    steps = next((each["samples"] for each in series if each["per"] == "step"), None)
    spread = pl.col("samples") / steps if steps else pl.lit(1.0)
    points = points.select(
        *CONFIG,
        "threads",
        "per",
        "mean_ns",
        weight=pl.when(pl.col("per") == "call").then(spread).otherwise(1.0),
        ideal=pl.col("threads") / pl.col("threads").first(),
    )
    # Of repeats, the fastest is the baseline, and the slowest is judged.
    points = points.sort("threads", pl.col("mean_ns") * pl.col("weight")).with_row_index("place")
    whole = _against_first(points)
    by_phase = _against_first(_phase_times(points, phases), "phase")
    by_phase = by_phase.with_columns(
        lost_ns=pl.col("mean_ns") - pl.col("first_ns") / pl.col("ideal")
    )
    losers = by_phase.filter(pl.col("place") == len(series) - 1, pl.col("lost_ns") > 0)
    limiting = losers.sort("lost_ns")["phase"][-1] if losers.height else None
    figures = ("mean_ns", "speedup", "efficiency")
    return Scaling(
        points=whole.select(*CONFIG, "threads", *figures),
        phases=by_phase.select(*CONFIG, "threads", "phase", *figures, "lost_ns"),
        tests=_by_test(points, tests),
        amdahl=amdahl.fit(whole["threads"].to_list(), whole["mean_ns"].to_list()),
        limiting_phase=limiting,
        stops_at=_stops_at(by_phase.filter(pl.col("phase").eq_missing(limiting))),
    )


def _phase_times(points: pl.DataFrame, phases: pl.DataFrame) -> pl.DataFrame:
    """A phase that some configuration lacks counts as overhead in all of them."""
    rows = points.drop("mean_ns").join(phases.drop("share"), on=CONFIG, maintain_order="left_right")
    shared = pl.len().over("phase") == points.height
    return (
        rows.with_columns(phase=pl.when(shared).then("phase").otherwise(pl.lit(OVERHEAD)))
        .group_by(pl.exclude("mean_ns"), maintain_order=True)
        .sum()
    )


def _against_first(rows: pl.DataFrame, *within: str) -> pl.DataFrame:
    time = pl.col("mean_ns") * pl.col("weight")
    first = time.filter(pl.col("place") == 0).first()
    return (
        rows.with_columns(mean_ns=time, first_ns=first.over(within) if within else first)
        .with_columns(speedup=pl.when(pl.col("first_ns") > 0).then(ratio("first_ns", "mean_ns")))
        .with_columns(efficiency=pl.col("speedup") / pl.col("ideal"))
    )


def _by_test(points: pl.DataFrame, tests: pl.DataFrame) -> pl.DataFrame:
    """Tests are matched by number, so a call is never held against a step."""
    timer = (*TIMER[2:], "test")
    alike = points.filter(pl.col("per") == pl.col("per").first()).drop("mean_ns")
    rows = alike.join(
        tests.select(*TIMER, "role", "test", mean_ns=MEAN), on=CONFIG, maintain_order="left_right"
    )
    rows = _against_first(rows, *timer).filter(pl.col("place") > 0)
    return rows.select(*CONFIG, "threads", *timer, "role", "speedup")


def _stops_at(phase: pl.DataFrame) -> int | None:
    """The first thread count from which no step up is worthwhile."""
    times = phase.group_by("threads").agg(pl.col("mean_ns").mean()).sort("threads").rows()
    stop = None
    for (few, before), (many, after) in reversed(list(pairwise(times))):
        if before - after > WORTHWHILE * before * (1 - few / many):
            break
        stop = few
    return stop
