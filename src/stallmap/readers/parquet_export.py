"""The files of `stallmap export --to parquet`, each of which holds one table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from stallmap.io.source import Source
from stallmap.io.text import printable_path
from stallmap.model import tables
from stallmap.model.errors import InputError
from stallmap.model.export_format import FIRST_TABLES, METADATA_KEY, VERSION, ExportMark
from stallmap.model.reading import Reading
from stallmap.model.trace import RankSpans
from stallmap.model.units import listed
from stallmap.readers.base import Context

_DAMAGE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError)


def sniff(source: Source) -> bool:
    if not source.head_bytes.startswith(b"PAR1"):
        return False
    try:
        with source.local_file() as path, path.open("rb") as stream:
            return METADATA_KEY in pl.read_parquet_metadata(stream)
    except _DAMAGE as error:
        raise source.error("it is a Parquet file that is cut off or damaged") from error


def read(source: Source, context: Context) -> list[Reading]:
    try:
        with source.local_file() as path:
            with path.open("rb") as stream:
                mark = _mark(source, pl.read_parquet_metadata(stream)[METADATA_KEY])
            # A temporary copy is gone by the time that a rank is wanted, and Polars takes only
            # names in UTF-8.
            lasting = source.remote is None and path == source.plain_path
            file = path if lasting and printable_path(str(path)) == str(path) else path.read_bytes()
        readings = list(
            _spans(source, file) if mark.table == "spans" else _rows(source, file, mark)
        )
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        raise source.error(f"the export is damaged ({cause})") from error
    # This reading belongs to no run. It lists the file, and tells `combine` that it was read.
    lost = sum(original.skipped_records for original in mark.sources)
    about = Reading(
        source=source.path,
        warnings=tuple(mark.warnings),
        skipped_records=lost,
        part=mark.table,
        job=mark.export,
        run="",
    )
    return [about, *readings]


def combine(readings: list[Reading]) -> list[Reading]:
    found = [reading.part for reading in readings if not reading.run]
    if twice := sorted({str(table) for table in found if found.count(table) > 1}):
        cause = f"its folder holds more than one export of {listed(twice)}; give each a folder"
        raise InputError(readings[0].source, cause)
    exports = {reading.job for reading in readings if not reading.run}
    if len(exports) > 1 or (None in exports and "spans" in found and _steps_stray(readings)):
        cause = "its folder holds tables of different exports; give each export a folder"
        raise InputError(readings[0].source, cause)
    if all(not reading.run for reading in readings):
        raise InputError(readings[0].source, "the table has no rows; name the export's folder")
    if missing := [table for table in FIRST_TABLES if table not in found]:
        warning = f"the rest of its export was not read: {listed(missing, 10)}"
        readings[0] = replace(readings[0], warnings=(*readings[0].warnings, warning))
    return readings


def _steps_stray(readings: list[Reading]) -> bool:
    """Without ids, tables of different exports show in steps that are not those of the spans."""
    parts = {(part.run, part.rank): part for reading in readings for part in reading.ranks}
    for reading in readings:
        steps = reading.tables.get("steps", tables.empty("steps"))
        for step in steps.drop_nulls(["start_ns", "duration_ns"]).tail(1).to_dicts():
            part = parts.get((reading.run or "", step["rank"]))
            if part is None or part.source != step["source"]:
                return True
            own = steps.filter(pl.col("rank").eq_missing(step["rank"]))
            first, last = own["start_ns"].min(), step["start_ns"] + step["duration_ns"]
            if not part.load()["start_ns"].is_between(first, last).any():
                return True
    return False


def _mark(source: Source, text: str) -> ExportMark:
    version = msgspec.json.decode(text, type=dict).get("version")
    if not isinstance(version, int) or version > VERSION:
        raise source.error(
            f"its export format is version {version}, and this stallmap reads up to {VERSION}; "
            "upgrade stallmap"
        )
    mark = msgspec.json.decode(text, type=ExportMark)
    if mark.table not in tables.SCHEMAS:
        raise source.error(f"it holds a table named {mark.table!r}; upgrade stallmap")
    return mark


def _scan(file: Path | bytes) -> pl.LazyFrame:
    return pl.scan_parquet(file, glob=False, hive_partitioning=False)


def _known(table: str, rows: pl.DataFrame) -> pl.DataFrame:
    wanted = [name for name in rows.columns if name in tables.SCHEMAS[table]]
    return tables.conform(table, rows.select("source", *wanted))


def _rows(source: Source, file: Path | bytes, mark: ExportMark) -> Iterator[Reading]:
    rows = _scan(file).slice(0, mark.stored_rows).collect()
    for (run,), part in rows.group_by("run", maintain_order=True):
        yield _reading(source, run, tables={mark.table: _known(mark.table, part)})


def _spans(source: Source, file: Path | bytes) -> Iterator[Reading]:
    """Each rank's rows lie together, so a rank is one slice of the file."""
    ranks = (
        _scan(file)
        .with_row_index()
        .group_by("run", "rank", "source")
        .agg(start=pl.col("index").min(), rows=pl.len())
        .sort("start")
        .collect(engine="streaming")
    )
    for (run,), parts in ranks.group_by("run", maintain_order=True):
        handles = tuple(
            RankSpans(run, rank, original, rows, partial(_slice, source.path, file, start, rows))
            for _, rank, original, start, rows in parts.iter_rows()
        )
        yield _reading(source, run, ranks=handles)


def _slice(path: str, file: Path | bytes, start: int, rows: int) -> pl.DataFrame:
    try:
        return _known("spans", _scan(file).slice(start, rows).collect()).drop("source")
    except _DAMAGE as error:
        raise InputError(path, "the export is damaged, or has changed since it was read") from error


def _reading(source: Source, run: str, **content: Any) -> Reading:
    return Reading(source=source.path, job=f"export {run}", run=run, **content)
