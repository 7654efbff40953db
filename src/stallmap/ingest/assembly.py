"""Join readings into a profile."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from stallmap.ingest.runs import group_runs, run_names
from stallmap.io.scratch import Scratch
from stallmap.model import tables
from stallmap.model.columns import beside
from stallmap.model.errors import InputError
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.model.reading import Reading, SkippedFile, SourceSummary


def assemble(
    readings: Sequence[tuple[str, Reading]],
    skipped: Sequence[SkippedFile] = (),
    errors: Sequence[InputError] = (),
    scratch: Scratch | None = None,
) -> Profile:
    """The profile of `(format, reading)` pairs."""
    notices = [Notice.at(read.source, said) for _, read in readings for said in read.warnings]
    notices += [
        Notice(f"{error.cause}; the file is left out", place=error.place) for error in errors
    ]
    runs = group_runs([reading for _, reading in readings if reading.run != ""], notices.append)
    named = [
        (name, reading)
        for name, run in zip(run_names(runs), runs, strict=True)
        for reading in run.readings
    ]
    ranks = [replace(part, run=name) for name, reading in named for part in reading.ranks]
    names = dict.fromkeys(table for _, reading in named for table in (*reading.tables, "facts"))
    stored = {table: rows for table in names if (rows := _joined(table, named)) is not None}
    lost: Counter[tuple[str, str]] = Counter()
    for form, reading in readings:
        lost[reading.source, form] += reading.skipped_records
    return Profile(
        stored,
        ranks,
        sources=[SourceSummary(path, form, count) for (path, form), count in lost.items()],
        notices=list(dict.fromkeys(notices)),
        skipped=[*skipped, *map(SkippedFile.of, errors)],
        keep_alive=scratch,
    )


def _facts(reading: Reading) -> pl.DataFrame:
    known = {name: str(value) for name, value in reading.facts.items() if value is not None}
    columns = {"rank": [reading.rank] * len(known), "name": [*known], "value": [*known.values()]}
    own = pl.DataFrame(columns, schema=tables.SCHEMAS["facts"])
    if "facts" not in reading.tables:
        return own
    return pl.concat([tables.conform("facts", reading.tables["facts"]), own], how="diagonal")


def _joined(table: str, named: Sequence[tuple[str, Reading]]) -> pl.DataFrame | None:
    """The rows of all readings, with their `run` and `source`. None without any."""
    frames, origins = [], []
    for run, reading in named:
        frame = _facts(reading) if table == "facts" else reading.tables.get(table)
        if frame is not None and frame.height:
            frames.append(_conformed(table, frame))
            origins.append((run, reading.source))
    if not frames:
        return None
    rows = pl.concat(frames, how="diagonal", rechunk=len(frames) > 1)
    runs, sources = beside(frames, pl.DataFrame(origins, tables.ORIGIN, orient="row"))
    if "source" in rows.columns:
        sources = rows["source"].cast(pl.String).fill_null(sources)
    return pl.DataFrame([runs, sources, *rows.drop(tables.ORIGIN, strict=False)])


def _conformed(table: str, frame: pl.DataFrame) -> pl.DataFrame:
    return tables.timings.pack(frame) if table == "timings" else tables.conform(table, frame)
