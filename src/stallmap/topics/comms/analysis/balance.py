"""Computation against communication, for each iteration and each step of one rank."""

import polars as pl

from stallmap.model.trace import Reduced, Trace, reducer


@reducer("balance")
def balance(trace: Trace) -> Reduced:
    """Times are unions of intervals, and means over the rank's devices."""
    # Many traces have no collectives, and need no pass over their spans.
    spans = trace.spans if trace.collectives.height else trace.spans.clear()
    work = (
        spans.select("device", "step", "iteration", "kind", "start_ns", "duration_ns")
        .filter(pl.col("kind").is_in(("compute", "comm")), pl.col("step").is_not_null())
        .sort("start_ns")
    )
    return {
        "steps": _unions(work, ["step"]),
        "iterations": _unions(
            work.filter(pl.col("iteration").is_not_null()), ["step", "iteration"]
        ),
    }


def _unions(work: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    computes = pl.col("kind") == "compute"
    per_device = work.group_by(*keys, "device").agg(
        spans=pl.len(),
        compute_ns=_covered(computes),
        comm_ns=_covered(~computes),
        busy_ns=_covered(pl.col("kind").is_not_null()),
    )
    exposed = pl.col("busy_ns") - pl.col("compute_ns")
    times = pl.col("compute_ns", "comm_ns", "comm_exposed_ns")
    return (
        per_device.with_columns(comm_exposed_ns=exposed)
        .group_by(keys)
        .agg(pl.col("spans").sum().cast(pl.Int64), times.mean().round().cast(pl.Int64))
        .sort(keys)
    )


def _covered(chosen: pl.Expr) -> pl.Expr:
    """The length of the union of the chosen rows, which are sorted by start."""
    start = pl.col("start_ns").filter(chosen)
    end = start + pl.col("duration_ns").filter(chosen)
    return (end - pl.max_horizontal(start, end.cum_max().shift())).clip(0).sum()
