"""Parsed files as entries of the cache: an index with the tables, and a file with the spans."""

import itertools
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from stallmap.ingest import saved_spans
from stallmap.ingest.parsing import Parsed
from stallmap.ingest.saved_spans import Origin, Saved, SavedSpans
from stallmap.io.store import Store
from stallmap.model.notice import Notice
from stallmap.model.reading import Reading
from stallmap.model.trace import RankSpans, Reduced


class _Rank(msgspec.Struct):
    rank: int | None
    source: str
    rows: int
    spans: Saved | None
    reduced: dict[str, dict[str, bytes]]


class _Reading(msgspec.Struct):
    source: str
    format: str
    tables: dict[str, bytes]
    facts: dict[str, Any]
    warnings: tuple[Notice | str, ...]
    skipped_records: int
    job: str | None
    companion: bool
    rank: int | None
    part: str | None
    period: tuple[int, int] | None
    ranks: list[_Rank]


@dataclass(frozen=True)
class Cache:
    store: Store

    def get(self, origin: Origin) -> Parsed | None:
        if (entry := self._entry(origin)) is None:
            return None
        return self.store.get(
            entry,
            lambda index: _restore(msgspec.json.decode(index, type=list[_Reading]), entry, origin),
        )

    def put(self, origin: Origin, parsed: Parsed, *, spans: bool = True) -> Parsed | None:
        """The file with its spans saved in the new entry, or None if none was written."""
        saved: list[Saved] = []

        def save(folder: str) -> bytes:
            saved.extend(saved_spans.save_spans(parsed, folder) if spans else ())
            return msgspec.json.encode(_save(parsed, saved))

        entry = self._entry(origin)
        if entry is None or not self.store.put(entry, save):
            return None
        return saved_spans.let_go(parsed, origin, entry, saved)

    def _entry(self, origin: Origin) -> str | None:
        if origin.version is None:
            return None
        return self.store.entry(origin.source.path, origin.version, origin.options.for_cache())


def _save(parsed: Parsed, spans: list[Saved]) -> list[_Reading]:
    copies = iter(spans)

    def frames(tables: Reduced) -> dict[str, bytes]:
        return {key: saved_spans.encoded(frame) for key, frame in tables.items()}

    def rank(part: RankSpans) -> _Rank:
        reduced = {key: frames(tables) for key, tables in part.reduced.items()}
        return _Rank(part.rank, part.source, part.rows, next(copies, None), reduced)

    return [
        _Reading(
            r.source,
            r.format,
            frames(r.tables),
            dict(r.facts),
            r.warnings,
            int(r.skipped_records),
            r.job,
            r.companion,
            r.rank,
            r.part,
            r.period,
            [rank(part) for part in r.ranks],
        )
        for r in parsed.readings
    ]


def _restore(index: list[_Reading], folder: str, origin: Origin) -> Parsed:
    places = itertools.count()

    def frames(tables: dict[str, bytes]) -> dict[str, pl.DataFrame]:
        return {key: saved_spans.decoded(data) for key, data in tables.items()}

    def rank(part: _Rank) -> RankSpans:
        if part.spans is not None:
            saved_spans.checked_bytes(folder, part.spans)
        load = SavedSpans(origin, next(places), folder, part.spans)
        reduced: dict[str, Reduced] = {key: frames(tables) for key, tables in part.reduced.items()}
        return RankSpans("", part.rank, part.source, part.rows, load, reduced)

    def reading(saved: _Reading) -> Reading:
        fields = msgspec.structs.asdict(saved)
        fields.update(tables=frames(saved.tables), ranks=tuple(map(rank, saved.ranks)))
        return Reading(**fields)

    return Parsed([reading(saved) for saved in index])
