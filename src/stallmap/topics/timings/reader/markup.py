"""Cut ANNarchy's XML into datasets, a block at a time.

An XML parser would refuse the files that ANNarchy writes for a name with `&` or `<` in it, and
those of a killed run. This scanner knows no entities, so it cannot expand or fetch one.
"""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

import polars as pl

from stallmap.io import text
from stallmap.io.source import Source
from stallmap.topics.timings.reader.samples import parse_samples

BLOCK_BYTES = 1 << 21
_THREADS = 2
_FIGURES = ("mean", "std")
_END = b"</dataset>"
_RAW = b"<raw_data>"
_TAGS = {"scope": "obj_type", "object": "name", "function": "func", "label": "label"}
_ESCAPES = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
_ESCAPE = re.compile(r"&(?:(lt|gt|amp|quot|apos)|#(\d{1,7})|#x([0-9a-fA-F]{1,6}));")


@dataclass(frozen=True)
class Scan:
    rows: pl.DataFrame
    """One for each whole dataset, in the file's own unit."""
    damaged: int
    bad_samples: int
    closed: bool


def scan(source: Source, progress: Callable[[float], None]) -> Scan:
    markup: list[bytes] = []
    parsed: list[Future[tuple[pl.Series, int]]] = []
    # Polars parses a block's numbers outside Python's lock, while the next block is cut up.
    with ThreadPoolExecutor(_THREADS) as pool:
        for block, end in _blocks(source, progress):
            parsed.append(pool.submit(parse_samples, _cut_out(block, end, markup)))
            wait(parsed[-_THREADS - 1 : -_THREADS])
    lists, bad = zip(*(each.result() for each in parsed), strict=True)
    *datasets, rest = text.decode(b"".join(markup)).split(_END.decode())
    rows, opened = _rows(datasets, pl.concat(lists))
    damaged = opened + rest.count("<dataset") - rows.height
    return Scan(rows, damaged, sum(bad), closed="</root>" in rest)


def unescaped(name: str) -> str:
    """A tool that saved the file again has escaped names. Any other `&` stands for itself."""

    def character(match: re.Match[str]) -> str:
        if match[1]:
            return _ESCAPES[match[1]]
        code = int(match[2]) if match[2] else int(match[3], 16)
        return chr(code) if 0 < code < 0xD800 or 0xE000 <= code < 0x110000 else match[0]

    return _ESCAPE.sub(character, name)


def _plain(block: bytes) -> bytes:
    """Without whole comments and the marks of CDATA sections, which ANNarchy never writes."""
    if b"!" not in block:
        return block
    first, *others = block.replace(b"<![CDATA[", b"").replace(b"]]>", b"").split(b"<!--")
    kept = [first]
    for other in others:
        _, closed, after = other.partition(b"-->")
        kept.append(after if closed else b"<!--" + other)
    return b"".join(kept)


def _blocks(source: Source, progress: Callable[[float], None]) -> Iterator[tuple[bytes, int]]:
    """Bytes, and where their last whole dataset ends. The final ones are what follows the last."""
    rest, done, most = b"", 0, source.limits.max_line_bytes
    with source.open_utf8() as stream:
        while more := stream.read(BLOCK_BYTES):
            block = _plain(rest + more)
            comment = block.find(b"<!--") if b"!" in block else -1
            end = block.rfind(_END, 0, len(block) if comment < 0 else comment)
            end = 0 if end < 0 else end + len(_END)
            yield block, end
            rest, done = block[end:], done + len(more)
            if len(rest) > most:
                raise source.error(f"a dataset is longer than {most:,} bytes")
            progress(min(1.0, done / max(1, source.size)))
    # A dataset that is cut off is only counted, so it needs no tags but its first.
    rest = b"<dataset" * rest.count(b"<dataset") + b"</root>" * (b"</root>" in rest)
    yield rest, len(rest)


def _cut_out(block: bytes, end: int, markup: list[bytes]) -> list[bytes]:
    """The text inside each `raw_data`. The little that is left is added to `markup`."""
    bodies, place = [], 0
    while (start := block.find(_RAW, place, end)) >= 0:
        start += len(_RAW)
        markup.append(block[place:start])
        place = block.find(b"<", start)
        bodies.append(block[start:place])
    markup.append(block[place:end])
    return bodies


def _rows(datasets: list[str], samples: pl.Series) -> tuple[pl.DataFrame, int]:
    """The sound datasets, and how many were begun. The Nth `<raw_data>` has the Nth samples."""
    whole = pl.col("text")
    places = whole.str.count_matches(_RAW.decode(), literal=True)
    figures = (_field(tag).str.replace(",", ".", literal=True).alias(tag) for tag in _FIGURES)
    rows = pl.DataFrame({"text": datasets}, schema={"text": pl.String}).select(
        *(_field(tag).alias(name) for name, tag in _TAGS.items()),
        *(figure.cast(pl.Float64, strict=False) for figure in figures),
        body=places.cum_sum().cast(pl.Int64) - 1,
        opened=whole.str.count_matches("<dataset", literal=True).clip(1),
        sound=(places == 1) & whole.str.contains("<raw_data></raw_data>", literal=True),
    )
    named = pl.all_horizontal(pl.col("scope", "object", "function") != "")
    filled = pl.col("body").is_in((samples.list.len() > 0).arg_true().cast(pl.Int64).implode())
    kept = rows.filter("sound", named, filled, pl.col("opened") == 1)
    # Gathering copies every sample, which a sound file is spared.
    own = samples if kept.height == len(samples) else samples.gather(kept["body"])
    return kept.drop("body", "opened", "sound").with_columns(samples=own), int(rows["opened"].sum())


def _field(tag: str) -> pl.Expr:
    after = pl.col("text").str.splitn(f"<{tag}>", 2).struct[1]
    parts = after.str.splitn(f"</{tag}>", 2)
    return pl.when(parts.struct[1].is_not_null()).then(parts.struct[0].str.strip_chars())
