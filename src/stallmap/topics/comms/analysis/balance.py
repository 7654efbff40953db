"""Computation against communication, for each iteration and each step."""

import polars as pl

from stallmap.model.profile import Profile
from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline import breakdown
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.occupancy import Occupancy

_TIMES = ("compute_ns", "comm_ns", "comm_exposed_ns")


def balance(run: Profile, key: str) -> pl.DataFrame:
    """By `step`, with its `wall_ns`, or by `iteration`. Times are means over a rank's devices."""
    labelled = run.reduce(by_label)[key].drop("run")
    if key != "step":
        return labelled
    steps, on = run.steps.select("rank", "step", wall_ns="duration_ns"), ("rank", "step")
    if (windows := breakdown.steps(run)).height:
        means = _mean(*_TIMES), _mean("span_ns").alias("wall_ns")
        steps, labelled = windows.group_by(on).agg(means), labelled.drop(_TIMES)
    return labelled.join(steps, on=on, how="left", nulls_equal=True)


@reducer("balance")
def by_label(trace: Trace) -> Reduced:
    # Many traces have no collectives, and need no pass over their spans.
    spans = trace.spans if trace.collectives.height else trace.spans.clear()
    work = spans.select("device", "step", "iteration", "kind", "start_ns", "duration_ns").filter(
        pl.col("kind").is_in(("compute", "comm"))
    )
    return {"step": _measured(work, "step"), "iteration": _measured(work, "step", "iteration")}


def _measured(work: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Iterations can interleave, so each is moved to a time of its own, and measured there."""
    work, start = work.drop_nulls([*keys, "start_ns", "duration_ns"]), pl.col("start_ns")
    length = (start + pl.col("duration_ns")).max() - start.min()
    groups = work.group_by(*keys, "device").agg(spans=pl.len(), first=start.min(), length=length)
    groups = groups.with_columns(at=pl.col("length").cum_sum() - pl.col("length"))
    moved = work.join(groups, on=[*keys, "device"], nulls_equal=True).with_columns(
        start - pl.col("first") + pl.col("at")
    )
    compute, comm = (
        Intervals.of(rows["start_ns"], rows["start_ns"] + rows["duration_ns"])
        for rows in (moved.filter(kind="compute"), moved.filter(kind="comm"))
    )
    at, length_ns = groups["at"].to_numpy(), groups["length"].to_numpy()
    times = Occupancy(0, 0, compute, comm, Intervals.of(), {}).measure(at, at + length_ns)
    return (
        groups.with_columns(pl.Series(name, times[name]) for name in _TIMES)
        .group_by(keys)
        .agg(pl.col("spans").sum().cast(pl.Int64), _mean(*_TIMES))
    )


def _mean(*columns: str) -> pl.Expr:
    return pl.col(columns).mean().round().cast(pl.Int64)
