"""PRESTO's run table (`cum-df`) and machine-activity table (`cum-dstat-df`)."""

import os
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from stallmap.io import delimited
from stallmap.io.source import Source
from stallmap.model.errors import InputError
from stallmap.model.reading import Reading
from stallmap.readers.base import Context
from stallmap.topics.strategies.layout import RUN_COLUMNS, TRAFFIC
from stallmap.topics.strategies.reader.activity import read_activity
from stallmap.topics.strategies.reader.runs import read_runs

# The two tables share their settings, so each is known by what only it has. A part is enough, so
# that a file which lacks a column gets a message that names it.
_RUN_MARKS = (RUN_COLUMNS[0], "shard_cum_size_MB", *RUN_COLUMNS[5:9])
_ACTIVITY_MARKS = ("rel_time_s", *TRAFFIC)
_HEADER_LINES = 50


def sniff(source: Source) -> bool:
    return _names(source, _RUN_MARKS) or _names(source, _ACTIVITY_MARKS)


def read(source: Source, context: Context) -> list[Reading]:
    return [read_runs(source) if _names(source, _RUN_MARKS) else read_activity(source)]


def combine(readings: Sequence[Reading]) -> list[Reading]:
    """An activity table joins the run of the table whose trials it watched."""
    tables = [reading for reading in readings if "trials" in reading.tables]
    owners = {trial: table.source for table in tables for trial in table.tables["trials"]["trial"]}
    activity = [_attach(reading, owners) for reading in readings if "counters" in reading.tables]
    # A run of several files is named after its folder, which several such runs would share.
    shared = {reading.job for reading in activity} if len(tables) > 1 else set()
    parts = {path: os.path.basename(path) for path in shared if path is not None}
    named = [replace(table, job=table.source, part=parts.get(table.source)) for table in tables]
    empty = [reading for reading in readings if not reading.tables]
    if not tables and not activity:
        raise InputError(empty[0].source, "it has a header but no complete row")
    return named + activity + empty


def _names(source: Source, marks: Sequence[str]) -> bool:
    start = source.head[:16384]
    if "count" not in start.lower():
        return False
    return delimited.find_header(start.split("\n")[:_HEADER_LINES], marks, least=3) is not None


def _attach(activity: Reading, owners: dict[str, str]) -> Reading:
    trials = activity.tables["counters"]["trial"].unique(maintain_order=True)
    found = [owners.get(trial) for trial in trials]
    tables = dict(activity.tables)
    if None not in found:
        tables["facts"] = pl.DataFrame()  # the run table has the same settings
    return replace(activity, job=next(filter(None, found), None), tables=tables)
