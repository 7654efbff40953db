"""Join readings into a profile."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from stallmap.ingest.runs import group_runs, run_names
from stallmap.io.scratch import Scratch
from stallmap.model import tables
from stallmap.model.errors import InputError
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.model.reading import Reading, SkippedFile, SourceSummary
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
    frames: dict[str, list[pl.DataFrame]] = {}
    ranks: list[RankSpans] = []
    for name, run in zip(run_names(runs), runs, strict=True):
        for reading in run.readings:
            ranks.extend(replace(part, run=name) for part in reading.ranks)
            for table, frame in {**reading.tables, "facts": _facts(reading)}.items():
                if frame.height:
                    frames.setdefault(table, []).append(_labelled(table, frame, name, reading))
    lost: Counter[tuple[str, str]] = Counter()
    for form, reading in readings:
        lost[reading.source, form] += reading.skipped_records
    return Profile(
        {table: pl.concat(parts) for table, parts in frames.items()},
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


def _labelled(table: str, frame: pl.DataFrame, run: str, reading: Reading) -> pl.DataFrame:
    source = pl.lit(reading.source)
    if "source" in frame.columns:
        source = pl.col("source").fill_null(source)
    labelled = frame.with_columns(run=pl.lit(run), source=source)
    return tables.timings.pack(labelled) if table == "timings" else tables.conform(table, labelled)
