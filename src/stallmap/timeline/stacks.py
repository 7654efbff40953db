"""Python stacks as PyTorch saves them, with whole paths and the innermost frame first."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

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


@lru_cache(maxsize=4096)
def nearness(file: str) -> int:
    """2 for the user's own code, 1 for other Python outside PyTorch, and 0 for the rest."""
    path = file[-_MOST_LETTERS:].replace("\\", "/")
    if _FRAMEWORK.search(path) or not _PYTHON.search(path):
        return 0
    return 2 if is_own_code(f"{path}(1): ") else 1


def own_frame(frames: Iterable[Frame]) -> Frame | None:
    """The innermost frame of the user's code, or else of a library other than PyTorch."""
    library = None
    for frame in frames:
        near = nearness(frame.filename)
        if near == 2:
            return frame
        if near and library is None:
            library = frame
    return library


def describe(place: Location) -> str:
    """`train.py:12 in step`."""
    line = "" if place.line is None else f":{place.line}"
    function = f" in {place.function}" if place.function else ""
    return f"{os.path.basename(place.file)}{line}{function}"
