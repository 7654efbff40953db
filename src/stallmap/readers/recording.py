"""The counters and probe files that `record` writes beside its traces
(model/recording_format.py)."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import msgspec
import polars as pl

from stallmap.io.source import Source
from stallmap.model import recording_format
from stallmap.model.reading import Reading
from stallmap.model.recording_format import (
    Entry,
    Gauges,
    GpuGauges,
    Header,
    Noted,
    ProbeHeader,
    Remark,
    Samples,
    Step,
)
from stallmap.model.tables import counters, samples, steps
from stallmap.model.tables.facts import Facts
from stallmap.model.units import counted
from stallmap.readers.base import Context

_HEADER = re.compile(r'\s*\{[^\n]{0,2000}?"entry"\s*:\s*"stallmap-(?:counters|probe)"')
_HEADERS = msgspec.json.Decoder(Header | ProbeHeader, strict=False)


class _Versioned(msgspec.Struct):
    version: int


def sniff(source: Source) -> bool:
    return bool(_HEADER.match(source.head))


def read(source: Source, context: Context) -> list[Reading]:
    lines = [(number, line) for number, line in enumerate(source.lines(), 1) if line.strip()]
    header = _header(source, *lines[0])
    decoder = msgspec.json.Decoder(recording_format.AnyEntry, strict=False)
    entries, damaged = [], []
    for number, line in lines[1:]:
        try:
            entries.append(decoder.decode(line))
        except (msgspec.DecodeError, UnicodeError):
            damaged.append(number)
    warnings = [entry.text for entry in entries if isinstance(entry, Remark)]
    if damaged:
        lost = counted(len(damaged), "damaged or cut-off line")
        warnings.append(f"skipped {lost}, first line {damaged[0]}")
    reading = Reading(
        source=source.path, warnings=tuple(warnings), skipped_records=len(damaged), companion=True
    )
    if isinstance(header, ProbeHeader):
        return [_of_rank(reading, header, entries)]
    return [_of_machine(reading, header, entries)]


def _of_machine(reading: Reading, header: Header, entries: Sequence[Entry]) -> Reading:
    readings = [entry for entry in entries if isinstance(entry, Gauges | GpuGauges)]
    gauges = [
        (name, entry.time_ns, value, header.units.get(name), getattr(entry, "device", None))
        for entry in readings
        for name, value in entry.values.items()
    ]
    timed = [msgspec.structs.astuple(entry) for entry in entries if isinstance(entry, Step)]
    columns = {
        name: counters.SCHEMA[name] for name in ("name", "time_ns", "value", "unit", "device")
    }
    step_columns = {name: steps.SCHEMA[name] for name in Step.__struct_fields__}
    position = pl.when(pl.col("device").is_not_null()).then(pl.col("time_ns").rank("dense") - 1)
    return replace(
        reading,
        tables={
            "counters": pl.DataFrame(gauges, columns, orient="row").with_columns(sample=position),
            "steps": pl.DataFrame(timed, step_columns, orient="row"),
        },
        facts={"machine_cores": header.cores, "machine_memory_bytes": header.memory_bytes},
    )


def _of_rank(reading: Reading, header: ProbeHeader, entries: Sequence[Entry]) -> Reading:
    rows = [
        row
        for entry in entries
        if isinstance(entry, Samples)
        for row in _sample_rows(header.rank, entry)
    ]
    table = pl.DataFrame(rows, samples.SCHEMA, orient="row").sort("worker", "time_ns")
    noted = {
        name: value
        for entry in entries
        if isinstance(entry, Noted)
        for name, value in entry.values.items()
    }
    return replace(reading, tables={"samples": table}, facts=cast(Facts, noted), rank=header.rank)


def _sample_rows(rank: int, entry: Samples) -> list[tuple[object, ...]]:
    thread = samples.TRAINING if entry.worker is None else samples.WORKER
    innermost = entry.frames[-1] if entry.frames else (None, None, None)
    stack = "\n".join(samples.frame_text(*frame) for frame in entry.frames) or None
    place = (*innermost, entry.callee, entry.leaf, stack)
    lags = entry.lags if len(entry.lags) == len(entry.times) else [None] * len(entry.times)
    looks = zip(entry.times, lags, strict=True)
    return [(rank, thread, entry.worker, *time, *place, lag) for time, lag in looks]


def _header(source: Source, number: int, line: str) -> Header | ProbeHeader:
    try:
        # The version comes first, since a later one may lay out the rest differently.
        version = msgspec.json.decode(line, type=_Versioned, strict=False).version
        if version > recording_format.VERSION:
            cause = f"it has format version {version}, and this stallmap reads up to"
            raise source.error(f"{cause} {recording_format.VERSION}; upgrade stallmap", number)
        header: Header | ProbeHeader = _HEADERS.decode(line)
        return header
    except (msgspec.DecodeError, UnicodeError) as error:
        raise source.error(f"its header is damaged: {error}", number) from error
