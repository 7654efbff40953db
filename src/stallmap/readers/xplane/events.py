"""What each plane's events are, in the terms of `build_timeline`."""

import re

import polars as pl

from stallmap.readers.xplane.lines import events_of
from stallmap.readers.xplane.planes import Plane, text

DEVICE = re.compile(r"/device:(GPU|TPU):(\d{1,6})$")
_END = pl.col("start_ns") + pl.col("duration_ns")
_NAME = pl.col("name").cast(pl.String)
_HOLDS_OTHERS = ("while", "conditional", "call")
_RUNTIME_LINK, _PROGRAM_LINK = 7, 12
"""Types of link: from a call to the task that it leaves in a TPU's runtime, and on to its
program."""


def host_events(plane: Plane) -> pl.DataFrame:
    events = events_of(plane, plane.lines)
    correlation = pl.coalesce("@correlation_id", _tpu_launches(events))
    category = (
        pl.when(correlation.is_not_null())
        .then(pl.lit("xla_runtime"))
        .when(pl.col("name").cat.starts_with("$"))
        .then(pl.lit("python_function"))
        .otherwise(pl.lit("trace_me"))
    )
    return events.with_columns(
        category=category.cast(pl.Categorical),
        device=pl.lit(None, pl.Int32),
        correlation=correlation,
    )


def device_events(plane: Plane, device: int, is_tpu: bool) -> pl.DataFrame:
    """Other lines show the same time again, by operator, scope and source line."""
    if is_tpu:
        events = _in_programs(plane, events_of(plane, _lines(plane, "XLA Ops"), short_names=True))
        copy = pl.col("@hlo_category").is_in(["copy-start", "copy-done"])
        fill = pl.lit(False)
    else:
        events = events_of(plane, _lines(plane, "Stream"))
        events = events.with_columns(correlation="@correlation_id")
        copy = pl.col("@memcpy_details").is_not_null() | _NAME.str.contains(
            "^Memcpy|^__amd_rocclr_copy"
        )
        fill = _NAME.str.contains("^Memset|^__amd_rocclr_fill")
    category = pl.when(fill).then(pl.lit("gpu_memset")).when(copy).then(pl.lit("gpu_memcpy"))
    size = (
        pl.col("@memcpy_details").cast(pl.String).str.extract(r"\b(?:size|num_bytes):(\d{1,18})\b")
    )
    return events.with_columns(
        category=category.otherwise(pl.lit("kernel")).cast(pl.Categorical),
        device=pl.lit(device, pl.Int32),
        bytes=size.cast(pl.Int64, strict=False),
    )


def device_steps(plane: Plane) -> pl.DataFrame:
    """The steps that post-processing has marked on a device."""
    return events_of(plane, _lines(plane, "Steps")).select("@group_id", "start_ns", end_ns=_END)


def step_markers(steps: pl.DataFrame) -> pl.DataFrame:
    """A marker for each of the devices' steps, from the first device's start to the last one's
    end."""
    merged = steps.drop_nulls().group_by("@group_id").agg(pl.min("start_ns"), pl.max("end_ns"))
    return merged.select(
        "start_ns",
        pl.col("@group_id").alias("@step_num"),
        duration_ns=pl.col("end_ns") - pl.col("start_ns"),
        name=pl.lit("Step", pl.Categorical),
        lane=pl.lit("Steps", pl.Categorical),
        category=pl.lit("user_annotation", pl.Categorical),
    )


def _tpu_launches(events: pl.DataFrame) -> pl.Series:
    """For each event, the id of the program that it launches.

    The runtime enqueues a program once its inputs are ready, which can be many steps after the call
    that asked for it. That call is the launch.
    """
    rows = events.select("lane", "start_ns", "@_p", "@_pt", "@_c", "@_ct", end_ns=_END)
    rows = rows.with_row_index().drop_nulls("start_ns")
    enqueues = rows.filter(pl.col("@_pt") == _PROGRAM_LINK).select(
        "index", "lane", "start_ns", "@_p"
    )
    tasks = rows.filter(pl.col("@_ct") == _RUNTIME_LINK).select(
        "lane", "start_ns", "end_ns", link="@_c"
    )
    calls = rows.filter(pl.col("@_pt") == _RUNTIME_LINK).select(link="@_p", call="index")
    found = (
        enqueues.sort("start_ns")
        .join_asof(tasks.sort("start_ns"), on="start_ns", by="lane", check_sortedness=False)
        .with_columns(link=pl.when(pl.col("start_ns") <= pl.col("end_ns")).then("link"))
        .join(calls.unique("link", keep="first"), "link", "left")
        .select(pl.coalesce("call", "index"), "@_p")
        .sort("call")
    )
    none = pl.repeat(None, events.height, dtype=pl.Int64, eager=True)
    return none.scatter(found["call"], found["@_p"])


def _lines(plane: Plane, prefix: str) -> list[object]:
    return [line for line in plane.lines if text(line.name).startswith(prefix)]


def _in_programs(plane: Plane, operations: pl.DataFrame) -> pl.DataFrame:
    """Each operation with the call that launched its program, as a CUDA graph's kernels have."""
    programs = events_of(plane, _lines(plane, "XLA Modules")).drop_nulls("start_ns")
    programs = programs.select("start_ns", correlation="@_c", end_ns=_END).sort("start_ns")
    leaves = operations.filter(~pl.col("@hlo_category").is_in(_HOLDS_OTHERS).fill_null(False))
    placed = leaves.sort("start_ns").join_asof(programs, on="start_ns")
    inside = pl.when(pl.col("start_ns") <= pl.col("end_ns")).then("correlation")
    return placed.with_columns(correlation=inside).drop("end_ns")
