"""Records of single batches: on the host's side of the device queue, and on the device's."""

import re

import polars as pl

from stallmap.io.source import Source
from stallmap.model import tables
from stallmap.model.reading import Reading
from stallmap.model.units import NS_PER, counted
from stallmap.readers.base import Context

_GAP = r"[ \t,;]+"
_N = r"-?[0-9]{1,12}"
# `0 KIND BATCH MS [STAMP]` is a time, and `1 CAPACITY BATCH SIZE [STAMP]` the queue's state.
_HOST = (
    rf"^\s*(?P<type>[01]){_GAP}(?P<extra>{_N}){_GAP}(?P<sample>{_N}){_GAP}(?P<value>{_N})"
    rf"(?:{_GAP}(?P<stamp>[0-9]{{1,13}}))?\s*$"
)
_DEVICE = (
    rf"^\s*GetNext[^ \t,;]*{_GAP}(?P<start>[0-9]{{1,19}}){_GAP}(?P<end>[0-9]{{1,19}})"
    rf"{_GAP}(?P<size>{_N})\s*$"
)
_TIMES = {0: "batch_fetch", 1: "batch_push", 2: "batch_total"}


def is_host_queue(head: str) -> bool:
    # Rows of five integers are common, so the batch numbers and kinds must fit as well.
    records = [(int(found[1]), int(found[2]), int(found[3])) for found in _leading(head, _HOST)]
    kinds = {extra for type_, extra, _ in records if type_ == 0}
    capacities = {extra for type_, extra, _ in records if type_ == 1}
    batches = [batch for *_, batch in records]
    in_order = batches == sorted(batches) and len(set(records)) == len(records)
    return len(capacities) == 1 and kinds <= set(_TIMES) and in_order and batches[0] >= 1


def read_host_queue(source: Source, context: Context) -> Reading:
    records, lost = _records(source, _HOST)
    if records["stamp"].null_count() < records.height:
        # A line that ends early has lost its stamp or part of it, and may have lost more.
        digits = pl.col("stamp").cast(pl.String).str.len_bytes()
        whole = records.filter(digits >= digits.shift().fill_null(0))
        records, lost = whole, lost + records.height - whole.height
    records = records.with_columns(time_ns=pl.col("stamp").cast(pl.Float64) * NS_PER["ms"])
    records = records.with_columns(pl.col("time_ns").cast(pl.Int64, strict=False))
    times = records.filter(pl.col("type") == 0, pl.col("extra").is_in(list(_TIMES)))
    states = records.filter(pl.col("type") == 1)
    name = pl.col("extra").replace_strict(_TIMES, return_dtype=pl.String)
    gauges = [
        _gauge(times, name, pl.col("value").cast(pl.Float64) * NS_PER["ms"], "ns"),
        _gauge(states, pl.lit("host_queue_size"), pl.col("value"), "items"),
        _gauge(states.head(1), pl.lit("host_queue_capacity"), pl.col("extra"), "items"),
    ]
    # An iterator pushes nothing, which tells the two files apart when they have been renamed.
    pushes = times.filter(pl.col("extra") == 1, pl.col("value") > 0).height
    layout = "device_queue" if pushes or "device_queue" in source.name.lower() else "iterator"
    return _reading(source, layout, gauges, lost + records.height - times.height - states.height)


def is_device_queue(head: str) -> bool:
    return bool(_leading(head, _DEVICE))


def read_device_queue(source: Source, context: Context) -> Reading:
    records, lost = _records(source, _DEVICE)
    unit = context.options.unit or ("ns" if "getnext" in source.name.lower() else "us")
    waits = records.filter(pl.col("end") >= pl.col("start")).with_columns(
        sample=pl.int_range(1, pl.len() + 1),
        time_ns=(pl.col("end").cast(pl.Int128) * NS_PER[unit]).cast(pl.Int64, strict=False),
    )
    wait = (pl.col("end") - pl.col("start")).cast(pl.Float64) * NS_PER[unit]
    gauges = [
        _gauge(waits, pl.lit("device_wait"), wait, "ns"),
        _gauge(waits, pl.lit("device_queue_size"), pl.col("size"), "items"),
    ]
    return _reading(source, "get_next", gauges, lost + records.height - waits.height)


def _leading(head: str, pattern: str) -> list[re.Match[str]]:
    """The first lines' matches, or none unless most of those lines match."""
    lines = [line for line in head[:4000].split("\n")[:40] if line.strip()]
    found = [match for line in lines if (match := re.match(pattern, line))]
    return found if len(found) > len(lines) / 2 else []


def _records(source: Source, pattern: str) -> tuple[pl.DataFrame, int]:
    lines = pl.Series("line", source.lines(), dtype=pl.String)
    lines = lines.filter(lines.str.contains(r"\S"))
    fields = lines.str.extract_groups(pattern).struct.unnest().cast(pl.Int64, strict=False)
    records = fields.drop_nulls(fields.columns[0])
    return records, len(lines) - records.height


def _gauge(records: pl.DataFrame, name: pl.Expr, value: pl.Expr, unit: str) -> pl.DataFrame:
    gauge = records.with_columns(name=name, value=value, unit=pl.lit(unit))
    return tables.conform("counters", gauge.select("sample", "time_ns", "name", "value", "unit"))


def _reading(source: Source, layout: str, gauges: list[pl.DataFrame], lost: int) -> Reading:
    return Reading(
        source=source.path,
        tables={"counters": pl.concat(gauges)},
        part=layout,
        warnings=(f"{counted(lost, 'line')} could not be read",) if lost else (),
        skipped_records=lost,
    )
