"""The files of one job's hosts, as the ranks of one run. A file does not state its rank."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from stallmap.model.reading import Reading


def as_ranks(readings: list[Reading]) -> list[Reading]:
    """Profiles that were recorded at the same time are one job, numbered in order of name."""
    jobs: list[list[Reading]] = []
    until = 0
    for reading in sorted(readings, key=_recording):
        start, stop = _recording(reading)
        # Two profiles that begin in the same nanosecond are copies, or have no wall clock.
        if not jobs or start >= until or start == _recording(jobs[-1][-1])[0]:
            jobs.append([])
        jobs[-1].append(reading)
        until = max(until, stop)
    ranked = {
        reading.source: _as_rank(reading, rank, job[0].source)
        for job in jobs
        if len(job) > 1
        for rank, reading in enumerate(sorted(job, key=_natural_order))
    }
    return [ranked.get(reading.source, reading) for reading in readings]


def _recording(reading: Reading) -> tuple[int, int]:
    start, stop = (reading.facts.get(key) for key in ("recording_start_ns", "recording_stop_ns"))
    return (start, stop) if isinstance(start, int) and isinstance(stop, int) else (0, 0)


def _natural_order(reading: Reading) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), reading.source)


def _as_rank(reading: Reading, rank: int, job: str) -> Reading:
    tables = {name: _numbered(rows, rank) for name, rows in reading.tables.items()}
    parts = (
        replace(part, rank=rank, load=partial(_load, part.load, rank)) for part in reading.ranks
    )
    return replace(reading, tables=tables, ranks=tuple(parts), rank=rank, job=job)


def _load(load: Callable[[], pl.DataFrame], rank: int) -> pl.DataFrame:
    return _numbered(load(), rank)


def _numbered(rows: pl.DataFrame, rank: int) -> pl.DataFrame:
    return rows.with_columns(rank=pl.lit(rank, pl.Int32)) if "rank" in rows.columns else rows
