"""What an event's arguments say about a collective."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import msgspec

from stallmap.readers.kineto.operators.tensors import element_type
from stallmap.readers.kineto.schema import Args

_ROUTE = re.compile(r" (\d{1,9}) ?(?:->|<-) ?(\d{1,9})$")
_RANKS = re.compile(r"\[\d{1,9}(?:, ?\d{1,9})*\]")


class Message(NamedTuple):
    op: str
    bytes: int | None = None
    """The larger of input and output, which is the whole buffer of a gather or scatter."""
    input_bytes: int | None = None
    """From the shapes of a label, which does not give its output."""
    group_name: str | None = None
    group_size: int | None = None
    group_ranks: str | None = None
    label: str | None = None
    peer: int | None = None
    route: tuple[int, int] | None = None
    """This rank and its peer, as their group numbers them."""


def message_of(name: str, args: Args) -> Message | None:
    if args.collective is not None:
        elements = max(args.elements_in or 0, args.elements_out or 0)
        known = args.elements_in is not None or args.elements_out is not None
        peer = args.source_rank if args.target_rank is None else args.target_rank
        return Message(
            args.collective,
            bytes=_size(elements, args.dtype) if known else None,
            group_name=None if args.group_name is None else str(args.group_name),
            group_size=_small(args.group_size) or None,
            group_ranks=_members(args.group_ranks),
            label=None if args.group_label in ("", "undefined") else args.group_label,
            peer=_small(peer),
        )
    if name.startswith(("nccl:", "gloo:")):
        route = _ROUTE.search(name)
        ends = (int(route[1]), int(route[2])) if route else None
        return Message(name, input_bytes=_input_size(args), route=ends)
    return None


def _small(number: int | None) -> int | None:
    return number if number is not None and 0 <= number < 2**31 else None


@lru_cache(maxsize=1024)
def _size(elements: int, dtype: str | None) -> int | None:
    width, _ = element_type(dtype)
    return elements * width if width and 0 <= elements < 2**48 else None


def _input_size(args: Args) -> int | None:
    try:
        shapes = msgspec.json.decode(args.dims, type=list[list[int]])
        types = msgspec.json.decode(args.types, type=list[str])
        sizes = [_size(math.prod(dims), dtype) for dims, dtype in zip(shapes, types, strict=True)]
    except (msgspec.DecodeError, ValueError):
        return None
    return sum(filter(None, sizes)) if sizes and None not in sizes else None


def _members(ranks: str | list[int] | None) -> str | None:
    """The profiler abridges a long list with dots, and that is no list of members."""
    text = str(ranks)
    return text[1:-1].replace(" ", "") if _RANKS.fullmatch(text) else None
