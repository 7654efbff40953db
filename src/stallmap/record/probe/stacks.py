"""Say of a Python stack where the user's own code is, and which iterator it waits for."""

from __future__ import annotations

import dis
import gc
import inspect
import itertools
import operator
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

_PROBE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_STANDARD = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib")})
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]|torchinductor|^<(?!stdin|ipython)")
_NEVER_OWN = ("torch", "stallmap")
_RESUMED = re.compile(r"^(?:torch_dynamo_resume_in_|<resume in )(.*?)(?:_at_\d+|>)$")
_GO_BETWEEN = re.compile(r"<locals>|_call_impl$|^(?:wrapper|inner|decorate_context)$")
_call = operator.methodcaller("__call__")
_DATALOADER = "torch.utils.data.dataloader"
"""It has a label of PyTorch's own."""
_FOR_ITER = dis.opmap["FOR_ITER"]


class Frame(NamedTuple):
    """A frame as it was. The real one moves on whenever its thread gets a turn."""

    f_code: CodeType
    f_lasti: int
    f_lineno: int | None
    f_globals: dict[str, Any]


_as_it_is = operator.attrgetter(*Frame._fields)


class Stack(NamedTuple):
    frames: tuple[tuple[str, int, str], ...]
    """The user's own, outermost first: file, line and function."""
    callee: str | None
    leaf: str | None


class Stacks:
    """Of one thread, below the function `above` if it is there."""

    def __init__(self, thread: int, above: str = "") -> None:
        self._thread, self._above = thread, above
        self._own: dict[str, bool] = {}
        self._loop: dict[CodeType, int] = {}
        self._known: dict[tuple[int, ...], tuple[Stack, str | None, list[CodeType]]] = {}
        main = getattr(sys.modules.get("__main__"), "__spec__", None)
        self._package = main.name.partition(".")[0] if main else None

    def look(self) -> tuple[Stack, str | None]:
        """The stack, and the iterator that the training loop is waiting for, if it is.

        The thread waits meanwhile, so a stack that has been seen before costs little.
        """
        frames = _innermost_first(self._thread)
        key = tuple(part for frame in frames for part in (id(frame.f_code), frame.f_lasti))
        if (known := self._known.get(key)) is None:
            shown = _shown(frames, self._above)
            codes = [frame.f_code for frame in frames]  # kept, so that their ids stay theirs
            known = self._known[key] = self._describe(shown), self._feeder(shown), codes
        return known[:2]

    def mark_loop(self) -> None:
        """Call it where a step ends: the functions on the stack there are the training loop."""
        lines = {frame.f_code: frame.f_lineno or 0 for frame in stack_of(self._thread)}
        if not lines.items() <= self._loop.items():
            self._loop, self._known = {**self._loop, **lines}, {}

    def _describe(self, frames: list[Frame]) -> Stack:
        own = [at for at, frame in enumerate(frames) if self._is_own(frame)]
        below = frames[own[-1] + 1 :] if own else frames
        called = (frame for frame in below if not _GO_BETWEEN.search(_qualified(frame)))
        return Stack(
            tuple(_place(frames[at]) for at in own),
            _full_name(next(called, below[0])) if own and below else None,
            _full_name(below[-1]) if below else None,
        )

    def _feeder(self, frames: list[Frame]) -> str | None:
        """An iterator feeds the loop if it is asked for an item above where steps end."""
        loop = self._loop
        if any(_is_probe(frame) or _module(frame) == _DATALOADER for frame in frames):
            return None
        for at, frame in enumerate(frames):
            code = frame.f_code
            if code not in loop or (frame.f_lineno or 0) > loop[code]:
                continue
            iterators = []
            for inner in frames[at + 1 :]:
                if not _is_iterator(inner.f_code) or inner.f_code in loop:
                    break
                iterators.append(inner)
            if iterators:
                named = next(filter(self._is_own, iterators), iterators[-1])
                return None if _package(named) in ("torch", "tqdm") else _type_name(named)
            if code.co_code[frame.f_lasti] == _FOR_ITER and code not in (
                inner.f_code for inner in frames[at + 1 :]
            ):
                return _type_name(frames[at + 1]) if frames[at + 1 :] else "iterator"
        return None

    def _is_own(self, frame: Frame) -> bool:
        file = frame.f_code.co_filename
        if file not in self._own:
            package = _package(frame)
            installed = file.startswith(_STANDARD) or bool(_INSTALLED.search(file))
            run = self._package and package in (self._package, "__main__") and file[:1] != "<"
            foreign = package in _NEVER_OWN or _is_probe(frame)
            self._own[file] = not foreign and bool(run or not installed)
        return self._own[file]


def stack_of(thread: int) -> list[Frame]:
    """Outermost first."""
    return _shown(_innermost_first(thread), "")


def _innermost_first(thread: int) -> list[Frame]:
    top = map(operator.methodcaller("get", thread), map(_call, [sys._current_frames]))
    names = itertools.chain(top, itertools.repeat("f_back"))
    frames = itertools.takewhile(bool, itertools.accumulate(names, getattr))
    return list(map(Frame._make, _without_collecting(map(_as_it_is, frames))))


def _shown(innermost_first: list[Frame], above: str) -> list[Frame]:
    """The probe's wrappers are left out. Where it is at work itself, one frame stands for it."""
    frames: list[Frame] = []
    for frame in innermost_first:
        if frame.f_code.co_name == above:
            break
        if not _is_probe(frame):
            frames.append(frame)
        elif frame.f_code.co_name == "shield":
            frames = [frame]
    return frames[::-1]


def _without_collecting(items: Iterable[Any]) -> list[Any]:
    """Exhaust an iterator that is written in C, with no collection and no other thread between.

    Python 3.11 makes frame objects on demand. A collection that starts in there can deadlock, or
    let the frame's thread run on and free it.
    """
    was_on: list[object] = []
    pause = map(was_on.append, map(_call, [gc.isenabled, gc.disable]))
    resume = map(_call, itertools.compress([gc.enable], was_on))
    found = list(itertools.chain(pause, items, resume))
    return found[2:-1] if was_on[0] else found[2:]


def _is_iterator(code: CodeType) -> bool:
    is_generator = code.co_flags & inspect.CO_GENERATOR and code.co_name != "<genexpr>"
    return bool(is_generator) or code.co_name == "__next__"


def _is_probe(frame: Frame) -> bool:
    return frame.f_code.co_filename.startswith(_PROBE)


def _module(frame: Frame) -> str:
    return str(frame.f_globals.get("__name__"))


def _package(frame: Frame) -> str:
    return _module(frame).partition(".")[0]


def _place(frame: Frame) -> tuple[str, int, str]:
    code = frame.f_code
    # `torch.compile` renames the rest of a function after each graph break.
    return (
        code.co_filename,
        frame.f_lineno or code.co_firstlineno,
        _RESUMED.sub(r"\1", code.co_name),
    )


def _qualified(frame: Frame) -> str:
    return str(getattr(frame.f_code, "co_qualname", frame.f_code.co_name))


def _full_name(frame: Frame) -> str:
    return "stallmap.probe" if _is_probe(frame) else f"{_module(frame)}.{_qualified(frame)}"


def _type_name(frame: Frame) -> str:
    """The class of a special method, or else the function."""
    parts = [part for part in _qualified(frame).split(".") if part.isidentifier()]
    return next((part for part in reversed(parts) if not part.startswith("__")), "iterator")
