"""The marks on a Parquet export, which its writer and its reader share.

An export is a folder with one file a table. Each file's Parquet metadata holds an `ExportMark`, so
that any one of them is a valid input under any name. docs/formats/exports.md has the details.
"""

import msgspec

from stallmap.model.reading import SourceSummary

METADATA_KEY = "stallmap"
VERSION = 1
FIRST_TABLES = (
    "spans",
    "steps",
    "collectives",
    "ops",
    "timings",
    "stages",
    "trials",
    "counters",
    "features",
    "facts",
)
"""The tables that an export of any version has."""


class ExportMark(msgspec.Struct, frozen=True):
    version: int
    table: str
    stored_rows: int | None = None
    """Rows after these were derived from spans, and are derived again on reading."""
    warnings: list[str] = []
    sources: list[SourceSummary] = []
    """The files that the export was made from. Like `warnings`, only in the `facts` file."""
    export: str | None = None
    """The same in all files of one export. The first release wrote none."""
