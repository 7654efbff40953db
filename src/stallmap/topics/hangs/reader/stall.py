"""The stack that `stallmap record` saves on each rank when no step has ended for a long time."""

from dataclasses import asdict
from typing import Annotated

import msgspec
import polars as pl

from stallmap.io.pickles import has_keys, plain_data
from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.readers.base import Context
from stallmap.timeline.stacks import Frame
from stallmap.topics.hangs.schema import MOST_RANKS, STALLS

_VERSION = 1
_Rank = Annotated[int, msgspec.Meta(ge=0, le=MOST_RANKS)]
_Count = Annotated[int, msgspec.Meta(ge=-1, le=2**63 - 1)]


class _Stall(msgspec.Struct):
    rank: _Rank | None = None
    world_size: _Rank | None = None
    idle_ns: _Count | None = None
    last_step: _Count | None = None
    resumed: bool = False
    frames: list[Frame] = []


def sniff(source: Source) -> bool:
    return has_keys(source, "stallmap_stall")


def read(source: Source, context: Context) -> list[Reading]:
    with plain_data(source) as data:
        version = data.shaped(data.value, dict).get("stallmap_stall")
        if version != _VERSION:
            raise source.error(f"it is not of version {_VERSION}; upgrade stallmap to read it")
        stall = data.shaped(data.value, _Stall)
    common = msgspec.structs.asdict(stall) | {"rank": stall.rank or 0}
    frames = [{"depth": at, **asdict(frame.location)} for at, frame in enumerate(stall.frames)]
    rows = pl.DataFrame([common | frame for frame in frames or [{}]], STALLS)
    return [Reading(source=source.path, tables={"stalls": rows}, companion=True)]
