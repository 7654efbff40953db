"""`minddata_pipeline_summary_N`: rounded means per operator, as JSON or as a transposed CSV.

Its `bottleneck_warning` and batch times are not read, because they are usually wrong.
"""

import re
from dataclasses import replace

import msgspec
import polars as pl

from stallmap.io import delimited, numbers
from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.readers.base import Context
from stallmap.topics.queues.reader import rows
from stallmap.topics.queues.reader.rows import Operator, Whole

_IDS_ROW = re.compile(r'^[ "]*op_ids[ "]*([,;\t|])', re.MULTILINE | re.IGNORECASE)


class _Summary(msgspec.Struct):
    op_ids: list[Whole]
    op_names: list[str]
    num_workers: list[Whole]
    queue_utilization_pct: list[float]
    children_ids: list[list[Whole]]
    avg_cpu_pct: list[float] = []


def is_summary(head: str) -> bool:
    start = head[:20_000].lower()
    laid_out = start.lstrip().startswith("{") or _IDS_ROW.search(start) is not None
    return laid_out and all(key in start for key in ("op_ids", "op_names", "queue_utilization_pct"))


def read_summary(source: Source, context: Context) -> Reading:
    ids_row = _IDS_ROW.search(source.head)
    summary = _from_csv(source, ids_row[1]) if ids_row else rows.decode(source, _Summary)
    columns = (summary.op_names, summary.num_workers, summary.queue_utilization_pct)
    if any(len(column) != len(summary.op_ids) for column in (*columns, summary.children_ids)):
        raise source.error("its lists differ in length, so it is cut off or damaged")
    operators: list[Operator] = []
    claimed: set[int] = set()
    for id_, name, workers, percent, children in zip(
        summary.op_ids, *columns, summary.children_ids, strict=True
    ):
        # An operator without a queue repeats the children that its parent already lists.
        if percent >= 0 or claimed.isdisjoint(children):
            usage = percent / 100 if percent >= 0 else None
            operators.append(
                Operator(id=id_, name=name, children=children, workers=workers, usage=usage)
            )
            claimed.update(children)
    reading = rows.pipeline_reading(source, "summary", operators)
    cpu = [
        rows.series("stage_cpu", [percent], "%", id_).with_columns(statistic=pl.lit("avg"))
        for id_, percent in zip(summary.op_ids, summary.avg_cpu_pct, strict=False)
        if percent >= 0
    ]
    counters = pl.concat([reading.tables["counters"], *cpu], how="diagonal")
    return replace(reading, tables={**reading.tables, "counters": counters})


def _from_csv(source: Source, delimiter: str) -> _Summary:
    split = (delimited.split_line(line, delimiter) for line in source.lines())
    cells = {row[0].lower(): list(filter(None, row[1:])) for row in split if row}
    fields: dict[str, object] = dict(cells)
    for key in {"queue_utilization_pct", "avg_cpu_pct"} & set(cells):
        column = pl.Series(cells[key], dtype=pl.String)
        fields[key] = numbers.parse(column, numbers.infer_decimal([column])).to_list()
    try:
        fields["children_ids"] = [
            msgspec.json.decode(cell) for cell in cells.get("children_ids", ())
        ]
        return msgspec.convert(fields, _Summary, strict=False)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise source.error(f"it is cut off or damaged ({error})") from error
