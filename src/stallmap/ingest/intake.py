"""What is done with one file, in whichever process it is sent to."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from stallmap.ingest import saved_spans
from stallmap.ingest.cache import Cache
from stallmap.ingest.packing import packed
from stallmap.ingest.parsing import Parsed, parse, reduce_ranks
from stallmap.ingest.saved_spans import Origin
from stallmap.io.archives import is_archive
from stallmap.io.source import Source
from stallmap.model.errors import InputError
from stallmap.readers.base import Context

FEW_SPANS = 200
"""A file with no more than these is not cached, and is reduced only if that is asked for."""


@dataclass(frozen=True)
class Received:
    """With nothing set, the file is no profile."""

    parsed: Parsed | None = None
    error: InputError | None = None
    archive: bool = False
    to_cache: bool = False
    """It belongs in the cache, and the intake had none."""


def compact(outcomes: Iterable[Received]) -> list[Received]:
    """The same outcomes in less memory, and quicker to send."""
    given = list(outcomes)
    files = packed([outcome.parsed for outcome in given])
    return [replace(outcome, parsed=file) for outcome, file in zip(given, files, strict=True)]


@dataclass(frozen=True)
class Intake:
    context: Context = field(default_factory=Context)
    cache: Cache | None = None
    spill_folder: str | None = None
    """Where spans go without a cache. With neither, they are read from the input when needed."""
    keep_spans: int = 0
    """Up to this many stay in memory as well."""

    def __call__(self, origin: Origin) -> Received:
        source = origin.fresh_source()
        try:
            if is_archive(source):
                return Received(archive=True)
            parsed = parse(source, self.context)
        except InputError as error:
            # A traceback would keep the reader's frames, and their data, alive.
            return Received(error=InputError(error.path, error.cause, error.line))
        return Received() if parsed is None else self._put_away(parsed, source, origin)

    def several(self, origins: Iterable[Origin]) -> list[Received]:
        return compact(map(self, origins))

    def _put_away(self, parsed: Parsed, source: Source, origin: Origin) -> Received:
        if any(reading.run is not None for reading in parsed.readings):
            return Received(parsed)  # an export is as quick to read as a cache entry
        spans = sum(part.rows for part in parsed.ranks)
        if many := spans > FEW_SPANS:
            reduce_ranks(parsed)
        # Other formats hold totals, and are parsed about as fast as the cache is read.
        worth = many and not source.used_siblings
        cached = self.cache.put(origin, parsed) if self.cache and worth else None
        if many and spans > self.keep_spans:
            parsed = cached or self._spill(parsed, origin)
        return Received(parsed, to_cache=worth and self.cache is None)

    def _spill(self, parsed: Parsed, origin: Origin) -> Parsed:
        if (folder := self.spill_folder) is not None:
            with suppress(OSError):
                return saved_spans.let_go(
                    parsed, origin, folder, saved_spans.save_spans(parsed, folder)
                )
        return saved_spans.let_go(parsed, origin)
