"""The few lines of a big log that hold certain words, found without splitting it into lines."""

import re
from collections.abc import Iterator, Sequence

from stallmap.io.source import Source

_BLOCK_BYTES = 1 << 20
_REACH_BYTES = 4096
"""How much of a line is kept on each side of the word."""
_MOST_NULS = 8
"""At the start of a text. A log that was truncated while open starts with any number."""
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


def lines_with(source: Source, words: Sequence[bytes]) -> Iterator[str]:
    """Each line that has one of the words, in order and without colours. None of a binary file."""
    with source.open_utf8() as stream:
        block = stream.read(_BLOCK_BYTES)
        if block[:_REACH_BYTES].lstrip(b"\0").count(0) > _MOST_NULS:
            return
        while block:
            more = stream.read(_BLOCK_BYTES)
            cut = _line_start(block, len(block)) if more else len(block)
            for start, end in sorted({at for word in words for at in _lines(block, word, cut)}):
                yield _COLOUR.sub("", block[start:end].decode(errors="replace"))
            block = block[cut:] + more


def _line_start(block: bytes, at: int) -> int:
    least = max(0, at - _REACH_BYTES)
    return max(least, block.rfind(b"\n", least, at) + 1, block.rfind(b"\r", least, at) + 1)


def _lines(block: bytes, word: bytes, cut: int) -> Iterator[tuple[int, int]]:
    end = 0
    while (at := block.find(word, end, cut + len(word) - 1)) >= 0:
        most = min(len(block), at + _REACH_BYTES)
        ends = (block.find(mark, at, most) for mark in (b"\n", b"\r"))
        end = min((place for place in ends if place >= 0), default=most)
        yield _line_start(block, at), end


def rank_in(text: str) -> int | None:
    """The global rank that PyTorch puts before a message. A launcher's own comes before that."""
    found = re.findall(r"\[rank(\d{1,6})\]", text)
    return int(found[-1]) if found else None


def rank_in_name(source: Source, *, trailing: bool) -> int | None:
    """The number after `rank` in the file's name, or else, if asked, the one that ends it."""
    stem = re.sub(r"(\.[A-Za-z]\w{1,5})+$", "", source.name)
    found = re.findall(r"(?i)rank[_-]?(\d{1,6})(?!\d)", source.name)
    found = found or re.findall(r"(?<!\d)(\d{1,6})$", stem if trailing else "")
    return int(found[-1]) if found else None
