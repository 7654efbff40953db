"""How long a run's steps take, with set-up and warm-up kept apart."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model.profile import Profile
from stallmap.timeline.run import run_timeline
from stallmap.timeline.steady import warm_up_steps


@dataclass(frozen=True)
class Spread:
    steps: int
    total_ns: int
    mean_ns: float
    median_ns: float
    std_ns: float
    """The population deviation."""
    min_ns: int
    max_ns: int
    p90_ns: float

    @classmethod
    def of(cls, durations: pl.Series) -> "Spread":
        values = durations.to_numpy()
        return cls(
            len(values),
            int(values.sum()),
            float(values.mean()),
            float(np.median(values)),
            float(values.std()),
            int(values.min()),
            int(values.max()),
            float(np.percentile(values, 90)),
        )


@dataclass(frozen=True)
class StepTimes:
    setup_ns: int | None
    warmup_steps: tuple[int, ...]
    all: Spread
    steady: Spread
    """Without the warm-up steps."""
    steps: pl.DataFrame
    """`step`, `duration_ns` and `warmup`."""


def step_times(run: Profile) -> StepTimes | None:
    """None where no step has a length. Without a timeline, it is that of its slowest rank."""
    if (timeline := run.memo(run_timeline)) and timeline.steps.marked:
        numbers = [*timeline.steps.warm_up, *timeline.steps.numbers]
        steps = pl.DataFrame({"step": numbers, "duration_ns": timeline.lengths})
        warm = len(timeline.steps.warm_up)
    else:
        length = pl.col("duration_ns")
        steps = run.steps.filter(length > 0).group_by("step").agg(length.max()).sort("step")
        warm = warm_up_steps(steps["duration_ns"].to_numpy())
    if steps.is_empty():
        return None
    return StepTimes(
        setup_ns=run.stated.get("setup_ns"),
        warmup_steps=tuple(steps["step"].head(warm)),
        all=Spread.of(steps["duration_ns"]),
        steady=Spread.of(steps["duration_ns"].slice(warm)),
        steps=steps.with_columns(warmup=pl.int_range(pl.len()) < warm),
    )


def without_stubs(rows: pl.DataFrame, profile: Profile) -> pl.DataFrame:
    """Those of any rows with `run` and `step` that belong to real steps."""
    for name, run in profile.each_run():
        if (timeline := run.memo(run_timeline)) and timeline.steps.stub is not None:
            rows = rows.remove(run=name, step=timeline.steps.stub)
    return rows
