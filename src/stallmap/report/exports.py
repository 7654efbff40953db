"""A profile's tables as a folder of Parquet or CSV files."""

import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import msgspec
import polars as pl
from msgspec.structs import replace

from stallmap.io.atomic import atomic_folder
from stallmap.io.scratch import temporary_folder
from stallmap.model import tables
from stallmap.model.export_format import METADATA_KEY, VERSION, ExportMark
from stallmap.model.profile import Profile, plain_text
from stallmap.report.spreadsheet import write_csv


def write_parquet(profile: Profile, folder: str) -> None:
    export = secrets.token_hex(8)
    with atomic_folder(folder) as scratch:
        for name in tables.SCHEMAS:
            with (scratch / f"{name}.parquet").open("wb") as out:
                _write_table(profile, ExportMark(VERSION, name, export=export), out)


def write_csvs(profile: Profile, folder: str) -> None:
    with atomic_folder(folder) as scratch:
        for name in tables.SCHEMAS:
            parts: Iterable[pl.DataFrame] = (
                profile.iter_spans() if name == "spans" else [profile.table(name)]
            )
            with (scratch / f"{name}.csv").open("wb") as out:
                write_csv(tables.empty(name), out)
                for part in parts:
                    write_csv(part, out, header=False)


def _write_table(profile: Profile, mark: ExportMark, out: IO[bytes]) -> None:
    if (name := mark.table) == "spans":
        _write_spans(profile, mark, out)
        return
    if name == "facts":
        mark = replace(mark, warnings=[*profile.warnings], sources=[*profile.sources])
    else:
        mark = replace(mark, stored_rows=profile.stored(name).height)
    profile.table(name).write_parquet(out, metadata=_metadata(mark))


def _write_spans(profile: Profile, mark: ExportMark, out: IO[bytes]) -> None:
    """Through a file for each rank, so that only one rank is ever in memory."""
    with temporary_folder() as folder:
        parts = []
        for index, spans in enumerate(profile.iter_spans()):
            parts.append(Path(folder, str(index)))
            spans.write_parquet(parts[-1], compression="lz4")
        none = plain_text(tables.empty("spans")).lazy()
        rows = pl.scan_parquet(parts, glob=False) if parts else none
        rows.sink_parquet(out, metadata=_metadata(mark))


def _metadata(mark: ExportMark) -> dict[str, str]:
    return {METADATA_KEY: msgspec.json.encode(mark).decode()}
