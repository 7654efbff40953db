"""One file through its reader, with its spans split by rank."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import polars as pl

from stallmap.io.compression import check_growth
from stallmap.io.source import Source
from stallmap.model import tables
from stallmap.model.errors import StallmapError
from stallmap.model.options import ReadOptions
from stallmap.model.reading import Reading
from stallmap.model.topic import Format, formats, parts
from stallmap.model.trace import RankSpans, Trace
from stallmap.readers.base import Context, Reader
from stallmap.timeline.reduction import reduce_rank

_MOVED = pl.DataFrame({"id": []})
"""Stands for spans that were moved to `Reading.ranks`."""


@dataclass(frozen=True)
class Parsed:
    readings: list[Reading]

    @property
    def ranks(self) -> list[RankSpans]:
        return [part for reading in self.readings for part in reading.ranks]

    def with_ranks(self, ranks: list[RankSpans]) -> "Parsed":
        """The same file with each of `self.ranks` replaced."""
        rest = iter(ranks)
        readings = [replace(r, ranks=tuple(next(rest) for _ in r.ranks)) for r in self.readings]
        return Parsed(readings)


def reader_of(form: Format) -> Reader:
    return cast(Reader, importlib.import_module(form.reader))


def detect(source: Source, options: ReadOptions | None = None) -> list[Format]:
    """The format of a file, by its content. A job's log can have several."""
    found: list[Format] = []
    for form in formats():
        if (form.in_job_logs or not found) and _fits(reader_of(form), source, options):
            found.append(form)
            if not (form.loose or form.in_job_logs):
                break
    return found


def _fits(reader: Reader, source: Source, options: ReadOptions | None) -> bool:
    described = getattr(reader, "sniff_with", None)
    return bool(described and options and described(source, options)) or reader.sniff(source)


def parse(source: Source, context: Context) -> Parsed | None:
    """None for a file that is no profile."""
    if source.head_bytes.startswith(b"version https://git-lfs.github.com/spec/"):
        raise source.error("it is a Git LFS pointer, not the file itself; run `git lfs pull`")
    try:
        if not (forms := detect(source, context.options)):
            return None
        check_growth(source.path, source.size, source.size, source.limits)
        with source.fetched() as local:
            readings = [
                replace(reading, format=form.name)
                for form in forms
                for reading in reader_of(form).read(local, context)
            ]
            source.used_siblings |= local.used_siblings
    except StallmapError:
        raise
    except MemoryError as error:
        raise source.error("there is not enough memory to read it") from error
    except OSError as error:
        raise source.error(f"it cannot be read: {error.strerror or error}") from error
    except (Exception, pl.exceptions.PanicException) as error:
        # One strange file among a thousand must not end the analysis of the others.
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        raise source.error(f"the reader did not expect its content ({cause})") from error
    return Parsed([_by_rank(reading, source) for reading in readings])


def reduce_ranks(parsed: Parsed) -> None:
    """Fill in each rank's `reduced`, while its spans are at hand."""
    for reading in parsed.readings:
        # Otherwise the reader left the spans on disk, and their steps are in another file.
        for part in reading.ranks if "spans" in reading.tables else ():
            steps, collectives = (_rows(reading, name, part) for name in ("steps", "collectives"))
            trace = Trace(part.run, part.rank, part.load(), steps, collectives, part.reduced)
            for reducer in (reduce_rank, *parts("reducer")):
                if not (reducer.needs_times and reading.facts.get("timeline") == "sequential"):
                    trace.reduce(reducer)


def _rows(reading: Reading, table: str, part: RankSpans) -> pl.DataFrame:
    if table not in reading.tables:
        return tables.empty(table)
    rows = tables.conform(table, reading.tables[table])
    if _of_several(ranks := rows["rank"]) or part.rank not in ranks[:1].to_list():
        rows = rows.filter(pl.col("rank").eq_missing(part.rank))
    return rows


def _by_rank(reading: Reading, source: Source) -> Reading:
    reading = replace(reading, warnings=(*source.warnings, *reading.warnings))
    if "spans" not in reading.tables:
        return reading
    spans = tables.conform("spans", reading.tables["spans"])
    start, end = spans["start_ns"].min(), (spans["start_ns"] + spans["duration_ns"]).max()
    return replace(
        reading,
        period=None if end is None else cast(tuple[int, int], (start, end)),
        tables={**reading.tables, "spans": _MOVED},
        ranks=tuple(_split(reading.source, spans)),
    )


def _split(source: str, spans: pl.DataFrame) -> Iterator[RankSpans]:
    for part in spans.partition_by("rank") if _of_several(spans["rank"]) else [spans]:
        if part.height:
            yield RankSpans("", part["rank"][0], source, part.height, partial(_same, part))


def _of_several(ranks: pl.Series) -> bool:
    return ranks.min() != ranks.max() or 0 < ranks.null_count() < len(ranks)


def _same(frame: pl.DataFrame) -> pl.DataFrame:
    return frame
