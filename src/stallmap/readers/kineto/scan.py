"""Stream a whole file through the decoder, on as many workers as there are."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from stallmap.execute.executor import InProcess
from stallmap.io.source import Source
from stallmap.readers.base import Context
from stallmap.readers.kineto import pieces, root
from stallmap.readers.kineto.contents import Contents, is_exact
from stallmap.readers.kineto.decode import Damage, decode
from stallmap.readers.kineto.pieces import Piece
from stallmap.readers.kineto.schema import Clock

PARALLEL_BYTES = 96 << 20
"""For less than this, starting workers takes longer than they save."""
_USUAL_COMPRESSION = 14


@dataclass(frozen=True)
class Scan:
    contents: Contents
    root: root.Root
    damage: Damage
    cut_off: bool
    """The file ends inside its array of events."""
    unread: int
    """Events after the end of the array, as when two traces are joined."""


def scan(source: Source, context: Context, piece_bytes: int = pieces.PIECE_BYTES) -> Scan:
    try:
        with source.open_utf8() as stream:
            return _Scanner(source, context, piece_bytes).run(stream)
    except RecursionError:
        raise source.error("its JSON is nested too deeply to be a trace") from None
    except pieces.OversizedError as error:
        raise source.error(
            f"an event is longer than {source.limits.max_line_bytes:,} bytes; "
            "raise --max-line-bytes",
            line_at(source, error.args[0]),
        ) from None


def line_at(source: Source, offset: int) -> int:
    """Lines are counted only for a message, since that takes another pass."""
    line = 1
    with source.open_utf8() as stream:
        while offset > 0 and (data := stream.read(min(offset, 1 << 20))):
            line, offset = line + data.count(b"\n"), offset - len(data)
    return line


class _Scanner:
    def __init__(self, source: Source, context: Context, piece_bytes: int) -> None:
        self._source, self._context, self._piece_bytes = source, context, piece_bytes
        self._limit = source.limits.max_line_bytes
        self._sent: deque[Piece] = deque()
        # How much a compressed file holds is not known until its end.
        self._expected = source.size * (1 if source.plain_path else _USUAL_COMPRESSION)

    def run(self, stream: BinaryIO) -> Scan:
        opening, ahead = root.read_opening(self._source, stream)
        executor = self._context.executor if self._expected >= PARALLEL_BYTES else InProcess()
        contents, damage, rest, closed, unread = Contents(), Damage(), b"", False, 0
        for decoded in executor.share(decode, self._pieces(stream, ahead, len(opening) + 1)):
            piece = self._sent.popleft()
            self._report(piece)
            if closed:
                text = piece.read()
                unread += text.count(b'"ph"')
                rest += text[: max(0, self._limit - len(rest))]
                continue
            if rest:  # The piece was cut inside an event, so its worker misread it.
                start = piece.start - len(rest)
                if len(rest) > self._limit:
                    raise pieces.OversizedError(start)
                piece = Piece(start, piece.stop, piece.last, rest + piece.read())
                decoded = decode(piece)
            if not is_exact(decoded.batch):
                decoded = decode(piece, Clock.TEXT)
            contents.add(decoded.batch)
            damage.add(decoded.damage)
            rest, closed = decoded.rest, decoded.closed
            unread = rest.count(b'"ph"')
        outer = root.parse(opening, rest if closed else b"}")
        if not closed and rest.strip():
            damage.lost += max(1, unread)
        return Scan(contents, outer, damage, not closed, unread * (closed and not outer.intact))

    def _pieces(self, stream: BinaryIO, ahead: bytes, start: int) -> Iterator[Piece]:
        size, path = self._piece_bytes, self._source.plain_path
        if path is None:
            found = pieces.of_stream(stream, ahead, start, size, self._limit)
        else:
            found = pieces.of_file(stream, os.path.abspath(path), start, size, self._limit)
        for piece in found:
            self._sent.append(piece)
            yield piece

    def _report(self, piece: Piece) -> None:
        share = piece.stop / max(1, self._expected)
        if self._source.plain_path is None and share > 0.8:
            share = 1 - 0.16 / share  # it slows down, and never arrives early
        self._context.progress(1.0 if piece.last else share)
