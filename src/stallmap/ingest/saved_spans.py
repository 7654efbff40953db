"""Frames as bytes and as checksummed files, and spans that are fetched from them when needed."""

import os
from dataclasses import dataclass, replace

import msgspec
import polars as pl

from stallmap.ingest.parsing import Parsed, parse
from stallmap.io.source import Source
from stallmap.io.store import DamagedError, checksum
from stallmap.model.options import ReadOptions
from stallmap.readers.base import Context


class Saved(msgspec.Struct, frozen=True, array_like=True):
    name: str
    start: int
    size: int
    checksum: str


def encoded(frame: pl.DataFrame) -> bytes:
    """Arrow's format, which takes a third of Parquet's time for many rows and an eighth for few."""
    return frame.write_ipc_stream(None, compression="lz4").getvalue()


def decoded(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)


def save_frame(frame: pl.DataFrame, folder: str, name: str) -> Saved:
    """At the end of the file. Thousands of files would take seconds to make and to remove."""
    data = encoded(frame)
    with open(os.path.join(folder, name), "ab") as out:
        start = out.tell()
        out.write(data)
    return Saved(name, start, len(data), checksum(data))


def checked_bytes(folder: str, saved: Saved) -> bytes:
    with open(os.path.join(folder, os.path.basename(saved.name)), "rb") as stream:
        stream.seek(saved.start)
        data = stream.read(saved.size)
    if checksum(data) != saved.checksum:
        raise DamagedError(saved.name)
    return data


def load_frame(folder: str, saved: Saved) -> pl.DataFrame:
    return decoded(checked_bytes(folder, saved))


@dataclass(frozen=True)
class Origin:
    """What it takes to read a file again."""

    source: Source
    options: ReadOptions
    version: str | None

    @classmethod
    def of(cls, source: Source, options: ReadOptions) -> "Origin":
        return cls(source, options, source.version)

    def fresh_source(self) -> Source:
        """Reading a `Source` makes it keep its head, which a thousand ranks should not each do."""
        return replace(self.source, warnings=[])


@dataclass(frozen=True)
class SavedSpans:
    """Loads one rank from its saved copy or, failing that, from the input itself.

    There is no copy when another machine parsed the file, or the cache has since been trimmed.
    """

    origin: Origin
    index: int
    folder: str | None = None
    saved: Saved | None = None

    def __call__(self) -> pl.DataFrame:
        if self.folder is not None and self.saved is not None:
            try:
                return load_frame(self.folder, self.saved)
            except OSError:
                pass
        source = self.origin.fresh_source()
        unchanged = source.version == self.origin.version
        parsed = parse(source, Context(self.origin.options)) if unchanged else None
        if parsed is None or self.index >= len(parsed.ranks):
            raise source.error("it has changed since it was read; load it again")
        return parsed.ranks[self.index].load()


def save_spans(parsed: Parsed, folder: str) -> list[Saved]:
    """Each process has a file of its own."""
    return [save_frame(part.load(), folder, f"spans-{os.getpid()}") for part in parsed.ranks]


def let_go(
    parsed: Parsed, origin: Origin, folder: str | None = None, saved: list[Saved] | None = None
) -> Parsed:
    """The file with its spans let go."""
    return parsed.with_ranks(
        [
            replace(part, load=SavedSpans(origin, index, folder, saved[index] if saved else None))
            for index, part in enumerate(parsed.ranks)
        ]
    )
