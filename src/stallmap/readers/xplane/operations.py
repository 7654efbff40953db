"""The rows of `work`, and the messages of collectives, from XLA's operations."""

import numpy as np
import polars as pl

from stallmap.readers.timeline.collectives import MESSAGE
from stallmap.readers.work.peaks import Peaks
from stallmap.readers.work.table import IS_MATRIX, cost_table, device_work, work_table
from stallmap.readers.xplane.programs import Programs

_CATEGORY = pl.col("@hlo_category").cast(pl.String)
_TPU_MATRIX = r"convolution|output fusion|dot|matmul"
"""A TPU runs matrix products as convolutions."""
COLLECTIVE = r"^(?:all-reduce|all-gather|reduce-scatter|all-to-all|collective-)"
_TPU_KERNEL = "custom-call"


def described(events: pl.DataFrame, programs: Programs) -> pl.DataFrame:
    """A row for each event that is an operation, with its `event`, `operation` and
    `Instruction`."""
    # In a command buffer, a fusion's kernel still has the fusion's name.
    kernel = pl.col("name").cast(pl.String).str.strip_suffix(".kd").str.replace(r"_(\d+)$", ".$1")
    stated = pl.col("@hlo_op").cast(pl.String)
    operation = pl.when(stated.str.starts_with("command_buffer")).then(kernel).otherwise(stated)
    rows = (
        events.with_row_index("event")
        .filter(pl.col("@program_id").is_not_null(), pl.col("category") != "xla_runtime")
        .with_columns(
            operation=pl.when(_CATEGORY.is_null())
            .then(operation)
            .otherwise(pl.col("name").cast(pl.String))
        )
        .drop_nulls("operation")
    )
    keys = rows.select("@program_id", "operation").unique()
    found = [programs.instruction(*key) for key in keys.iter_rows()]
    known = keys.hstack(cost_table(own.cost for own in found)).with_columns(
        scope=pl.Series([own.scope for own in found], dtype=pl.String),
        collective=pl.Series([own.collective for own in found], dtype=pl.String),
        message_bytes=pl.Series([own.message_bytes for own in found], dtype=pl.Int64),
    )
    rows = rows.drop("bytes", strict=False).join(known, keys.columns, maintain_order="left")
    on_tpu, flops = _CATEGORY.is_not_null(), pl.col("@flops")
    matrix = (flops > 0) & (_CATEGORY.str.contains(_TPU_MATRIX) | (_CATEGORY == _TPU_KERNEL))
    own = {
        "family": pl.when(matrix).then(pl.lit("matmul")).otherwise(pl.lit("fused")),
        # Its matrix units multiply in bf16, unless the operands are narrower.
        "precision": pl.when(matrix & ~pl.col("precision").is_in(["int8", "fp8"]).fill_null(False))
        .then(pl.lit("bf16"))
        .otherwise("precision"),
        "flops": flops,
        "bytes": pl.col("@bytes_accessed"),
    }
    return rows.with_columns(
        **{name: pl.when(on_tpu).then(value).otherwise(name) for name, value in own.items()},
        scope=pl.coalesce("scope", pl.when(on_tpu).then(pl.col("@tf_op").cast(pl.String))),
        collective=pl.coalesce(
            "collective", pl.when(_CATEGORY.str.contains(COLLECTIVE)).then(_CATEGORY)
        ),
    )


def messages(operations: pl.DataFrame) -> pl.DataFrame:
    rows = operations.drop_nulls("collective").select(
        "event", op="collective", bytes="message_bytes"
    )
    return pl.concat([pl.DataFrame(schema=MESSAGE), rows], how="diagonal_relaxed")


def operation_work(spans: pl.DataFrame, operations: pl.DataFrame, peaks: Peaks) -> pl.DataFrame:
    """`operations` have their `span_id`. A call is one run of one, and can be several kernels."""
    rows = operations.drop_nulls("family").sort("device", "lane", "start_ns")
    rows = rows.with_columns(call=_calls(spans, rows))
    timed = rows.drop_nulls("device")
    ran = device_work(spans, timed["span_id"].to_numpy(), timed["call"].to_numpy())
    longest = rows.sort("duration_ns", descending=True, maintain_order=True).unique(
        "call", keep="first"
    )
    calls = longest.drop("device").join(ran, "call", "left").with_columns(name="operation")
    calls = calls.filter(IS_MATRIX | pl.col("device_ns").is_not_null())
    # In a copy between memories or devices, the link sets the time.
    waits = _CATEGORY.str.contains(f"-done$|-start$|{COLLECTIVE}").fill_null(False)
    table = work_table(calls.hstack(spans.select("rank", "step")[calls["span_id"]]), peaks)
    unbounded = pl.col("span_id").is_in(calls.filter(waits)["span_id"].implode())
    return table.with_columns(floor_ns=pl.when(~unbounded).then("floor_ns"))


def _calls(spans: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """A call ends where the operation changes, or starts over with its first kernel.

    A library can loop over its kernels within one call. If the host marked each call with a range,
    starting over counts only when another of those has begun.
    """
    key = ("device", "lane", "@program_id", "operation")
    changes = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in key)
    ranges = spans.filter(
        pl.col("device").is_null(), pl.col("name").is_in(rows["operation"].unique().implode())
    ).select(operation=pl.col("name").cast(pl.String), at="start_ns", marked="id")
    launch = spans["launch_id"].gather(rows["span_id"])
    at = spans["start_ns"].gather(launch).fill_null(np.iinfo(np.int64).min)
    marked = (
        rows.select("operation", at=at, order=pl.int_range(pl.len()))
        .sort("at")
        .join_asof(ranges.sort("at"), on="at", by="operation", check_sortedness=False)
        .sort("order")["marked"]
    )
    stretch = rows.select("name", marked=marked, stretch=changes.cum_sum())
    again = pl.col("name") == pl.col("name").first().over("stretch")
    anew = (pl.col("marked") != pl.col("marked").shift()).fill_null(True)
    begins = (pl.col("stretch").diff() != 0).fill_null(True) | (again & anew)
    return stretch.select(begins.cum_sum().cast(pl.Int64)).to_series()
