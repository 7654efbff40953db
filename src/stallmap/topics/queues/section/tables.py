"""The tables of the input-pipeline section."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from stallmap.model import units
from stallmap.report.blocks import Block, Column, Stat, Stats, Table, Text
from stallmap.report.columns import filled
from stallmap.topics.queues.analysis import Pipeline, Verdict
from stallmap.topics.queues.analysis.resources import (
    batch_times,
    cpu_use,
    item_time,
    share_of,
    stage_cores,
)

_SHOWN_SAMPLES = 8
_QUERY_UNITS: dict[str, units.Unit] = {
    "op_id": "id",
    "op_type": "text",
    "output_queue_size": "text",
    "parent_id": "id",
    "children_id": "text",
}


def bottleneck(pipeline: Pipeline, verdict: Verdict | None) -> str:
    if verdict is None:
        return "unknown"
    return "the consumer" if verdict.stage is None else pipeline.stages[verdict.stage].label


def ranks(judged: Mapping[Pipeline, Verdict | None]) -> Table:
    rows = [
        {
            "run": pipeline.run,
            "rank": pipeline.rank,
            "bottleneck": bottleneck(pipeline, verdict),
            "sure": verdict and verdict.sure,
            "wait": (times := batch_times(pipeline)).wait_share,
            "fetch": times.fetch_ns,
            "cpu": cpu_use(pipeline).machine_share,
        }
        for pipeline, verdict in judged.items()
    ]
    frame = pl.DataFrame(rows, infer_schema_length=None)
    columns = [
        *([Column("run", "Run")] if frame["run"].n_unique() > 1 else []),
        Column("rank", "Rank", "id"),
        Column("bottleneck", "Bottleneck"),
        Column("sure", "Sure"),
        Column("wait", "Consumer waits", "share"),
        Column("fetch", "Batch fetch", "ns"),
        Column("cpu", "Machine CPU", "share"),
    ]
    frame = frame.sort("wait", descending=True, nulls_last=True, maintain_order=True)
    return Table("Ranks", frame, filled(frame, columns), in_summary=True)


def operators(pipeline: Pipeline, ids: Sequence[int] | None = None) -> Table:
    rows = [
        {
            "id": stage.id,
            "name": stage.name,
            "parent": stage.parent,
            "workers": stage.workers,
            "capacity": stage.capacity,
            "usage": stage.usage,
            "empty": share_of(pipeline.values("queue_size", stage.id) == 0),
            "time": item_time(pipeline, stage),
            "cpu": stage_cores(pipeline, stage.id),
        }
        for stage in map(pipeline.stages.__getitem__, ids or pipeline.stages)
    ]
    frame = pl.DataFrame(rows, infer_schema_length=None)
    columns = [
        Column("id", "Id", "id"),
        Column("name", "Operator"),
        Column("parent", "Feeds", "id"),
        Column("workers", "Workers", "count"),
        Column("capacity", "Queue capacity", "count"),
        Column("usage", "Queue use", "share"),
        Column("empty", "Queue empty", "share"),
        Column("time", "Time an item", "ns"),
        Column("cpu", "CPU, of a core", "share"),
    ]
    return Table("Operators", frame, filled(frame, columns), in_summary=True)


def answered(rows: pl.DataFrame, size: int) -> list[Block]:
    """A page of the operator table."""
    if rows.is_empty():
        cause = f"The page is past the end of {units.counted(size, 'row')}."
        return [Text(cause if size else "No operator passes the filters and thresholds.")]
    if "output_queue_size" in rows.columns:
        sizes = pl.col("output_queue_size")
        start = sizes.list.head(_SHOWN_SAMPLES).cast(pl.List(pl.String)).list.join(" ")
        rest = pl.when(sizes.list.len() > _SHOWN_SAMPLES).then(pl.lit(" …")).otherwise(pl.lit(""))
        rows = rows.with_columns(start + rest)
    columns = [
        Column(name, name.replace("_", " "), _QUERY_UNITS.get(name, "number"))
        for name in rows.columns
    ]
    note = f"{rows.height:,} of {size:,} operators." if rows.height < size else ""
    return [Table("Operators", rows, columns, note, terminal_rows=None)]


def looked_up(found: Mapping[str, Any]) -> list[Block]:
    stats = [
        Stat(
            label,
            f"{operator['op_type']} {operator['op_id']}",
            units.counted(operator["num_workers"], "worker") if operator["num_workers"] else "",
        )
        for label, operator in (("Operator", found["current_op"]), ("Parent", found["parent_op"]))
        if operator
    ]
    if (queue := found["queue_info"]) is None:
        return [Text(""), Stats([*stats, Stat("Parent", "none", "it is the root")])]
    mean = units.show(queue["output_queue_average_size"], "number")
    capacity = units.show(queue["output_queue_length"], "count")
    use = units.show(queue["output_queue_usage_rate"], "share")
    stats.append(Stat("Queue between", f"{use} full", f"{mean} of {capacity} items on average"))
    if sizes := queue["output_queue_size"]:
        history = units.shorten(" ".join(map(str, sizes[:100])), 100)
        stats.append(Stat("History", units.counted(len(sizes), "sample"), history))
    return [Text(""), Stats(stats)]
