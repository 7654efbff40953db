"""The user's cache folder: entries of checksummed files, bounded in size.

An entry is a folder that appears and disappears by one rename, so two runs need no lock. Anything
wrong with an entry makes it a miss, and a cache that cannot be written is no error.
"""

import os
import re
import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import platformdirs
import xxhash

T = TypeVar("T")

_OURS = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{8})?")
_ABANDONED_S = 3600
_INDEX = "index"


class DamagedError(OSError):
    """A saved file is not what was written."""


def checksum(data: bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(data)


@cache
def code_version() -> str:
    """Changes with stallmap's own files, and when a library that shapes results is installed."""
    digest = xxhash.xxh3_128()
    for file in sorted(Path(__file__).parents[1].rglob("*")):
        if file.suffix == ".py":
            digest.update(file.read_bytes())
    for spec in map(find_spec, ("polars", "numpy")):
        if spec is not None and spec.origin is not None:
            digest.update(str(os.stat(spec.origin).st_mtime_ns).encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class Store:
    folder: str
    version: str

    @classmethod
    def of_user(cls) -> "Store":
        return cls(platformdirs.user_cache_dir("stallmap", appauthor=False), code_version())

    def entry(self, *key: object) -> str:
        """The folder for a key, whose parts have a complete `repr`."""
        name = xxhash.xxh3_128_hexdigest(ascii((self.version, key)).encode())
        return os.path.join(self.folder, name)

    def get(self, entry: str, restore: Callable[[bytes], T]) -> T | None:
        """`restore` gets the entry's index, and raises `OSError` if another file is damaged."""
        if not os.path.isdir(entry):
            return None
        try:
            stated, _, index = Path(entry, _INDEX).read_bytes().partition(b"\n")
            if checksum(index).encode() != stated:
                raise DamagedError(_INDEX)
            found = restore(index)
        except OSError:
            _discard(entry)
            return None
        with suppress(OSError):
            os.utime(entry)
        return found

    def put(self, entry: str, save: Callable[[str], bytes]) -> bool:
        """`save` gets a folder to fill, and returns the index. False if nothing was kept."""
        draft = _beside(entry)
        try:
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            os.mkdir(draft)
            index = save(draft)
            Path(draft, _INDEX).write_bytes(checksum(index).encode() + b"\n" + index)
            os.rename(draft, entry)
        except (OSError, UnicodeError):
            return False
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return True

    def trim(self, most_bytes: int) -> None:
        """Remove the entries that were used longest ago, and the drafts of killed runs."""
        entries = []
        with suppress(OSError):
            for entry in os.scandir(self.folder):
                with suppress(OSError):
                    if _OURS.fullmatch(entry.name):
                        size = sum(file.stat().st_size for file in os.scandir(entry))
                        entries.append((entry.stat().st_mtime, size, entry))
        kept = 0
        for used, size, entry in sorted(entries, key=lambda found: -found[0]):
            if "." in entry.name:
                if time.time() - used > _ABANDONED_S:
                    shutil.rmtree(entry, ignore_errors=True)
            elif (kept := kept + size) > most_bytes:
                _discard(entry.path)


def _beside(entry: str) -> str:
    return f"{entry}.{secrets.token_hex(4)}"


def _discard(entry: str) -> None:
    aside = _beside(entry)
    with suppress(OSError):
        os.rename(entry, aside)
        shutil.rmtree(aside, ignore_errors=True)
