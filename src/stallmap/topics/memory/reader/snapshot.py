"""PyTorch's memory snapshot: the allocator's blocks at the end, and the events that led there."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import polars as pl

from stallmap.io.pickles import Data, has_keys, plain_data
from stallmap.io.search import rank_in_name
from stallmap.io.source import Source
from stallmap.model.notice import Notice
from stallmap.model.reading import Reading
from stallmap.model.tables import conform
from stallmap.readers.base import Context
from stallmap.timeline.stacks import Frame
from stallmap.topics.memory.reader import origins
from stallmap.topics.memory.reader.history import Mark, replay

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=2**50)]
_Micros = Annotated[int, msgspec.Meta(ge=-1, le=2**53)]
_Device = Annotated[int, msgspec.Meta(ge=-1, le=1023)]
_Name = Annotated[str, msgspec.Meta(max_length=100)]
_ADDRESSES = 2**63 - 1
_MOST_DEVICES = 1024
_UNBALANCED = Notice(
    "its events do not add up to its final blocks, so its history and peak are not reliable",
    "snapshot-unbalanced",
)


class _Event(msgspec.Struct, gc=False):
    action: _Name
    addr: int = 0
    size: int = 0
    time_us: _Micros | None = None
    device_free: _Bytes | None = None
    frames: Any = None


class _Use(msgspec.Struct, gc=False):
    real_size: _Bytes | None = None
    frames: Any = None


class _Block(msgspec.Struct, gc=False):
    size: _Bytes
    state: _Name
    requested_size: _Bytes | None = None
    frames: Any = None
    history: Any = None
    """Where old releases keep the frames."""


class _Segment(msgspec.Struct):
    address: int
    blocks: Any
    device: _Device = 0
    is_expandable: bool = False
    segment_pool_id: tuple[int, int] = (0, 0)


class _Annotation(msgspec.Struct, gc=False):
    name: str = ""
    stage: _Name = ""
    time_us: _Micros = 0


class _Snapshot(msgspec.Struct):
    segments: list[_Segment] = []
    device_traces: Annotated[list[Any], msgspec.Meta(max_length=_MOST_DEVICES)] = []
    external_annotations: list[_Annotation] = []


def sniff(source: Source) -> bool:
    return has_keys(source, "device_traces") or has_keys(source, "segment_type", "total_size")


def read(source: Source, context: Context) -> list[Reading]:
    rank = rank_in_name(source, trailing=False)
    parts: dict[str, list[pl.DataFrame]] = {}
    balanced = True
    with plain_data(source) as data:
        for device, blocks, events, marks in _devices(data):
            history, allocations = replay(events, blocks, marks)
            held = blocks.filter(pl.col("state") != "inactive")["requested_bytes"].sum()
            balanced &= history.is_empty() or history["live_bytes"][-1] == held
            blocks = blocks.drop("address", *origins.SCHEMA)
            tables = {"memory_events": history, "allocations": allocations, "memory_blocks": blocks}
            for name, rows in tables.items():
                placed = rows.with_columns(rank=pl.lit(rank), device=pl.lit(device))
                parts.setdefault(name, []).append(conform(name, placed))
    if not parts:
        raise source.error("the snapshot is empty: PyTorch held no memory on any device")
    tables = {name: pl.concat(frames) for name, frames in parts.items()}
    warnings = () if balanced else (_UNBALANCED,)
    return [Reading(source=source.path, tables=tables, warnings=warnings, companion=True)]


def _devices(data: Data) -> Iterator[tuple[int, pl.DataFrame, pl.DataFrame, list[Mark]]]:
    # The oldest releases saved the list of segments alone.
    value = {"segments": data.value} if isinstance(data.value, list) else data.value
    snapshot = data.shaped(value, _Snapshot)
    marks = [Mark(a.name[:100], a.stage, a.time_us * 1000) for a in snapshot.external_annotations]
    traces = {device: trace for device, trace in enumerate(snapshot.device_traces) if trace}
    segments: dict[int, list[_Segment]] = {}
    for segment in snapshot.segments:
        segments.setdefault(segment.device, []).append(segment)
    for device in sorted({*traces, *segments}):
        events = data.shaped(traces.get(device, []), list[_Event])
        data.charge([events, marks[::8]])
        yield device, _blocks(data, segments.get(device, [])), _events(data, events), marks


def _origins(data: Data, stacks: list[Any]) -> pl.DataFrame:
    codes, distinct = data.distinct(stacks)
    rows = [origins.origin(data.shaped(stack, list[Frame])) for stack in distinct]
    return pl.DataFrame(rows, origins.SCHEMA)[pl.Series(codes, dtype=pl.UInt32)]


def _events(data: Data, events: list[_Event]) -> pl.DataFrame:
    def column(name: str) -> pl.Series:
        return pl.Series(list(map(attrgetter(name), events)), dtype=pl.Int64, strict=False)

    rows = pl.DataFrame(
        {
            "action": pl.Series([event.action for event in events], dtype=pl.String),
            "address": pl.Series([event.addr & _ADDRESSES for event in events], dtype=pl.Int64),
            "bytes": column("size").fill_null(0).clip(0),
            "time_ns": column("time_us") * 1000,
            "device_free_bytes": column("device_free"),
        }
    )
    stacks = [None if event.action.startswith("free") else event.frames for event in events]
    return rows.hstack(_origins(data, stacks))


def _blocks(data: Data, segments: list[_Segment]) -> pl.DataFrame:
    rows, stacks = [], []
    for segment in segments:
        address = start = segment.address & _ADDRESSES
        blocks = data.shaped(segment.blocks, list[_Block])
        data.charge([blocks])
        for block in blocks:
            old = block.history[0] if isinstance(block.history, list) and block.history else {}
            use, idle = data.shaped(old, _Use), block.state == "inactive"
            requested = None if idle else block.requested_size or use.real_size or block.size
            pool = (segment.is_expandable, any(segment.segment_pool_id))
            rows.append((start, *pool, block.state, block.size, requested, address))
            stacks.append(None if idle else block.frames or use.frames)
            address = (address + block.size) & _ADDRESSES
    schema = {
        "segment": pl.Int64,
        "expandable": pl.Boolean,
        "private": pl.Boolean,
        "state": pl.String,
        **dict.fromkeys(("bytes", "requested_bytes", "address"), pl.Int64),
    }
    return pl.DataFrame(rows, schema, orient="row").hstack(_origins(data, stacks))
