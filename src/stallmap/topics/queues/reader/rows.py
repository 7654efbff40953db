"""The rows that several of MindSpore's files have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

import msgspec
import polars as pl

from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.units import NS_PER
from stallmap.topics.queues import schema

T = TypeVar("T")
Whole = Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]
"""An id or a count, in a range that the tables hold."""


@dataclass(frozen=True, kw_only=True)
class Operator:
    id: int
    name: str
    children: Sequence[int]
    workers: int | None = None
    capacity: int | None = None
    usage: float | None = None
    interval_ms: float | None = None
    sizes: Sequence[float] = ()


def decode(source: Source, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(source.text(), type=shape, strict=False)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise source.error(f"its JSON is cut off or damaged ({error})") from error


def series(
    name: str,
    values: Sequence[float | None] | pl.Series,
    unit: str,
    stage: int | None = None,
    first: int = 0,
) -> pl.DataFrame:
    """`counters` rows for one gauge, whose first value is sample number `first`."""
    readings = pl.Series("value", values, dtype=pl.Float64)
    frame = readings.to_frame().with_columns(
        name=pl.lit(name),
        unit=pl.lit(unit),
        stage=pl.lit(stage, pl.Int64),
        sample=pl.int_range(first, first + len(readings)),
        time_ns=pl.lit(None, pl.Int64),
    )
    known = readings.is_finite().fill_null(False)
    return frame if known.all() else frame.filter(known)


def parents_of(source: Source, operators: Sequence[Operator]) -> dict[int, int]:
    """The parent that the lists of children give each operator."""
    known = {operator.id for operator in operators}
    parents: dict[int, int] = {}
    for operator in operators:
        for child in operator.children:
            if child not in known:
                raise source.error(
                    f"operator {operator.id} reads operator {child}, which is missing"
                )
            if child in parents:
                raise source.error(
                    f"operator {child} feeds both {parents[child]} and {operator.id}, "
                    "so the operators form a cycle or a fork, not a tree"
                )
            parents[child] = operator.id
    return parents


def check_tree(source: Source, ids: Sequence[int], parents: Sequence[int | None]) -> list[int]:
    """The ids, breadth-first."""
    if not ids:
        raise source.error("it lists no operators")
    try:
        return list(schema.children_by_id(ids, parents))
    except schema.TreeError as error:
        raise source.error(str(error)) from error


def pipeline_reading(source: Source, layout: str, operators: Sequence[Operator]) -> Reading:
    parents = parents_of(source, operators)
    # A parent's own list decides the order of its inputs.
    place = {child: index for index, child in enumerate(parents)}
    ids = sorted((operator.id for operator in operators), key=lambda id_: place.get(id_, -1))
    by_id = {operator.id: operator for operator in operators}
    ordered = [by_id[id_] for id_ in check_tree(source, ids, [parents.get(id_) for id_ in ids])]
    rows = [_stage(source, operator, parents.get(operator.id)) for operator in ordered]
    history = [series("queue_size", op.sizes, "items", op.id) for op in ordered]
    frames = {
        "stages": pl.DataFrame(rows, schema=schema.SCHEMA),
        "counters": pl.concat(history),
    }
    return Reading(source=source.path, tables=frames, part=layout)


def _stage(source: Source, operator: Operator, parent: int | None) -> dict[str, object]:
    usage, interval = operator.usage, operator.interval_ms
    if operator.sizes and operator.capacity:
        usage = sum(operator.sizes) / len(operator.sizes) / operator.capacity
    if usage is not None and not 0 <= usage <= 2:
        # Slightly above 1 is tolerated; a percentage or a damaged figure is not.
        raise source.error(f"operator {operator.id}'s queue use, {usage:g}, is not between 0 and 1")
    return {
        "id": operator.id,
        "parent": parent,
        "name": operator.name,
        "workers": operator.workers,
        "capacity": operator.capacity,
        "usage": usage,
        "interval_ns": round(interval * NS_PER["ms"]) if interval and 0 < interval < 1e9 else None,
    }
