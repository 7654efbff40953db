"""The machine counters that `record` writes beside its traces (model/recording_format.py)."""

import re

import msgspec
import polars as pl

from stallmap.io.source import Source
from stallmap.model import recording_format
from stallmap.model.reading import Reading
from stallmap.model.recording_format import Gauges, Header, Remark, Step
from stallmap.model.tables import counters, steps
from stallmap.model.units import counted
from stallmap.readers.base import Context

_HEADER = re.compile(r'\s*\{[^\n]{0,2000}?"entry"\s*:\s*"stallmap-counters"')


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
    gauges = [
        (name, entry.time_ns, value, header.units.get(name))
        for entry in entries
        if isinstance(entry, Gauges)
        for name, value in entry.values.items()
    ]
    timed = [msgspec.structs.astuple(entry) for entry in entries if isinstance(entry, Step)]
    columns = {name: counters.SCHEMA[name] for name in ("name", "time_ns", "value", "unit")}
    step_columns = {name: steps.SCHEMA[name] for name in Step.__struct_fields__}
    tables = {
        "counters": pl.DataFrame(gauges, columns, orient="row"),
        "steps": pl.DataFrame(timed, step_columns, orient="row"),
    }
    return [
        Reading(
            source=source.path,
            tables=tables,
            facts={"machine_cores": header.cores, "machine_memory_bytes": header.memory_bytes},
            warnings=tuple(warnings),
            skipped_records=len(damaged),
            companion=True,
        )
    ]


def _header(source: Source, number: int, line: str) -> Header:
    try:
        # The version comes first, since a later one may lay out the rest differently.
        version = msgspec.json.decode(line, type=_Versioned, strict=False).version
        if version > recording_format.VERSION:
            cause = f"it has format version {version}, and this stallmap reads up to"
            raise source.error(f"{cause} {recording_format.VERSION}; upgrade stallmap", number)
        return msgspec.json.decode(line, type=Header, strict=False)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise source.error(f"its header is damaged: {error}", number) from error
