"""The members of zip and tar archives, as files in a scratch folder.

A member's name never chooses where it lands: each folder of an archive gets a new scratch folder,
and only the last part of the name is kept. Links and devices are not extracted.
"""

import lzma
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO

from stallmap.io.compression import check_growth, check_ratio
from stallmap.io.discovery import Found
from stallmap.io.scratch import Scratch
from stallmap.io.source import Source
from stallmap.model.errors import InputError, OutputError

_JUDGED_AT = 1 << 20
_CONTAINERS = (b"PAR1", b"SQLite format 3")
"""Files that cannot be judged by their start alone."""
_NOT_ARCHIVES = {
    "data.pkl": "a PyTorch checkpoint, not a profile",
    "[Content_Types].xml": "an Office document; save the sheet as CSV",
}
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)


def is_archive(source: Source) -> bool:
    return _is_zip(source) or source.head_bytes[257:262] == b"ustar"


def unpack(archive: Source, scratch: Scratch, is_profile: Callable[[Source], bool]) -> Found:
    """Extract it, with the archives inside it. Big members that are no profiles are passed over."""
    extraction = _Extraction(archive, scratch, is_profile)
    with archive.fetched() as local:
        extraction.extract(local, depth=1)
    return extraction.result


def _is_zip(source: Source) -> bool:
    return source.head_bytes.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _may_open(member: Source, test: Callable[[Source], bool], otherwise: bool = False) -> bool:
    """`test` on a throwaway view of a member. Its errors surface when the member is read."""
    try:
        return test(Source(member.path, member.location, member.limits))
    except InputError:
        return otherwise


class _Extraction:
    def __init__(self, top: Source, scratch: Scratch, is_profile: Callable[[Source], bool]) -> None:
        self.result = Found()
        self._top, self._scratch, self._is_profile = top, scratch, is_profile
        self._origin = replace(top)  # without its cached head
        self._bytes = self._members = 0
        self._folders: dict[str, str] = {}

    def extract(self, archive: Source, depth: int) -> None:
        most = archive.limits.max_nesting
        if depth > most:
            raise self._top.error(f"it has over {most} layers of archives; raise --max-nesting")
        members: list[Source] = []
        try:
            for name, stream in self._zip(archive) if _is_zip(archive) else self._tar(archive):
                self._take(archive, name, stream, members)
        except (*_DAMAGE, OSError) as error:
            self.result.skip(
                archive.path, f"the archive is cut off or damaged ({error})", failed=True
            )
        else:
            for warning in archive.warnings:
                self.result.skip(archive.path, warning, failed=True)
        for member in sorted(members, key=lambda member: member.path):
            if _may_open(member, is_archive):
                self.extract(member, depth + 1)
                os.unlink(member.location)
            else:
                self.result.sources.append(member)

    def _zip(self, archive: Source) -> Iterator[tuple[str, IO[bytes]]]:
        with archive.local_file() as path, zipfile.ZipFile(path) as file:
            entries = file.infolist()
            self._count(len(entries))
            names = {entry.filename.rpartition("/")[2] for entry in entries}
            if "[Content_Types].xml" in names or {"data.pkl", "version"} <= names:
                self.result.skip(archive.path, _NOT_ARCHIVES[min(names & _NOT_ARCHIVES.keys())])
                return
            for entry in entries:
                where = f"{archive.path}/{entry.filename}"
                check_ratio(where, entry.compress_size, entry.file_size, archive.limits)
                if stat.S_ISLNK(entry.external_attr >> 16):
                    self.result.skip(where, "a link")
                elif not entry.filename.endswith("/"):
                    try:
                        with file.open(entry) as stream:
                            yield entry.filename, stream
                    except RuntimeError:  # zipfile's error for both causes
                        cause = (
                            "it is encrypted, or compressed by an unusual method; unzip it first"
                        )
                        self.result.skip(where, cause, failed=True)

    def _tar(self, archive: Source) -> Iterator[tuple[str, IO[bytes]]]:
        with archive.open() as packed, tarfile.open(fileobj=packed, mode="r|") as file:
            for entry in file:
                self._count(1)
                if entry.isfile() and (stream := file.extractfile(entry)):
                    yield entry.name, stream
                elif not entry.isdir():
                    self.result.skip(f"{archive.path}/{entry.name}", "a link or a device")

    def _take(self, archive: Source, name: str, stream: IO[bytes], members: list[Source]) -> None:
        parts = [part for part in re.split(r"[/\\\0]", name) if part not in ("", ".", "..")]
        if not parts or parts[0] == "__MACOSX" or parts[-1].startswith("._"):
            return
        member = self._place(archive, parts)
        try:
            whole = self._copy(stream, member)
        except _DAMAGE as error:
            if not isinstance(error, tarfile.ReadError):
                # Its checksum failed, so any figure in it could be wrong.
                os.unlink(member.location)
                self.result.skip(member.path, f"it is damaged ({error})", failed=True)
                return
            member.warnings.append("the archive ends inside it")
            members.append(member)
            raise
        if whole:
            members.append(member)
        else:
            os.unlink(member.location)
            self.result.skip(member.path, "not a profile")

    def _place(self, archive: Source, parts: list[str]) -> Source:
        folder = "/".join([archive.path, *parts[:-1]])
        if folder not in self._folders:
            self._folders[folder] = self._scratch.new_folder()
        name = parts[-1].encode(errors="replace")[-200:].decode(errors="ignore").replace(":", "_")
        if os.path.lexists(os.path.join(self._folders[folder], name)):
            name = f"{name}~{self._bytes}"
        location = os.path.join(self._folders[folder], name)
        return Source(f"{folder}/{name}", location, archive.limits, archive=self._origin)

    def _copy(self, stream: IO[bytes], member: Source) -> bool:
        """False if the member is big and its start shows that it is no profile."""
        with open(member.location, "wb", buffering=0) as out:
            while block := stream.read(1 << 16):
                self._bytes += len(block)
                check_growth(self._top.path, self._top.size, self._bytes, self._top.limits)
                try:
                    while block:
                        block = block[out.write(block) :]
                except OSError as error:
                    cause = f"{error.strerror}; set TMPDIR to a folder with more room"
                    raise OutputError(f"cannot unpack {member.path}: {cause}") from error
                if out.tell() == _JUDGED_AT and not self._wanted(member):
                    return False
        return True

    def _wanted(self, member: Source) -> bool:
        def promising(start: Source) -> bool:
            whole_needed = start.head_bytes.startswith(_CONTAINERS) or is_archive(start)
            return whole_needed or self._is_profile(start)

        return _may_open(member, promising, otherwise=True)

    def _count(self, members: int) -> None:
        self._members += members
        if self._members > (most := self._top.limits.max_members):
            raise self._top.error(f"it has over {most:,} members; raise --max-members")
