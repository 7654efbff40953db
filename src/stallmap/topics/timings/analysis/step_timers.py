"""The rows of `timings` for runs with spans: each step is one sample of a few timers."""

import polars as pl

from stallmap.model.profile import Profile
from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline import breakdown
from stallmap.timeline.steps import without_stubs

MOST_RANGES = 12
"""For each rank: those with the most time."""
_PHASES = {
    "compute": pl.col("compute_ns"),
    "exposed communication": pl.col("comm_exposed_ns"),
    "copies": pl.col("memory_exposed_ns"),
    "waiting for input": pl.col("idle_input_ns"),
    "idle": pl.col("idle_ns") - pl.col("idle_input_ns"),
}
_RANK = ("run", "rank")


@reducer("ranges")
def total_ranges(trace: Trace) -> Reduced:
    """Each step's time in the labelled ranges that come back in several steps."""
    labelled = pl.col("kind").is_in(["annotation", "input"]) & pl.col("device").is_null()
    time = pl.col("duration_ns")
    totals = (
        trace.spans.lazy()
        .filter(labelled, pl.col("category").ne_missing("step"), pl.col("step").is_not_null())
        .group_by(pl.col("kind", "name").cast(pl.String), "step")
        .agg(time.sum())
        .filter(pl.len().over("kind", "name") > 1)
        .sort(-time.sum().over("kind", "name"), "name", "kind", "step")
        .filter(pl.struct("kind", "name").rle_id() < MOST_RANGES)
    )
    return {"ranges": totals.collect()}


def step_timers(profile: Profile) -> pl.DataFrame:
    """The whole step and its disjoint phases for each device, and the host's labelled ranges."""
    measured = without_stubs(breakdown.steps(profile), profile)
    several = pl.col("device").n_unique().over(_RANK) > 1
    measured = measured.with_columns(config=_config(pl.when(several).then("device")))
    # Where there is no timeline to break down, the steps still have their lengths.
    plain = (
        profile.stored("steps")
        .drop_nulls("duration_ns")
        .join(measured.select(_RANK), on=_RANK, how="anti", nulls_equal=True)
        .with_columns(config=_config(pl.lit(None)), span_ns="duration_ns")
    )
    timers = [_of_step(rows, "step", "total", pl.col("span_ns")) for rows in (measured, plain)]
    for name, time in _PHASES.items():
        present = measured.filter(time.sum().over("run", "config") > 0)
        timers.append(_of_step(present, name, "phase", time).with_columns(phase=pl.lit(name)))
    first = measured.group_by(_RANK).agg(pl.col("config").first())
    ranges = without_stubs(profile.reduce(total_ranges)["ranges"], profile).join(
        first, on=_RANK, nulls_equal=True, maintain_order="left"
    )
    named = {"scope": pl.col("kind"), "object": pl.col("name"), "function": pl.lit("duration")}
    timers.append(ranges.select(*_RANK, "config", "duration_ns", **named))
    return pl.concat(timers, how="diagonal").with_columns(test=0)


def _config(device: pl.Expr) -> pl.Expr:
    parts = [pl.format("rank {}", "rank"), pl.format("device {}", device)]
    return pl.concat_str(parts, separator=" ", ignore_nulls=True).replace("", "trace")


def _of_step(steps: pl.DataFrame, function: str, role: str, time: pl.Expr) -> pl.DataFrame:
    text = {"scope": "step", "object": "step", "function": function, "role": role}
    constants = {name: pl.lit(value) for name, value in text.items()}
    return steps.select(*_RANK, "config", duration_ns=time, **constants)
