"""One export as a reading for each of its ranks."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from stallmap.io.source import Source
from stallmap.model.notice import Notice
from stallmap.model.reading import Reading
from stallmap.model.tables.facts import Facts
from stallmap.model.units import counted, listed
from stallmap.readers.base import Context
from stallmap.readers.nsys.database import STRINGS, Database, is_short, open_database
from stallmap.readers.nsys.events import read_events
from stallmap.readers.nsys.payloads import messages, read_payloads
from stallmap.readers.nsys.ranks import place
from stallmap.readers.timeline import build_timeline

_LATEST_ORIGIN_NS = 2**62


def read_export(source: Source, context: Context) -> list[Reading]:
    with open_database(source) as database:
        events, skipped = read_events(database)
        context.progress(0.7)
        origin = _origin_ns(database)
        events = events.with_columns(pl.col("start_ns") + origin)
        payloads = read_payloads(database, origin)
        placement = place(database, events)
        facts = _facts(database)
        facts["world_size"] = placement.world_size
        cut_off = bool(database.damaged) or is_short(source)
        if events.is_empty() and (cut_off or STRINGS not in database.tables):
            raise source.error("this export is cut off or damaged, with no event left to read")
        warnings = tuple(_warnings(database, events, skipped, cut_off))
    facts["cut_off"] = cut_off or None
    readings = []
    for rank, own in placement.events.items():
        timeline = build_timeline(own, context.options, rank=rank, messages=messages(own, payloads))
        readings.append(
            Reading(
                source=source.path,
                tables=timeline.tables,
                facts=facts | {"step_source": timeline.step_source},
                warnings=timeline.warnings,
                job="nsys" if placement.in_job else source.path,
                rank=rank,
            )
        )
    first, *rest = readings or [Reading(source=source.path, facts=facts)]
    return [replace(first, warnings=(*warnings, *first.warnings), skipped_records=skipped), *rest]


def _origin_ns(database: Database) -> int:
    """The wall clock at the capture's start, which lines up the files of a job."""
    times = database.select("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"]).drop_nulls()
    return next((time for time in times.to_series() if 0 < time < _LATEST_ORIGIN_NS), 0)


class _Facts(Facts, total=False):
    producer_version: str | None
    schema_version: str | None


def _facts(database: Database) -> _Facts:
    about = {
        name: value
        for table in ("EXPORT_META_DATA", "META_DATA_EXPORT")
        for name, value in database.select(table, texts=["name", "value"]).iter_rows()
    }
    models = database.select("TARGET_INFO_GPU", texts=["name"])["name"].drop_nulls()
    return _Facts(
        producer="nsys",
        producer_version=about.get("EXPORT_PRODUCT_VERSION"),
        schema_version=about.get("EXPORT_SCHEMA_VERSION"),
        gpu_name=next(iter(models), None),
    )


def _warnings(
    database: Database, events: pl.DataFrame, lost: int, cut_off: bool
) -> Iterator[Notice | str]:
    if cut_off:
        tables = listed(dict.fromkeys(database.damaged)) or "its last tables"
        yield f"it is cut off or damaged, and rows of {tables} are missing; export it again"
    if lost:
        yield f"left out {counted(lost, 'event')} with no end, or with an impossible time or device"
    if events.is_empty():
        yield Notice(
            "no kernels were captured, nor any copy, CUDA call or NVTX range, so the GPU's use is "
            "unknown. Run `nsys profile --trace=cuda,nvtx`, and check that the capture covers "
            "training.",
            hides_all=True,
        )
    if graphs := events["name"].cat.starts_with("CUDA graph").sum():
        yield (
            f"{counted(int(graphs), 'CUDA graph replay')} recorded without the kernels inside, and "
            "counted as compute; record with --cuda-graph-trace=node to see them"
        )
    # The messages can name hosts and paths, so they are searched and never repeated.
    messages = database.select("DIAGNOSTIC_EVENT", texts=["text"])["text"]
    if messages.str.contains(
        r"Not all CUDA events|(?i:CUPTI.*(?:dropped|could not allocate))"
    ).any():
        yield (
            "Nsight Systems says that CUDA events may be missing; end the capture with "
            "cudaProfilerStop(), or let the program exit by itself"
        )
