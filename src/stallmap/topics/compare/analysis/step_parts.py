"""Each step's length, and its time in each operator, kernel and collective."""

import numpy as np
import polars as pl

from stallmap.model.measure import Series, as_parts
from stallmap.model.profile import Profile
from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline import breakdown
from stallmap.timeline.span_arrays import SpanArrays
from stallmap.timeline.summary import without_stubs

UNLABELLED = "(host time outside any operator)"
_KINDS = {
    "comm": "collective",
    "memory": "copy",
    "launch": "call",
    "sync": "wait",
    "input": "input",
    "annotation": "range",
}


def part_kind(span_kind: pl.Expr, on_device: pl.Expr) -> pl.Expr:
    other = pl.when(on_device).then(pl.lit("kernel")).otherwise(pl.lit("operator"))
    return span_kind.cast(pl.String).replace_strict(_KINDS, default=other, return_dtype=pl.String)


@reducer("step parts")
def total_by_step(trace: Trace) -> Reduced:
    """Host spans count by their self time, so a slow operator does not also blame its callers."""
    spans = SpanArrays(trace.spans)
    nesting = spans.on_host & ~spans.is_frame
    operations = (
        trace.collectives.filter(pl.col("op") != "unknown")
        .select(pl.col("op").cast(pl.Categorical), id="span_id")
        .unique("id")
    )
    totals = (
        spans.frame.select(
            "id",
            "step",
            "kind",
            "name",
            on_device=pl.col("device").is_not_null(),
            is_step=pl.Series(spans.is_step),
            time_ns=pl.Series(spans.self_time(nesting)),
        )
        .lazy()
        .filter(pl.Series(spans.is_work | nesting), pl.col("step").is_not_null())
        .join(operations.lazy(), on="id", how="left")
        .group_by("step", "kind", "name", "op", "on_device", "is_step")
        .agg(pl.col("time_ns").sum(), calls=pl.len())
    )
    parts = totals.select(
        "step",
        "time_ns",
        "calls",
        kind=part_kind(pl.col("kind"), pl.col("on_device")).cast(pl.Categorical),
        name=_name().cast(pl.Categorical),
    )
    return {"parts": parts.collect()}


def _name() -> pl.Expr:
    """A step's marker has another name in each step, and a collective's may not say what it is."""
    name, op = pl.col("name").cast(pl.String), pl.col("op").cast(pl.String)
    letters = name.str.to_lowercase().str.replace_all("[^a-z]", "")
    return (
        pl.when("is_step")
        .then(pl.lit(UNLABELLED))
        .when(~letters.str.contains(op.str.replace_all("_", ""), literal=True))
        .then(pl.format("{} ({})", op, name))
        .otherwise(name)
    )


def step_series(name: str, run: Profile) -> list[Series]:
    """A step lasts as long as on its slowest rank. Its parts are means over its ranks."""
    steps = _step_lengths(run)
    if steps.is_empty():
        return []
    parts = run.reduce(total_by_step)["parts"].select(pl.exclude("run"))
    ranks = parts.group_by("step").agg(ranks=pl.col("rank").n_unique())
    positions = steps.select("step", position=pl.int_range(pl.len())).join(ranks, on="step")
    shares = (
        _with_waiting_apart(parts)
        .join(positions, on="step")
        .with_columns(pl.col("time_ns", "calls") / pl.col("ranks"))
    )
    return [Series(name, steps["duration_ns"].to_numpy().astype(np.float64), as_parts(shares))]


def _step_lengths(run: Profile) -> pl.DataFrame:
    """A host that never waits for its device leaves a step as fast, however slow its kernels."""
    windows = breakdown.steps(run).with_columns(duration_ns="span_ns")
    steps = run.steps if windows.is_empty() else without_stubs(windows, run)
    length = pl.col("duration_ns")
    return steps.filter(length > 0).group_by("step").agg(length.max()).sort("step")


def _with_waiting_apart(parts: pl.DataFrame) -> pl.DataFrame:
    """The last rank to arrive waits for nobody, so a collective's least time is its own cost."""
    shared, time = pl.col("kind") == "collective", pl.col("time_ns")
    totals = (
        parts.filter(shared)
        .group_by("step", "kind", "name", "rank")
        .agg(pl.col("time_ns", "calls").sum())
        .group_by("step", "kind", "name")
        .agg(
            pl.col("calls").sum(), time_ns=time.min() * pl.len(), waiting=(time - time.min()).sum()
        )
    )
    waits = totals.filter(pl.col("waiting") > 0).select(
        "step",
        "calls",
        kind=pl.lit("wait", pl.Categorical),
        name=pl.format("waiting for other ranks in {}", "name").cast(pl.Categorical),
        time_ns="waiting",
    )
    return pl.concat([parts.filter(~shared), totals.drop("waiting"), waits], how="diagonal")


def total_series(name: str, run: Profile, on_device: bool) -> list[Series]:
    """The whole recording as one time: the device's or the host's `ops`, averaged over ranks."""
    ops = run.ops
    ranks = ops["rank"].n_unique()
    parts = ops.select(
        "name",
        counts=(pl.col("kind") == "device") == on_device,
        kind=pl.when((pl.col("kind") == "api") & pl.col("category").ne_missing("sync"))
        .then(pl.lit("call"))
        .otherwise(part_kind(pl.col("category"), pl.col("kind") == "device")),
        position=pl.lit(0),
        time_ns=pl.coalesce("self_ns", "total_ns") / ranks,
        calls=pl.col("calls") / ranks,
    )
    total = float(parts.filter("counts")["time_ns"].sum())
    return [Series(name, np.array([total]), as_parts(parts))] if total > 0 else []
