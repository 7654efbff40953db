"""From a scanned file to its `Reading`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from stallmap.io.source import Source
from stallmap.model.columns import frame_of, known, nullable, rows_at, rows_where
from stallmap.model.notice import Notice
from stallmap.model.options import ReadOptions
from stallmap.model.reading import Reading
from stallmap.model.tables.facts import Facts
from stallmap.model.units import counted
from stallmap.readers.kineto import halves, stamps
from stallmap.readers.kineto.columns import Details, Signature
from stallmap.readers.kineto.counters import memory_counters
from stallmap.readers.kineto.groups import message_table
from stallmap.readers.kineto.operators.table import operator_work
from stallmap.readers.kineto.places import Places
from stallmap.readers.kineto.processes import Process, split
from stallmap.readers.kineto.scan import Scan, line_at
from stallmap.readers.timeline import build_timeline
from stallmap.readers.timeline.events import NONE, Mask, Numbers
from stallmap.readers.timeline.xla_waits import with_waits
from stallmap.readers.work.peaks import Gpu, Peaks, peaks_of
from stallmap.readers.work.table import small_grid_table

_PLACE = pl.Schema({"category": pl.Categorical(), "device": pl.Int32(), "lane": pl.Categorical()})
_UNUSABLE = {
    "mtia_ccp_events": "MTIA device events mix work with waits, so only the host is analysed.",
    "cuda_profiler_range": "it was recorded with hardware counters, which give no kernel times. "
    "Record again without them.",
}
_XLA_MOST_EVENTS = 1_000_000
_CAPPED = Notice(
    f"it has exactly {_XLA_MOST_EVENTS:,} events, which is the most that XLA exports as JSON, so "
    "it probably stops early; pass the .xplane.pb file beside it, or record fewer steps",
    "event_cap",
)


class _Facts(Facts, total=False):
    events: int


def convert(source: Source, scan: Scan, options: ReadOptions) -> list[Reading]:
    root, details = scan.root, scan.contents.details
    signatures = scan.contents.signatures()
    places = Places(signatures, details.titles)
    found = [places.of(own) for own in signatures]
    kinds = frame_of(
        **{
            name: pl.Series([getattr(own, name) for own in found], dtype=t)
            for name, t in _PLACE.items()
        },
        name=pl.Series([own.name for own in signatures], dtype=pl.Categorical),
    )
    signature = scan.contents.take("signature")
    events, kept, faults = _events(scan, signatures, signature, kinds, places.is_xla)
    if not kept.any():
        cause = "it is cut off before its first" if scan.cut_off else "it holds no"
        raise source.error(f"{cause} timed event; was the profiler running during the work?")
    whole = Process(root.rank, kept, tuple(details.allocations))
    merged = [] if places.is_xla else split(events, kept, signature, signatures, details.titles)
    categories = {own.cat for own in signatures}
    unusable = [Notice(why, hides_all=True) for cat, why in _UNUSABLE.items() if cat in categories]
    readings = []
    parts = [(p, rows_where(events, p.rows)) for p in merged or [whole]]
    del events, signature  # they would add to the peak of memory
    for process, own in parts:
        reading = _reading(source, scan, options, own, process)
        if places.is_xla:
            spans = with_waits(reading.tables["spans"])
            reading = replace(reading, tables={**reading.tables, "spans": spans})
        facts = _Facts(
            producer="xla" if places.is_xla else "pytorch",
            events=details.phases.total(),
            world_size=root.world_size,
            backend=root.backend,
            gpu_name=reading.facts.get("gpu_name") or places.device_type,
            cut_off=scan.cut_off or None,
            device_unusable=bool(unusable) or None,
        )
        job = source.path if merged else None if root.rank is None else "kineto"
        readings.append(replace(reading, facts=reading.facts | facts, job=job))
    first = readings[0]
    warnings: list[Notice | str] = [
        *_damage_warnings(source, scan),
        *(
            Notice(f"left out {counted(n, 'event')} with {fault}", fault)
            for fault, n in faults.items()
        ),
        *unusable,
        *first.warnings,
    ]
    if places.is_xla and _XLA_MOST_EVENTS in _event_counts(details.phases):
        warnings.append(_CAPPED)
    if first.rank is None and first.tables["collectives"].height and not places.is_xla:
        warnings.append(
            "it has collectives but no rank, so it is analysed on its own; start the profiler "
            "after init_process_group"
        )
    skipped = scan.damage.lost + scan.unread + faults.total()
    return [replace(first, warnings=tuple(warnings), skipped_records=skipped), *readings[1:]]


def _reading(
    source: Source, scan: Scan, options: ReadOptions, events: pl.DataFrame, process: Process
) -> Reading:
    details, rank, kept = scan.contents.details, process.rank, process.rows
    rows = np.fromiter(details.messages, np.int64, len(details.messages))
    rows = rows[kept[rows]]
    places = zip((np.cumsum(kept) - 1)[rows].tolist(), rows.tolist(), strict=True)
    messages = message_table(
        {place: details.messages[row] for place, row in places}, replace(scan.root, rank=rank)
    )
    timeline = build_timeline(events, options, rank=rank, messages=messages)
    tables = timeline.tables
    if records := b"".join(details.allocations.get(pid, b"") for pid in process.pids):
        tables["counters"] = memory_counters(records, scan.root.base_ns, rank)
    devices, gpus = timeline.devices, scan.root.gpus
    gpu = next(filter(None, [*map(gpus.get, devices), *gpus.values()]), Gpu())
    peaks = peaks_of(gpu, options.peaks)
    if details.calls.rows or details.small_grids:
        span_of_row = np.full(len(kept), NONE)
        span_of_row[np.flatnonzero(kept)[timeline.event_of_span]] = np.arange(
            tables["spans"].height
        )
        tables |= _work(tables["spans"], details, span_of_row, peaks)
    facts = Facts(step_source=timeline.step_source, gpu_name=gpu.name)
    return Reading(
        source=source.path,
        tables=tables,
        facts=facts | peaks.facts() if devices else facts,
        warnings=timeline.warnings,
        rank=rank,
    )


def _work(
    spans: pl.DataFrame, details: Details, span_of_row: Numbers, peaks: Peaks
) -> dict[str, pl.DataFrame]:
    kernels = span_of_row[list(details.small_grids)]
    blocks = np.fromiter(details.small_grids.values(), float)[kernels != NONE]
    tables = {"small_grids": small_grid_table(spans, kernels[kernels != NONE], blocks)}
    if details.calls.rows:
        tables["work"] = operator_work(spans, details.calls, span_of_row, peaks)
    return tables


def _event_counts(phases: Counter[str]) -> tuple[int, int]:
    """With and without the events that only name rows."""
    written = phases.total() - phases[""]
    return written, written - phases["M"]


def _events(
    scan: Scan, signatures: list[Signature], signature: Numbers, kinds: pl.DataFrame, is_xla: bool
) -> tuple[pl.DataFrame, Mask, Counter[str]]:
    """The timed events, which of them are spans, and the faults found."""
    contents, details = scan.contents, scan.contents.details
    start, duration, correlation = map(contents.take, ("start", "duration", "correlation"))
    kept = known(kinds["category"])[signature]
    on_device = known(kinds["device"])[signature]
    faults: Counter[str] = Counter()
    if details.opens:
        begins, ends = halves.paired(details.opens, signatures, signature, start)
        duration[begins] = start[ends] - start[begins]
        correlation[begins] = np.maximum(correlation[begins], correlation[ends])
        kept[np.setdiff1d(list(details.opens), begins)] = False
        faults["only a beginning or only an end"] = len(details.opens) - 2 * len(begins)
    for fault, faulty in stamps.faults(start, duration, correlation, kept, on_device).items():
        faults[fault] = int(faulty.sum())
        kept &= ~faulty
    events = frame_of(
        **rows_at(kinds, signature).to_dict(),
        start_ns=start + scan.root.base_ns,
        duration_ns=duration,
        correlation=correlation,
        external_id=contents.take("external_id"),
        **_sparse(contents.rows, bytes=details.sizes, step_num=details.step_numbers),
    )
    if is_xla:  # It has no categories, but only calls have a correlation id.
        is_call = pl.col("device").is_null() & (pl.col("correlation") >= 0)
        call = pl.lit("cuda_runtime", pl.Categorical)
        events = events.with_columns(category=pl.when(is_call).then(call).otherwise("category"))
    return events, kept, +faults


def _sparse(rows: int, **columns: Mapping[int, int]) -> dict[str, pl.Series]:
    filled = {}
    for name, values in columns.items():
        if values:
            column: Numbers = np.full(rows, -1)
            column[list(values)] = list(values.values())
            filled[name] = nullable(column)
    return filled


def _damage_warnings(source: Source, scan: Scan) -> Iterator[Notice | str]:
    damage, phases = scan.damage, scan.contents.details.phases
    if damage.first is not None:
        outcomes = [f"repaired {counted(damage.repaired, 'event')}"] if damage.repaired else []
        outcomes += [f"left out {counted(damage.lost, 'unreadable event')}"] if damage.lost else []
        line = line_at(source, damage.first)
        yield Notice(
            f"it has malformed events, first on line {line:,}: {' and '.join(outcomes)}",
            "malformed",
        )
    if scan.cut_off:
        yield Notice(
            f"it is cut off after {counted(phases.total(), 'event')}. The profiler writes events "
            "by type and not by time, so any step may lack some",
            "cut_off",
        )
    elif scan.unread:
        yield Notice(
            f"left out {counted(scan.unread, 'event')} after the end of the trace", "unread"
        )
    elif not scan.root.intact:
        yield "the metadata around its events is malformed or cut off; all events were read"
