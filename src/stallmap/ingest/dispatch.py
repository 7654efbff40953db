"""Many files: each from the cache, from this process or from a worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from stallmap.execute.executor import Executor, Sharing
from stallmap.ingest.cache import Cache
from stallmap.ingest.intake import Intake, Received, compact
from stallmap.ingest.parsing import Parsed, detect
from stallmap.ingest.saved_spans import Origin
from stallmap.io.archives import unpack
from stallmap.io.scratch import Scratch
from stallmap.io.source import Source
from stallmap.model.errors import InputError
from stallmap.model.options import ReadOptions
from stallmap.model.reading import SkippedFile
from stallmap.readers.base import Context

NOT_A_PROFILE = "not a profile"
_NO_MATCH = "--log-pattern finds fewer than three steps with a time in it"
_WORTH_WORKERS_BYTES = 48 * 2**20
"""Below this much in all, starting workers takes longer than they save."""
_SHARED_BYTES = 256 * 2**20
"""A bigger file is read alone, by all the workers, so that memory follows one file."""
_FILE_COST_BYTES = 2**18
_TASK_BYTES = 64 * 2**20
"""Smaller files go to a worker several at a time, as long as each worker gets `_LEAST_TASKS`."""
_LEAST_TASKS = 8
_MOST_PACKED = 64
_SPANS_IN_MEMORY = 2_000_000


@dataclass
class Dispatch:
    options: ReadOptions
    local: Sharing
    cluster: Executor | None
    cache: Cache | None
    progress: Callable[[float], None]
    scratch: Scratch = field(default_factory=Scratch)
    parsed: list[tuple[Source, Parsed]] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    _room: int = _SPANS_IN_MEMORY
    _total: int = 1
    _done: int = 0

    def read(self, sources: Sequence[Source]) -> None:
        """Add the files, and the members of those that are archives, in order."""
        self._add(sources)
        if self.cache and self._done:
            self.cache.store.trim(self.options.limits.max_cache_bytes)

    def _add(self, sources: Sequence[Source]) -> None:
        outcomes: dict[int, Received] = {}
        waiting: dict[int, Origin] = {}
        for batch in _batches(range(len(sources))):
            settled: dict[int, Received] = {}
            for index in batch:
                try:
                    origin = Origin.of(sources[index], self.options)
                    if self.cache and (parsed := self.cache.get(origin)):
                        settled[index] = Received(parsed)
                    else:
                        self._total += _cost(origin.source)
                        waiting[index] = origin
                except InputError as error:
                    settled[index] = Received(error=error)
            outcomes.update(zip(settled, compact(settled.values()), strict=True))
        outcomes |= self._run(waiting)
        for index, source in enumerate(sources):
            self._accept(source, outcomes[index])

    def _run(self, waiting: dict[int, Origin]) -> dict[int, Received]:
        # An archive's members are on this machine only.
        if self.cluster and not any(origin.source.archive for origin in waiting.values()):
            return self._send(waiting, self.cluster, Intake(Context(self.options)))
        costs = {index: _cost(origin.source) for index, origin in waiting.items()}
        total = sum(costs.values())
        workers = self.local.workers if total >= _WORTH_WORKERS_BYTES else 1  # asking is slow too
        most = min(_SHARED_BYTES, total / max(2, workers) * 1.25)
        small = {index: waiting[index] for index, cost in costs.items() if cost <= most}
        if workers == 1 or sum(costs[index] for index in small) < _WORTH_WORKERS_BYTES:
            small = {}
        outcomes: dict[int, Received] = {}
        for batch in _batches([index for index in waiting if index not in small]):
            read = compact(self._read_here(waiting[index]) for index in batch)
            outcomes.update(zip(batch, read, strict=True))
        if small:
            intake = Intake(Context(self.options), self.cache, self.scratch.path)
            outcomes |= self._send(small, self.local, intake)
        return outcomes

    def _read_here(self, origin: Origin) -> Received:
        advance = partial(self._advance, _cost(origin.source))
        spill = self.scratch.path if self._room < _SPANS_IN_MEMORY else None
        # The first file stays in memory whatever its size: it was there already.
        room = self._room if spill else 2**62
        outcome = Intake(Context(self.options, self.local, advance), self.cache, spill, room)(
            origin
        )
        self._room -= sum(part.rows for part in outcome.parsed.ranks) if outcome.parsed else 0
        self._finish(origin)
        return outcome

    def _send(
        self, waiting: dict[int, Origin], executor: Executor, intake: Intake
    ) -> dict[int, Received]:
        outcomes = {}
        total = sum(_cost(origin.source) for origin in waiting.values())
        task = min(_TASK_BYTES, total / (_LEAST_TASKS * executor.workers))
        batches = _batches(list(waiting), int(task * len(waiting) / max(total, 1)))
        tasks = ([waiting[index] for index in batch] for batch in batches)
        results = chain.from_iterable(executor.map(intake.several, tasks))
        for (index, origin), outcome in zip(waiting.items(), results, strict=True):
            if self.cache and outcome.to_cache and outcome.parsed:
                self.cache.put(origin, outcome.parsed, spans=False)
            outcomes[index] = outcome
            self._finish(origin)
        return outcomes

    def _accept(self, source: Source, outcome: Received) -> None:
        if outcome.error is not None:
            self.errors.append(outcome.error)
        elif outcome.parsed is not None:
            self.parsed.append((source, outcome.parsed))
        elif outcome.archive:
            self._open_archive(source)
        else:
            reason = _NO_MATCH if self.options.log_pattern else NOT_A_PROFILE
            self.skipped.append(SkippedFile(source.path, reason))

    def _open_archive(self, archive: Source) -> None:
        try:
            found = unpack(replace(archive), self.scratch, lambda s: bool(detect(s, self.options)))
        except InputError as error:
            self.errors.append(error)
            return
        self.skipped += found.skipped
        self.errors += found.errors
        self._add(found.sources)

    def _advance(self, cost: int, share: float) -> None:
        self.progress((self._done + cost * share) / self._total)

    def _finish(self, origin: Origin) -> None:
        self._done += _cost(origin.source)
        self._advance(0, 0)


def _batches(indices: Sequence[int], size: int = _MOST_PACKED) -> list[Sequence[int]]:
    size = min(max(size, 1), _MOST_PACKED)
    return [indices[at : at + size] for at in range(0, len(indices), size)]


def _cost(source: Source) -> int:
    """A guess at the work, in bytes of text. The name may mislead, which only costs time."""
    packed = source.name.endswith((".gz", ".zst", ".xz", ".bz2"))
    return _FILE_COST_BYTES + source.size * (15 if packed else 1)
