"""Each step's length, and its time in each operator, kernel and collective."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from stallmap.model.measure import Series, as_parts
from stallmap.model.profile import Profile
from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline import breakdown
from stallmap.timeline.intervals import Times
from stallmap.timeline.run import RunTimeline, run_timeline
from stallmap.timeline.span_arrays import NONE, Mask, SpanArrays
from stallmap.timeline.steps import step_times

UNLABELLED = "(host time outside any operator)"
_KINDS = {
    "comm": "collective",
    "memory": "copy",
    "launch": "call",
    "sync": "wait",
    "input": "input",
    "annotation": "range",
}


_SPLIT = {
    "Compute": pl.col("compute_ns"),
    "Exposed communication": pl.col("comm_exposed_ns"),
    "Exposed copies": pl.col("memory_exposed_ns"),
    "Waiting for input": pl.col("idle_input_ns"),
    "Other idle": pl.col("idle_ns") - pl.col("idle_input_ns"),
}


@dataclass(frozen=True)
class StepSeries(Series):
    """Steps from a timeline. Its parts on the host are self times."""

    split: Mapping[str, float] = field(default_factory=dict)
    """The mean step of the mean device, in parts that do not overlap."""


def _split(timeline: RunTimeline | None) -> dict[str, float]:
    if timeline is None or timeline.windows.is_empty():
        return {}
    return timeline.windows.select(**_SPLIT).mean().row(0, named=True)


def part_kind(span_kind: pl.Expr, on_device: pl.Expr) -> pl.Expr:
    other = pl.when(on_device).then(pl.lit("kernel")).otherwise(pl.lit("operator"))
    return span_kind.cast(pl.String).replace_strict(_KINDS, default=other, return_dtype=pl.String)


@reducer("step parts")
def total_by_step(trace: Trace) -> Reduced:
    """Host spans count by their self time, so a slow operator does not also blame its callers."""
    spans = SpanArrays(trace.spans)
    nesting = spans.on_host & ~spans.is_frame
    in_loader = spans.enclosing(spans.parent, spans.of_kind("input")) != NONE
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
            span_id=pl.when(pl.col("kind") == "comm").then("id"),
            on_device=pl.col("device").is_not_null(),
            is_step=pl.Series(spans.is_step),
            time_ns=pl.Series(_own_time(spans, nesting)),
        )
        .lazy()
        .filter(pl.Series(spans.is_work | (nesting & ~in_loader)), pl.col("step").is_not_null())
        .join(operations.lazy(), on="id", how="left")
        .group_by("step", "kind", "name", "op", "on_device", "is_step", "span_id")
        .agg(pl.col("time_ns").sum(), calls=pl.len())
    )
    parts = totals.select(
        "step",
        "span_id",
        "time_ns",
        "calls",
        kind=part_kind(pl.col("kind"), pl.col("on_device")).cast(pl.Categorical),
        name=_name().cast(pl.Categorical),
    )
    return {"parts": parts.collect()}


def _own_time(spans: SpanArrays, nesting: Mask) -> Times:
    """A step's self time leaves out its waits for collectives that run on another thread."""
    time = spans.self_time(nesting)
    beside = nesting & spans.of_kind("comm") & spans.frame["depth"].eq_missing(0).to_numpy()
    if beside.any():
        waiting = spans.union(beside) - spans.union(nesting & ~beside & ~spans.is_step)
        steps = np.flatnonzero(spans.is_step & nesting)
        time[steps] -= waiting.within(spans.start[steps], spans.end[steps]).clip(max=time[steps])
    return time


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
    """A step's parts are means over its ranks."""
    if (times := run.memo(step_times)) is None:
        return []
    parts, timeline = run.reduce(total_by_step)["parts"].drop("run"), run.memo(run_timeline)
    if timeline is not None:
        parts = _with_input_wait(_with_waiting_apart(parts, timeline.calls), run)
    # Collectives are summed over the ranks, and have none of their own.
    ranks = parts.group_by("step").agg(ranks=pl.col("rank").drop_nulls().n_unique().clip(1))
    positions = times.steps.select("step", position=pl.int_range(pl.len())).join(ranks, on="step")
    shares = parts.join(positions, on="step").with_columns(
        pl.col("time_ns", "calls") / pl.col("ranks")
    )
    return [
        StepSeries(
            name,
            times.steps["duration_ns"].to_numpy().astype(np.float64),
            as_parts(shares),
            warm_up=len(times.warmup_steps),
            input_wait_ns=timeline.input_wait_ns if timeline else None,
            split=_split(timeline),
        )
    ]


def _with_waiting_apart(parts: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Waiting for the last rank to arrive is not a collective's own cost, nor any one rank's."""
    shared, time = pl.col("kind") == "collective", pl.col("time_ns")
    waits = calls.select("rank", "span_id", "wait_ns")
    waiting = pl.col("wait_ns").fill_null(0).clip(0, time)
    totals = (
        parts.filter(shared)
        .join(waits, on=("rank", "span_id"), how="left", nulls_equal=True)
        .group_by("step", "kind", "name")
        .agg(pl.col("calls").sum(), time_ns=(time - waiting).sum(), waiting=waiting.sum())
    )
    waits = totals.filter(pl.col("waiting") > 0).select(
        "step",
        "calls",
        kind=pl.lit("wait", pl.Categorical),
        name=pl.format("waiting for other ranks in {}", "name").cast(pl.Categorical),
        time_ns="waiting",
    )
    return pl.concat([parts.filter(~shared), totals.drop("waiting"), waits], how="diagonal")


def _with_input_wait(parts: pl.DataFrame, run: Profile) -> pl.DataFrame:
    """A loader costs the time that training waits for it, which can be less than it takes."""
    loading = pl.col("kind") == "input"
    named = parts.filter(loading).top_k(1, by="time_ns")["name"]
    loader = next(iter(named), "waiting for input").partition("#")[0]
    waits = (
        breakdown.steps(run)
        .group_by("rank", "step")
        .agg(time_ns=pl.col("idle_input_ns").mean())
        .filter(pl.col("time_ns") > 0)
        .with_columns(kind=pl.lit("input", pl.Categorical), name=pl.lit(loader, pl.Categorical))
    )
    return pl.concat([parts.filter(~loading), waits], how="diagonal_relaxed")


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
