"""Which of the user's functions filled some time, from Python samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TypeVar

import polars as pl

from stallmap.model.finding import Location
from stallmap.model.tables.samples import frame_of
from stallmap.model.units import shorten
from stallmap.timeline.intervals import Intervals

_LOOP_SHARE = 0.15
"""A function that is on the stack for this much of the other time is the loop, or the model."""
_MOSTLY = 0.6
_UNNAMED = ("<lambda>", "<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")

T = TypeVar("T")
Stack = tuple[Location, ...]
_Function = tuple[str, str | None]


@dataclass(frozen=True)
class Culprit:
    name: str
    share: float
    """Of the time in question."""
    location: Location | None = None
    callee: str | None = None
    """The library function that most of its time is in."""
    in_loop: bool = False
    """It is one line of a function that does much else."""

    def __str__(self) -> str:
        if self.location is None:
            return f"`{shorten(self.name, 70)}`"
        place = f"{PurePath(self.location.file).name}:{self.location.line}"
        if self.in_loop:
            return f"{place}, in `{self.name}`,"
        return f"`{self.name}` ({place})"


def sampled_culprit(samples: pl.DataFrame, time: Intervals) -> Culprit | None:
    """The function that the loop calls for most of `time`, or the one that it mostly calls."""
    start = samples["time_ns"].to_numpy()
    # A sample shows one moment. Its duration is its weight, and may reach into what came next.
    inside = time.within(start, start + 1) * samples["duration_ns"].to_numpy()
    rows = (
        samples.with_columns(inside=inside)
        .group_by("stack", "callee", maintain_order=True)
        .agg(pl.sum("inside"), outside=(pl.col("duration_ns") - pl.col("inside")).sum())
    )
    stacks = [_parsed(text) for text in rows["stack"]]
    elsewhere: Counter[_Function] = Counter()
    for stack, outside in zip(stacks, rows["outside"], strict=True):
        elsewhere.update(dict.fromkeys(map(_function, stack), outside))
    least = _LOOP_SHARE * float(rows["outside"].sum())
    entered = [
        (
            tuple(frame for frame in stack if elsewhere[_function(frame)] <= least),
            stack[-1],
            callee,
            ns,
        )
        for stack, callee, ns in zip(stacks, rows["callee"], rows["inside"], strict=True)
        if stack and ns
    ]
    if not entered:
        return None
    entry, total = _largest(
        [(_function(own[0]) if own else line, ns) for own, line, _, ns in entered]
    )
    share = total / max(int(inside.sum()), 1)
    chosen = [row for row in entered if (_function(row[0][0]) if row[0] else row[1]) == entry]
    callee, called = _largest([(callee, ns) for _, _, callee, ns in chosen])
    callee = callee if called >= _MOSTLY * total else None
    if isinstance(entry, Location):
        return Culprit(entry.function or "", share, entry, callee, in_loop=True)
    place = _deepest([(own, ns) for own, _, _, ns in chosen], total)
    return Culprit(place.function or "", share, place, callee)


def _deepest(stacks: Sequence[tuple[Stack, int]], total: int) -> Location:
    """The busiest line of the innermost function that has most of the time."""
    deeper = [(stack[1:], ns) for stack, ns in stacks if stack[1:]]
    if deeper:
        child, time = _largest([(_function(stack[0]), ns) for stack, ns in deeper])
        if time >= _MOSTLY * total:
            return _deepest([row for row in deeper if _function(row[0][0]) == child], total)
    return _largest([(stack[0], ns) for stack, ns in stacks])[0]


def _largest(amounts: Sequence[tuple[T, int]]) -> tuple[T, int]:
    totals: Counter[T] = Counter()
    for key, amount in amounts:
        totals[key] += amount
    return totals.most_common(1)[0]


def _function(frame: Location) -> _Function:
    return frame.file, frame.function


def is_one_line(function: str) -> bool:
    """A comprehension or a lambda counts as its line in the function around it."""
    return function.rpartition(".")[2] in _UNNAMED


def _parsed(stack: str | None) -> Stack:
    frames: list[Location] = []
    for frame in filter(None, map(frame_of, (stack or "").splitlines())):
        if frames and is_one_line(frame.function or ""):
            frames[-1] = Location(frame.file, frame.line, frames[-1].function)
        else:
            frames.append(frame)
    return tuple(frames)
