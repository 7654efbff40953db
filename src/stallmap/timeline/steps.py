"""How long a run's steps take, with set-up and warm-up kept apart."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model.profile import Profile
from stallmap.timeline.summary import without_stubs

WARM_UP_RATIO = 1.5
"""A leading step is warm-up while it is this many times the median of the steps after it."""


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
    """`step`, `duration_ns` on the slowest rank, and `warmup`."""


def step_times(run: Profile) -> StepTimes | None:
    """None where no step has a length."""
    steps = (
        without_stubs(run.steps, run)
        .filter(pl.col("duration_ns") > 0)
        .group_by("step")
        .agg(pl.col("duration_ns").max())
        .sort("step")
    )
    if steps.is_empty():
        return None
    durations = steps["duration_ns"]
    warm = _leading_slow_steps(durations.to_numpy())
    setup = run.stated.get("setup_ns")
    return StepTimes(
        setup_ns=None if setup is None else int(setup),
        warmup_steps=tuple(steps["step"].head(warm)),
        all=Spread.of(durations),
        steady=Spread.of(durations.slice(warm)),
        steps=steps.with_columns(warmup=pl.int_range(pl.len()) < warm),
    )


def _leading_slow_steps(durations: np.ndarray) -> int:
    count = 0
    while count < len(durations) // 2:
        if durations[count] <= WARM_UP_RATIO * np.median(durations[count + 1 :]):
            break
        count += 1
    return count
