"""Ranks and calls in words."""

from collections.abc import Sequence
from itertools import groupby

from stallmap.model.units import listed
from stallmap.timeline.stacks import describe
from stallmap.topics.hangs.analysis.waits import Call


def named(ranks: Sequence[int]) -> str:
    """`rank 3`, `ranks 0 to 7 and 9`."""
    parts: list[object] = []
    for _, pairs in groupby(enumerate(ranks), key=lambda pair: pair[1] - pair[0]):
        stretch = [rank for _, rank in pairs]
        parts += [f"{stretch[0]} to {stretch[-1]}"] if len(stretch) > 3 else stretch
    if len(parts) > 6:
        return f"{len(ranks):,} ranks ({', '.join(map(str, parts[:4]))}, …)"
    return f"rank{'s' * (len(ranks) != 1)} {listed(parts, 6)}"


def subject(ranks: Sequence[int], one: str, many: str | None = None) -> str:
    """The start of a sentence: `Rank 3 waits`, `Ranks 0 and 1 wait`."""
    words = named(ranks)
    return f"{words[0].upper()}{words[1:]} {one if len(ranks) == 1 else many or one}"


def called(call: Call) -> str:
    """`all_reduce of Float [1024] at train.py:12 in step`."""
    tensors = f"{call.dtypes} {call.sizes}".strip()
    place = f" at {describe(call.place)}" if call.place else ""
    return f"{call.op}{f' of {tensors}' if tensors else ''}{place}"
