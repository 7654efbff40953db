"""The section that lists the files that a page was made from."""

import os

import polars as pl

from stallmap.model.units import counted
from stallmap.report.blocks import Column, Section, Table
from stallmap.report.summary import Page


def inputs_section(page: Page) -> list[Section]:
    """Those that lost records come first, then those that could not be read."""
    if not page.sources:
        return []
    read = sorted(page.sources, key=lambda source: -source.skipped_records)
    left = sorted(page.skipped, key=lambda file: not file.failed)
    rows = [
        *((source.path, source.format, source.skipped_records) for source in read),
        *((file.path, f"left out: {file.reason}", None) for file in left),
    ]
    # A path need not be valid Unicode.
    rows = [(_valid(path), _valid(read_as), lost) for path, read_as, lost in rows]
    folder = "".join(os.path.commonprefix([path for path, *_ in rows]).rpartition("/")[:2])  # noqa: RUF071
    rows = [(path.removeprefix(folder), read_as, lost) for path, read_as, lost in rows]
    schema = {"path": pl.String, "format": pl.String, "lost": pl.Int64}
    columns = [
        Column("path", "File"),
        Column("format", "Read as"),
        Column("lost", "Skipped records", "count"),
    ]
    note = (
        f"{counted(len(read), 'file')} read and {len(left):,} left out"
        + f", in {folder}" * bool(folder)
        + "."
    )
    table = Table("Files", pl.DataFrame(rows, schema, orient="row"), columns, note)
    return [Section("inputs", "Inputs", [table])]


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()
