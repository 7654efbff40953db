"""Listing, streaming and copying objects at URLs."""

import os
from dataclasses import dataclass
from typing import Any, BinaryIO

from stallmap.io.locations import filesystem, remote_errors

_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int
    version: str | None
    """Changes whenever the content does. None where the store does not say."""


def list_files(url: str, *, recursive: bool = True) -> list[RemoteFile]:
    """The object at a URL, or all those under it, by name."""
    system, inner = filesystem(url)
    with remote_errors(url):
        info = system.info(inner)
        if info["type"] == "file":
            return [_described(url, info)]
        found = system.find(inner, maxdepth=None if recursive else 1, detail=True)
    root = inner.rstrip("/") + "/"
    names = {name: name.removeprefix(root) for name in sorted(found)}
    return [
        _described(f"{url.rstrip('/')}/{below}", found[name])
        for name, below in names.items()
        # Consoles make an empty object to stand for a folder.
        if below and not below.endswith("/")
        if not any(part.startswith(".") for part in below.split("/")[:-1])
    ]


def _described(url: str, info: dict[str, Any]) -> RemoteFile:
    marks = [str(info[key]) for key in _VERSION_KEYS if info.get(key)]
    return RemoteFile(url, int(info.get("size") or 0), marks[0] if marks else None)


def download(url: str, path: str | os.PathLike[str]) -> None:
    system, inner = filesystem(url)
    with remote_errors(url):
        system.get_file(inner, os.fspath(path))


def upload(path: str | os.PathLike[str], url: str) -> None:
    """An object store shows an object only once it is whole."""
    with remote_errors(url, writing=True):
        system, inner = filesystem(url)
        if "file" in system.protocol:
            system.makedirs(os.path.dirname(inner), exist_ok=True)
        system.put_file(os.fspath(path), inner)


def open_remote(url: str, block_bytes: int) -> BinaryIO:
    """To be read from its start. A web server need not serve ranges, so none is asked for."""
    system, inner = filesystem(url)
    with remote_errors(url):
        stream: BinaryIO = system.open(
            inner, block_size=0 if "http" in system.protocol else block_bytes
        )
    return stream
