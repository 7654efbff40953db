"""One input file, however it is stored, compressed or encoded."""

import codecs
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, cast

from stallmap.io import compression, spreadsheets, text
from stallmap.io.locations import is_url, remote_errors
from stallmap.io.remote import RemoteFile, download, list_files, open_remote
from stallmap.io.scratch import temporary_folder
from stallmap.model.errors import InputError
from stallmap.model.options import Limits

HEAD_BYTES = 1 << 18
"""Formats are detected from this much. A program's own output can precede a profile's table."""


@dataclass
class Source:
    """A file that a reader can ask for bytes, text or lines. It is only ever read."""

    path: str
    """The name that messages and tables show."""
    location: str
    """Where the bytes are."""
    limits: Limits = field(default_factory=Limits)
    warnings: list[str] = field(default_factory=list)
    """What went wrong below the reader, such as a compressed stream that is cut off."""
    remote: RemoteFile | None = None
    """Set for a URL. `location` is then the URL too, unless a local copy stands in for it."""
    archive: "Source | None" = None
    """The archive that it was extracted from."""
    used_siblings: bool = False
    """Whether what was read from it can depend on other files."""

    def __post_init__(self) -> None:
        self.path = text.printable_path(self.path)

    @classmethod
    def of(cls, path: str | os.PathLike[str], limits: Limits | None = None) -> "Source":
        return cls(os.fspath(path), os.path.abspath(path), limits or Limits())

    @classmethod
    def at_url(cls, file: RemoteFile, limits: Limits) -> "Source":
        return cls(file.url, file.url, limits, remote=file)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    @cached_property
    def size(self) -> int:
        """Bytes as stored, before decompression."""
        return self.remote.size if self.remote else self._stat().st_size

    @property
    def version(self) -> str | None:
        """Text that changes whenever the content does, or None where that cannot be known."""
        if self.archive is not None:
            return self.archive.version
        if self.remote is not None:
            return self.remote.version and f"{self.remote.size} {self.remote.version}"
        now = self._stat()
        return f"{self.location} {now.st_ino} {now.st_size} {now.st_mtime_ns} {now.st_ctime_ns}"

    @cached_property
    def head_bytes(self) -> bytes:
        """The start of the decompressed file."""
        errors = remote_errors(self.path) if self.remote else nullcontext()
        with errors, self.open() as stream:
            return stream.read(HEAD_BYTES)

    @cached_property
    def head(self) -> str:
        """The start of the file as text. Its last line may be incomplete."""
        return text.decode(self.head_bytes)

    @cached_property
    def plain_path(self) -> Path | None:
        """The local file, if it can be read by offset: uncompressed, and UTF-8 without a mark."""
        if is_url(self.location):
            return None
        with self._open_stored() as stream:
            start = stream.read(256)
        plain = not compression.is_compressed(start) and json.detect_encoding(start) == "utf-8"
        return Path(self.location) if plain else None

    def open(self) -> BinaryIO:
        """The decompressed bytes, as a stream."""
        return compression.decompressed(self._open_stored(), self.path, self.limits, self._warn)

    def open_utf8(self) -> BinaryIO:
        """The decompressed text as a stream of UTF-8, for readers that parse bytes."""
        encoding = json.detect_encoding(self.head_bytes)
        if encoding == "utf-8":
            return self.open()
        return cast(BinaryIO, codecs.EncodedFile(self.open(), "utf-8", encoding, "replace"))

    def text(self) -> str:
        data, line_start, most = bytearray(), 0, self.limits.max_line_bytes
        with self.open_utf8() as stream:
            # No block is longer than a line may be, so only a block's first line can be too long.
            while block := stream.read(min(most, 1 << 20)):
                ends = [at for at in (block.find(b"\n"), block.find(b"\r")) if at >= 0]
                if len(data) + min(ends, default=len(block)) - line_start > most:
                    cause = f"the line is over {most:,} bytes long; raise --max-line-bytes"
                    raise self.error(cause, data.count(b"\n") + 1)
                if ends:
                    line_start = len(data) + max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
                data += block
        return text.decode(data)

    def table_text(self) -> str:
        """`text` of a file that a spreadsheet may have saved."""
        content = spreadsheets.unwrapped(self.text())
        if warning := spreadsheets.rounding_warning(content):
            self._warn(warning)
        return content

    def lines(self) -> list[str]:
        """Every line without its end, so that line N is at index N - 1."""
        return text.split_lines(self.table_text())

    @contextmanager
    def local_file(self) -> Iterator[Path]:
        """The decompressed bytes as a local file, for libraries that need one."""
        if self.plain_path is not None:
            yield self.plain_path
            return
        with temporary_folder() as folder:
            copy = folder / "input"
            with self.open() as stream, copy.open("wb") as out:
                shutil.copyfileobj(stream, out)
            yield copy

    @contextmanager
    def fetched(self) -> Iterator["Source"]:
        """The same file on this machine: a URL is downloaded once, for the length of the block."""
        if not is_url(self.location):
            yield self
            return
        with temporary_folder() as folder:
            copy = replace(self, location=os.path.join(folder, "input"))
            download(self.location, copy.location)
            yield copy

    def siblings(self) -> list["Source"]:
        """The other files in its folder, if that can be listed."""
        self.used_siblings = True
        try:
            if self.remote is not None:
                beside = list_files(self.folder, recursive=False)
                return [
                    Source.at_url(file, self.limits) for file in beside if file.url != self.path
                ]
            here = Path(self.location)
            return [
                Source(os.path.join(self.folder, other.name), str(other), self.limits)
                for other in sorted(here.parent.iterdir())
                if other.name != here.name and other.is_file()
            ]
        except (OSError, InputError):
            return []

    def error(self, cause: str, line: int | None = None) -> InputError:
        return InputError(self.path, cause, line)

    def _stat(self) -> os.stat_result:
        try:
            return os.stat(self.location)
        except OSError as error:
            raise self.error(f"it cannot be opened: {error.strerror}") from error

    def _open_stored(self) -> BinaryIO:
        if is_url(self.location):
            return open_remote(self.location, HEAD_BYTES)
        try:
            return open(self.location, "rb")
        except OSError as error:
            raise self.error(f"it cannot be opened: {error.strerror}") from error

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
