"""An export's tables as frames, whichever of them and of their columns its release has."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Any

import polars as pl

from stallmap.io.source import Source

STRINGS = "StringIds"
"""The one table that every export has."""
_BATCH_ROWS = 50_000
_TYPES = {"integer": pl.Int64(), "text": pl.Binary()}
_CELLS = {
    "integer": "CASE typeof([{0}]) WHEN 'integer' THEN [{0}] END",
    "text": "CAST([{0}] AS BLOB)",
}
_DAMAGE = (sqlite3.Error, UnicodeError, MemoryError)


class Database:
    """Reads as much of each table as the file allows, and notes which tables were damaged."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Views and virtual tables could run queries of the file's choosing.
        stored = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        self.tables = {name for (name,) in connection.execute(stored)}
        self.damaged: list[str] = []

    def select(
        self, table: str, integers: Sequence[str] = (), texts: Sequence[str] = (), where: str = "1"
    ) -> pl.DataFrame:
        """The named columns, with null for one that is missing and for a number that is none."""
        types = {**dict.fromkeys(integers, "integer"), **dict.fromkeys(texts, "text")}
        schema = pl.Schema({name: _TYPES[kind] for name, kind in types.items()})
        frames = [pl.DataFrame(schema=schema)]
        if table in self.tables:
            batches = self._batches(table, types, where)
            frames += (pl.DataFrame(rows, schema=schema, orient="row") for rows in batches)
        rows = pl.concat(frames)
        return rows.with_columns(_decoded(rows[name]) for name in texts)

    def blobs(self, table: str, integers: Sequence[str], blob: str) -> list[tuple[Any, ...]]:
        """The rows that have the blob, with it last."""
        types = {**dict.fromkeys(integers, "integer"), blob: "text"}
        if table not in self.tables or blob not in self._columns(table):
            return []
        return list(chain(*self._batches(table, types, f"[{blob}] IS NOT NULL")))

    def _columns(self, table: str) -> set[str]:
        try:
            return {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        except _DAMAGE:
            return set()

    def _batches(self, table: str, types: dict[str, str], where: str) -> Iterator[list[Any]]:
        rows: list[Any] = []
        try:
            present = self._columns(table)
            cells = ", ".join(
                _CELLS[kind].format(name) if name in present else "NULL"
                for name, kind in types.items()
            )
            cursor = self._connection.execute(f"SELECT {cells} FROM {table} WHERE {where}")
            # Unlike `fetchmany`, `extend` keeps the good rows that come before a damaged page.
            rows.extend(islice(cursor, _BATCH_ROWS))
            while len(rows) == _BATCH_ROWS:
                yield rows
                rows = []
                rows.extend(islice(cursor, _BATCH_ROWS))
        except _DAMAGE:
            self.damaged.append(table)
        yield rows


def _decoded(cells: pl.Series) -> pl.Series:
    try:
        return cells.cast(pl.String)
    except pl.exceptions.ComputeError:
        mended = [None if cell is None else cell.decode(errors="replace") for cell in cells]
        return pl.Series(cells.name, mended, pl.String)


@contextmanager
def open_database(source: Source) -> Iterator[Database]:
    with source.local_file() as path:
        # `immutable` takes no lock and leaves no journal beside the file.
        address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            try:
                connection.execute("PRAGMA trusted_schema = OFF")
                # It writes nothing here. It makes SQLite read a file that is shorter than its
                # header says, where it would otherwise refuse all of it.
                connection.execute("PRAGMA writable_schema = ON")
                database = Database(connection)
            except _DAMAGE as error:
                cause = f"this SQLite file is cut off or damaged ({error}); export it again"
                raise source.error(cause) from error
            yield database


def is_short(source: Source) -> bool:
    """Whether the file is smaller than its header says. Unknown for a compressed file."""
    header = source.head_bytes
    page, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    return source.plain_path is not None and source.size < pages * (2**16 if page == 1 else page)
