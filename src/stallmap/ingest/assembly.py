"""Join readings into a profile."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby

import polars as pl

from stallmap.ingest.runs import Run, group_runs, run_names
from stallmap.io.scratch import Scratch
from stallmap.model import tables
from stallmap.model.columns import NONE, repeated_rows
from stallmap.model.errors import InputError
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.model.reading import Reading, SkippedFile, SourceSummary
from stallmap.model.stacks import runs_of
from stallmap.model.trace import RankSpans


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
    by_name = list(zip(run_names(runs), runs, strict=True))
    named = [(name, reading) for name, run in by_name for reading in run.readings]
    ranks = [replace(part, run=name) for name, run in by_name for part in _in_order(run)]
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


def _in_order(run: Run) -> list[RankSpans]:
    """Analyses would otherwise each sort a copy of all the ranks' rows."""
    parts = (part for reading in run.readings for part in reading.ranks)
    return sorted(parts, key=lambda part: NONE if part.rank is None else part.rank)


def _facts(readings: Sequence[Reading]) -> Iterator[tuple[pl.DataFrame, list[int]]]:
    """As `runs_of` gives them. A reading's own table comes before its `facts`."""
    for has_table, alike in groupby(readings, lambda own: "facts" in own.tables and id(own)):
        run = list(alike)
        known = [
            [(own.rank, name, str(value)) for name, value in own.facts.items() if value is not None]
            for own in run
        ]
        frame = pl.DataFrame([*chain(*known)], tables.SCHEMAS["facts"], orient="row")
        if has_table:
            frame = pl.concat(
                [tables.conform("facts", run[0].tables["facts"]), frame], how="diagonal"
            )
        yield frame, [frame.height] if has_table else [*map(len, known)]


def _joined(table: str, named: Sequence[tuple[str, Reading]]) -> pl.DataFrame | None:
    """The rows of all readings, with their `run` and `source`. None without any."""
    if table == "facts":
        runs = list(_facts([reading for _, reading in named]))
    else:
        named = [(run, reading) for run, reading in named if len(reading.tables.get(table, ()))]
        sets = [reading.tables for _, reading in named]
        if table == "timings":
            sets = [{table: tables.timings.pack(own[table])} for own in sets]
        runs = list(runs_of(sets, table))
    counts = [rows for _, own in runs for rows in own]
    frames = [f if table == "timings" else tables.conform(table, f) for f, _ in runs if f.height]
    if not frames:
        return None
    rows = pl.concat(frames, how="diagonal", rechunk=len(frames) > 1)
    origins = [(run, reading.source) for run, reading in named]
    origin = repeated_rows(pl.DataFrame(origins, tables.ORIGIN, orient="row"), counts)
    if "source" in rows.columns:
        origin = origin.with_columns(
            source=rows["source"].cast(pl.String).fill_null(origin["source"])
        )
    return origin.hstack(rows.drop(tables.ORIGIN, strict=False))
