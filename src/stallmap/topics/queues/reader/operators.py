"""The operator tree and its queues: `pipeline_profiling_N.json`, and the raw CSV made from it."""

import re
from dataclasses import replace
from typing import TypeVar

import msgspec
import polars as pl

from stallmap.io import delimited
from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.readers.base import Context
from stallmap.topics.queues.reader import rows
from stallmap.topics.queues.reader.rows import Operator, Whole

T = TypeVar("T")
_CSV_COLUMNS = ("op_id", "op_type", "output_queue_usage_rate", "parent_id")


class _Queue(msgspec.Struct):
    size: list[float] | None = None
    length: Whole | None = None


class _Metrics(msgspec.Struct):
    output_queue: _Queue | None = None


class _Operator(msgspec.Struct):
    op_id: Whole
    op_type: str
    num_workers: Whole | None = None
    children: list[Whole] | None = None
    metrics: _Metrics | None = None


class _Pipeline(msgspec.Struct):
    op_info: list[_Operator]
    sampling_interval: float | None = None


def is_json(head: str) -> bool:
    # Keys are sorted, so a long first queue pushes `op_type` beyond the head.
    keys = r'"op_info"\s*:\s*\[\s*(?:\]|\{[^{}]*"(?:op_type|num_workers|metrics)")'
    return head.lstrip().startswith("{") and re.search(keys, head) is not None


def read_json(source: Source, context: Context) -> Reading:
    pipeline = rows.decode(source, _Pipeline)
    operators = []
    for entry in pipeline.op_info:
        queue = (entry.metrics and entry.metrics.output_queue) or _Queue()
        operators.append(
            Operator(
                id=entry.op_id,
                name=entry.op_type,
                children=entry.children or (),
                workers=entry.num_workers,
                capacity=queue.length,
                interval_ms=pipeline.sampling_interval,
                sizes=queue.size or (),
            )
        )
    return rows.pipeline_reading(source, "pipeline", operators)


def is_csv(head: str) -> bool:
    lines = [line[:2000] for line in head[:8000].split("\n")[:20]]
    columns = (*_CSV_COLUMNS, "output_queue_size", "children_id")
    header = delimited.find_header(lines, columns, least=4)
    return header is not None and not head.lstrip().startswith(("{", "["))


def read_csv(source: Source, context: Context) -> Reading:
    table = delimited.read_table(source, _CSV_COLUMNS)
    for column in ("op_id", "op_type"):
        table.reject(column, table.text(column).is_null(), "is blank")
    ids, parents = (_whole(table, column) for column in ("op_id", "parent_id"))
    rows.check_tree(source, ids, parents)
    children = _children(source, table, ids, parents)
    sizes = [_list(cell, list[float]) for cell in table.text("output_queue_size")]
    columns = {
        "name": table.text("op_type"),
        "workers": _whole(table, "num_workers"),
        "capacity": _whole(table, "output_queue_length"),
        "usage": table.number("output_queue_usage_rate"),
        "interval_ms": table.number("sample_interval"),
    }
    operators = [
        Operator(id=ids[row], children=children[row], sizes=sizes[row] or (), **cells)
        for row, cells in enumerate(pl.DataFrame(columns).iter_rows(named=True))
    ]
    # A spreadsheet cuts a long cell short, and the usage beside it is still right.
    lost = [line for line, samples in zip(table.lines, sizes, strict=True) if samples is None]
    warnings = [f"the queue samples on line {line} are cut off or damaged" for line in lost]
    reading = rows.pipeline_reading(source, "raw", operators)
    return replace(reading, warnings=tuple(warnings), skipped_records=len(lost))


def _whole(table: delimited.TextTable, column: str) -> list[int]:
    values = table.integer(column)
    table.reject(column, (values < 0) | (values >= 2**31), "is out of range")
    return values.to_list()


def _children(
    source: Source, table: delimited.TextTable, ids: list[int], parents: list[int]
) -> list[list[int]]:
    """Each row's inputs. The file says it twice, and a lost row shows as a disagreement."""
    implied: dict[int, list[int]] = {id_: [] for id_ in ids}
    for id_, parent in zip(ids, parents, strict=True):
        implied.get(parent, []).append(id_)
    if not table.has("children_id"):
        return list(implied.values())
    stated = [_list(cell, list[int]) for cell in table.text("children_id")]
    table.reject("children_id", pl.Series([own is None for own in stated]), "is not a list of ids")
    for id_, own, line in zip(ids, stated, table.lines, strict=True):
        if missing := set(own or ()) - set(ids):
            raise source.error(
                f"operator {id_} reads operator {min(missing)}, which is missing", line
            )
        if sorted(own or ()) != sorted(implied[id_]):
            raise source.error(
                f"operator {id_} lists the children {own}, but is the parent of {implied[id_]}: "
                "the tree has a cycle or a wrong id",
                line,
            )
    return [own or [] for own in stated]


def _list(cell: str | None, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(cell or "[]", type=shape)
    except msgspec.MsgspecError:
        return None
