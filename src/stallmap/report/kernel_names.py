"""Kernel names short enough for a chart's axis or a finding's title."""

import hashlib
import re
from collections.abc import Iterable, Iterator

from stallmap.model.units import shorten

_WORD = re.compile(r"[A-Za-z_]\w*")
_LENGTH = re.compile(r"(\d{1,3})(?=[A-Za-z_])")
# PyTorch and CUTLASS run much through a few generic kernels, which differ only in this argument.
_OPERATION = re.compile(r"\w+(?:Functor\w*|_kernel\w*|Ops|_impl)|cutlass_\w+")
_WRAPPERS = re.compile(r"(?:[AB]?Unary|Binary)Functor|gpu_kernel\w*|_GLOBAL__\w*")
# Generated matrix kernels list their tuning after the tile's size, for hundreds of characters.
_TUNING = re.compile(r"(_(?:tilesize|MT|bt|t)\d+x\d+x\d+)\w*")
_LONGEST = 4096
_MOST_LETTERS = 80


def brief_name(name: str) -> str:
    """`void at::elementwise<AddFunctor<float>>(int)` is `AddFunctor (elementwise)`."""
    name = name[:_LONGEST]
    if name.startswith("_Z"):
        words = list(_mangled_words(name))
        base = next(
            (word for word in words if "kernel" in word.lower()), words[-1] if words else ""
        )
    else:
        plain = name.replace("(anonymous namespace)::", "").replace("<unnamed>::", "")
        head = re.split(r"[<(]", plain, maxsplit=1)[0]
        if head == name or " " in head.removeprefix("void "):
            return shorten(_TUNING.sub(r"\1", name), _MOST_LETTERS)
        words, base = _WORD.findall(plain), head.removeprefix("void ").rpartition("::")[2]
    hints = (w for w in words if w != base and _OPERATION.fullmatch(w) and not _WRAPPERS.match(w))
    hint = next(hints, None)
    whole = f"{hint} ({base})" if base and hint else base or name
    return shorten(whole if len(whole) <= _MOST_LETTERS else hint or whole, _MOST_LETTERS)


def brief_names(names: Iterable[str]) -> dict[str, str]:
    """Each name's brief form. Where several share one, it gets a tag that is the same anywhere."""
    briefs = {name: brief_name(name) for name in names}
    sharing: dict[str, list[str]] = {}
    for name, brief in briefs.items():
        sharing.setdefault(brief, []).append(name)
    for brief, alike in sharing.items():
        if len(alike) > 1:
            tags = [hashlib.sha256(name.encode(errors="replace")).hexdigest() for name in alike]
            width = next((n for n in range(4, 64) if len({t[:n] for t in tags}) == len(tags)), 4)
            briefs |= {name: f"{brief} #{t[:width]}" for name, t in zip(alike, tags, strict=True)}
    return briefs


def _mangled_words(name: str) -> Iterator[str]:
    """nvprof leaves the names with lambdas mangled. Each identifier follows its length."""
    end = 0
    while length := _LENGTH.search(name, end):
        size = int(length[1])
        # A lone digit is more often a template argument or a back-reference than a length.
        is_word = size > 9 or name[length.end() : length.end() + size].islower()
        end = length.end() + (size if is_word else 0)
        if is_word:
            yield name[length.end() : end]
