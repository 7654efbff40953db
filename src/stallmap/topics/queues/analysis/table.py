"""The operator table and look-ups, with MindInsight's columns, rows and order."""

from typing import Any

import polars as pl

from stallmap.model.errors import UsageError
from stallmap.model.units import NS_PER, listed
from stallmap.topics.queues.analysis.pipeline import Pipeline, Stage

SCHEMA = pl.Schema(
    {
        "op_id": pl.Int64(),
        "op_type": pl.String(),
        "num_workers": pl.Int64(),
        "output_queue_size": pl.List(pl.Int64),
        "output_queue_average_size": pl.Float64(),
        "output_queue_length": pl.Int64(),
        "output_queue_usage_rate": pl.Float64(),
        "sample_interval": pl.Float64(),
        "parent_id": pl.Int64(),
        "children_id": pl.List(pl.Int64),
    }
)
DETAIL = ("num_workers", "output_queue_size")
_OPERATOR = ("op_id", "op_type", "num_workers")
_QUEUE = tuple(name for name in SCHEMA if name.startswith(("output_queue", "sample")))


def operator_table(pipeline: Pipeline) -> pl.DataFrame:
    """Breadth-first. Among queues, an inner operator without one is left out for its inputs."""
    if not pipeline.stages:
        return pl.DataFrame(schema=SCHEMA)
    rows: list[tuple[object, ...]] = []
    histories: list[pl.Series] = []
    waiting: list[tuple[Stage, int | None]] = [(_top(pipeline), None)]
    for stage, parent in waiting:
        children = _listed_inputs(pipeline, stage)
        waiting.extend((child, stage.id) for child in children)
        histories.append(pipeline.values("queue_size", stage.id).cast(pl.Int64, strict=False))
        rows.append(_row(pipeline, stage, parent, children))
    scalars = {name: dtype for name, dtype in SCHEMA.items() if name != "output_queue_size"}
    sizes = pl.lit(pl.Series(histories, dtype=SCHEMA["output_queue_size"]))
    frame = pl.DataFrame(rows, schema=scalars, orient="row")
    return frame.with_columns(output_queue_size=pl.when(sizes.list.len() > 0).then(sizes)).select(
        list(SCHEMA)
    )


def as_in_2025(table: pl.DataFrame) -> pl.DataFrame:
    """That revision reads a blank usage as 0. Only the root's is harmless: no rule examines it."""
    usage = pl.col("output_queue_usage_rate")
    is_root = pl.col("parent_id").is_null()
    return table.with_columns(pl.when(is_root).then(usage.fill_null(0)).otherwise(usage))


def look_up(pipeline: Pipeline, table: pl.DataFrame, operator: int) -> dict[str, Any]:
    """An operator, its parent and the queue between them. The root has neither of the last two."""
    ids = table["op_id"].to_list()
    if operator not in ids:
        stage = pipeline.stages.get(operator)
        cause = f"{stage.label} has no queue" if stage else f"no operator has the id {operator}"
        choices = listed(sorted(ids), 30) or "none"
        raise UsageError(f"{pipeline.name}: {cause}; the table's ids are {choices}")
    row = table.row(ids.index(operator), named=True)
    parent = (
        None if row["parent_id"] is None else table.row(ids.index(row["parent_id"]), named=True)
    )
    return {
        "current_op": {key: row[key] for key in _OPERATOR},
        "parent_op": parent and {key: parent[key] for key in _OPERATOR},
        "queue_info": parent and {key: row[key] for key in _QUEUE},
    }


def _listed_inputs(pipeline: Pipeline, stage: Stage) -> list[Stage]:
    if not pipeline.has_queues:
        return [pipeline.stages[child] for child in stage.children]
    queued, inline = pipeline.inputs(stage)
    return [*queued, *(other for other in inline if not other.children)]


def _top(pipeline: Pipeline) -> Stage:
    """Operator 0, where older recordings put queueless control operators above it."""
    stage = pipeline.root
    while stage.id != 0 and stage.usage is None and len(stage.children) == 1:
        stage = pipeline.stages[stage.children[0]]
    return stage if stage.id == 0 and pipeline.has_queues else pipeline.root


def _row(
    pipeline: Pipeline, stage: Stage, parent: int | None, children: list[Stage]
) -> tuple[object, ...]:
    average = pipeline.mean("queue_size", stage.id)
    if average is None and stage.usage is not None and stage.capacity:
        average = stage.usage * stage.capacity
    interval = None if stage.interval_ns is None else stage.interval_ns / NS_PER["ms"]
    inputs = [child.id for child in children] or None
    operator = (stage.id, stage.name, stage.workers)
    return (*operator, average, stage.capacity, stage.stated_usage, interval, parent, inputs)
