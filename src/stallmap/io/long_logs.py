"""Logs that may be too long to hold in memory, as blocks of lines and as a sample."""

from collections.abc import Iterator

import polars as pl

from stallmap.io.source import Source

BLOCK_BYTES = 16 << 20
_WHOLE_BYTES, _START_BYTES = 16 << 20, 4 << 20
_WINDOWS, _WINDOW_BYTES = 16, 1 << 18
_STREAMED_BLOCKS = 2


def is_text(source: Source) -> bool:
    """A log that was emptied while in use begins with zero bytes, and any may have a stray one."""
    return source.head.lstrip("\0")[:512].count("\0") < 4


def blocks(source: Source, size: int = BLOCK_BYTES) -> Iterator[bytes]:
    """Whole lines of UTF-8. Each block begins with the end of the line before it."""
    rest, most = b"\n", source.limits.max_line_bytes
    with source.open_utf8() as stream:
        while read := stream.read(size):
            end = read.rfind(b"\n")
            end = read.rfind(b"\r") if end < 0 else end
            if end < 0:
                rest += read
            else:
                yield b"".join((rest, memoryview(read)[:end], b"\n"))
                rest = read[end:]
            if len(rest) > most:
                raise source.error(f"a line is over {most:,} bytes long; raise --max-line-bytes")
    if rest.strip():
        yield rest


def lines_of(block: bytes) -> pl.Series:
    """A carriage return ends a line too, as each state of a progress bar is one."""
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\xa0" in block:  # output that was copied from a web page has no-break spaces
        block = block.replace(b"\xc2\xa0", b" ")
    try:
        return pl.read_lines(block).to_series().rename("text")
    except pl.exceptions.ComputeError:
        return pl.read_lines(block.decode(errors="replace").encode()).to_series().rename("text")


def sample(source: Source) -> bytes:
    """A short log whole. Of a long one the start, and stretches of the rest if it can seek."""
    if (path := source.plain_path) is None or source.size <= _WHOLE_BYTES:
        count = 1 if source.remote else _STREAMED_BLOCKS
        return b"".join(block for _, block in zip(range(count), blocks(source), strict=False))
    with path.open("rb") as stream:
        pieces = [b"", stream.read(_START_BYTES)]
        for window in range(1, _WINDOWS + 1):
            stream.seek(source.size * window // _WINDOWS - _WINDOW_BYTES)
            pieces.append(stream.read(_WINDOW_BYTES))
    return b"\n".join(pieces)
