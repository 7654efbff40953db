"""Python stacks as PyTorch saves them, with whole paths and the innermost frame first."""

import os
import re
from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from stallmap.model.finding import Location
from stallmap.model.units import shorten
from stallmap.timeline.sites import is_own_code

_MOST_LETTERS = 300
_FRAMEWORK = re.compile(r"(?:^|/)(?:torch|stallmap/record)/")
_PYTHON = re.compile(r"\.py$|^<(?:string|stdin|ipython)")


class Frame(msgspec.Struct, frozen=True, gc=False):
    filename: str = ""
    line: Annotated[int, msgspec.Meta(ge=-1, lt=2**31)] | None = None
    name: str = ""

    @property
    def location(self) -> Location:
        file, function = (_plain(text) for text in (self.filename, self.name))
        return Location(file, self.line, function or None)


def _plain(text: str) -> str:
    return shorten(text, _MOST_LETTERS).encode(errors="replace").decode()


class Code(IntEnum):
    """What a file holds, from the farthest from the user to the nearest."""

    NATIVE = 0
    PYTORCH = 1
    LIBRARY = 2
    OWN = 3


@lru_cache(maxsize=4096)
def code_in(file: str) -> Code:
    path = file[-_MOST_LETTERS:].replace("\\", "/")
    if not _PYTHON.search(path):
        return Code.NATIVE
    if _FRAMEWORK.search(path):
        return Code.PYTORCH
    return Code.OWN if is_own_code(f"{path}(1): ") else Code.LIBRARY


def own_frame(frames: Iterable[Frame]) -> Frame | None:
    """The innermost frame of the user's code, or else of a library other than PyTorch."""
    library = None
    for frame in frames:
        code = code_in(frame.filename)
        if code == Code.OWN:
            return frame
        if code == Code.LIBRARY and library is None:
            library = frame
    return library


def location_in(row: Mapping[str, Any]) -> Location | None:
    """Of a table's row with `file`, `line` and `function`."""
    return Location(row["file"], row["line"], row["function"]) if row["file"] else None


def describe(place: Location) -> str:
    """`train.py:12 in step`."""
    line = "" if place.line is None else f":{place.line}"
    function = f" in {place.function}" if place.function else ""
    return f"{os.path.basename(place.file)}{line}{function}"
