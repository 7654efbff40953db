"""The file in which `record` keeps the time of each of a rank's steps, to the end of the job."""

import re
from typing import Annotated

import msgspec
import polars as pl

from stallmap.io import long_logs
from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.readers.base import Context
from stallmap.topics.history.reader.scan import LogFacts
from stallmap.topics.history.schema import SCHEMA

VERSION = 1
_HEADER = re.compile(r'\s*(\{[^\n]{0,500}?"stallmap_steps"\s*:[^\n]*)')
_Amount = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _Header(msgspec.Struct):
    stallmap_steps: int
    rank: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None


class _Step(msgspec.Struct):
    step: Annotated[int, msgspec.Meta(ge=0, lt=2**40)]
    end_ns: _Amount
    duration_ns: _Amount
    profiled: bool = False


def sniff(source: Source) -> bool:
    return bool(_HEADER.match(source.head))


def read(source: Source, context: Context) -> list[Reading]:
    header, decoder = _header(source), msgspec.json.Decoder(_Step, strict=False)
    columns = {name: SCHEMA[name] for name in ("step", "end_ns", "step_ns", "profiled")}
    frames, damaged = [], 0
    for block in long_logs.blocks(source):
        steps = []
        for line in filter(bytes.strip, block.splitlines()):
            try:
                steps.append(msgspec.structs.astuple(decoder.decode(line)))
            except (msgspec.DecodeError, UnicodeError):
                damaged += b'"stallmap_steps"' not in line
        frames.append(pl.DataFrame(steps, columns, orient="row"))
    rows = pl.concat(frames).filter(pl.col("step").diff().fill_null(1) != 0)
    rows = rows.with_columns(
        pl.col("step_ns").replace(0, None),
        rank=pl.lit(header.rank, pl.Int32),
        attempt=(pl.col("step").diff() < 0).fill_null(False).cum_sum(),
        steps=1,
        timed_steps=1,
    )
    facts: LogFacts = {"log_dialect": "stallmap record"}
    return [
        Reading(
            source=source.path,
            tables={"history": rows},
            facts=facts if rows.height else {},
            skipped_records=damaged,
            companion=True,
        )
    ]


def _header(source: Source) -> _Header:
    try:
        header = msgspec.json.decode(
            source.head.lstrip().partition("\n")[0], type=_Header, strict=False
        )
    except msgspec.DecodeError as error:
        raise source.error(f"its header is damaged: {error}", 1) from error
    if header.stallmap_steps > VERSION:
        cause = f"it has format version {header.stallmap_steps}, and this stallmap reads up to"
        raise source.error(f"{cause} {VERSION}; upgrade stallmap", 1)
    return header
