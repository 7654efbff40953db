"""PyTorch's flight recorder: one rank's recent collectives, as a pickle or as JSON."""

import math
import re
from itertools import chain
from typing import Annotated, Any

import msgspec
import polars as pl

from stallmap.io.pickles import Data, has_keys, is_pickle, plain_data
from stallmap.io.search import rank_in_name
from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.units import shorten
from stallmap.readers.base import Context
from stallmap.timeline.stacks import Frame, own_frame
from stallmap.topics.hangs.schema import CALLS, GROUPS

_Count = Annotated[int, msgspec.Meta(ge=-1, le=2**63 - 1)]
_Name = Annotated[str, msgspec.Meta(max_length=1000)]
_PEER = re.compile(r" \d+(?:->|<-)(\d{1,6})$")
_MOST_DIMENSIONS = 64


class _Entry(msgspec.Struct, gc=False):
    profiling_name: _Name
    process_group: tuple[_Name, _Name] | None = None
    pg_id: _Count = 0
    collective_seq_id: _Count | None = None
    seq_id: _Count = 0
    """The only counter before version 2."""
    p2p_seq_id: _Count = 0
    input_sizes: Any = ()
    input_dtypes: Any = ()
    state: _Name = ""
    retired: bool = False
    time_created_ns: _Count | None = None
    frames: Any = ()

    @property
    def group(self) -> tuple[str, str]:
        name, description = self.process_group or ("", "")
        return name or str(self.pg_id), description


class _Config(msgspec.Struct):
    desc: _Name = ""
    ranks: str = ""


class _Status(msgspec.Struct):
    last_enqueued_collective: _Count = -1
    last_completed_collective: _Count = -1


class _Dump(msgspec.Struct):
    entries: list[_Entry] = []
    pg_config: dict[_Name, _Config] | None = None
    pg_status: dict[int, _Status] | None = None


def sniff(source: Source) -> bool:
    # A pickle starts with its version, and JSON, whose keys are sorted, ends with it.
    beside = "version" if is_pickle(source) else "pg_status"
    return has_keys(source, "entries", "profiling_name") or has_keys(source, "pg_config", beside)


def read(source: Source, context: Context) -> list[Reading]:
    rank = rank_in_name(source, trailing=True)
    if rank is None:
        raise source.error("a dump's rank is only in its file's name, which must end with it")
    with plain_data(source) as data:
        tables = _tables(data)
    ranked = {name: rows.with_columns(rank=pl.lit(rank, pl.Int32)) for name, rows in tables.items()}
    return [Reading(source=source.path, tables=ranked, rank=rank, companion=True)]


def _tables(data: Data) -> dict[str, pl.DataFrame]:
    dump = data.shaped(data.value, _Dump)
    # Groups with the same members share one text, which is cheap to go through.
    data.charge(range(len(group.ranks) // 64) for group in (dump.pg_config or {}).values())
    names = [entry.group[0] for entry in dump.entries]
    called = dict(zip(names, dump.entries, strict=True))
    return {"comm_calls": _calls(data, dump.entries, names), "comm_groups": _groups(dump, called)}


def _calls(data: Data, entries: list[_Entry], groups: list[str]) -> pl.DataFrame:
    """Entries repeat a few kinds of call, so each kind is described once."""
    stack_codes, stacks = data.distinct([entry.frames for entry in entries])
    frames = [own_frame(data.shaped(stack, list[Frame])) for stack in stacks]
    ops = [entry.profiling_name for entry in entries]
    kinds: dict[tuple[str, str, bytes, int], int] = {}
    keys = zip(groups, ops, _inputs(data, entries), stack_codes, strict=True)
    codes = pl.Series([kinds.setdefault(key, len(kinds)) for key in keys], dtype=pl.UInt32)
    described = ("group_name", "op", "peer", "sizes", "elements", "dtypes")
    columns = {name: CALLS[name] for name in (*described, "file", "line", "function")}
    told = [_described(group, op, tensors, frames[stack]) for group, op, tensors, stack in kinds]
    rows = pl.DataFrame(told, columns, orient="row")
    peers = rows["peer"].is_not_null().gather(codes).to_list()
    seqs = [
        (e.seq_id if e.collective_seq_id is None else e.p2p_seq_id if p2p else e.collective_seq_id)
        for e, p2p in zip(entries, peers, strict=True)
    ]
    finished = [
        e.retired if e.profiling_name.startswith("gloo") else e.state == "completed"
        for e in entries
    ]
    calls = rows[codes].with_columns(
        seq=pl.Series(seqs, dtype=pl.Int64),
        finished=pl.Series(finished, dtype=pl.Boolean),
        time_ns=pl.Series([entry.time_created_ns or None for entry in entries], dtype=pl.Int64),
    )
    return _unbatched(calls, entries) if (rows["op"] == "coalesced").any() else calls


def _inputs(data: Data, entries: list[_Entry]) -> list[bytes]:
    """Each entry's sizes and types, as JSON."""
    sizes, dtypes = [e.input_sizes for e in entries], [e.input_dtypes for e in entries]
    try:
        data.charge(chain(sizes, dtypes))
        data.charge(chain.from_iterable(chain(sizes, dtypes)))
    except TypeError as error:
        raise data.source.error("it is damaged: an entry's sizes or types are no list") from error
    pairs = zip(
        data.shaped(sizes, list[list[list[_Count]]]),
        data.shaped(dtypes, list[list[_Name]]),
        strict=True,
    )
    return list(map(msgspec.json.Encoder().encode, pairs))


def _described(group: str, name: str, tensors: bytes, frame: Frame | None) -> tuple[Any, ...]:
    sizes, dtypes = msgspec.json.decode(tensors)
    peer = _PEER.search(name)
    elements = sum(math.prod(shape[:_MOST_DIMENSIONS]) for shape in sizes)
    place = frame and frame.location
    return (
        group,
        name.rpartition(":")[2].partition(" ")[0],
        peer and int(peer[1]),
        shorten(", ".join(map(str, sizes)), 200),
        elements if abs(elements) < 2**63 else None,
        shorten(", ".join(dict.fromkeys(dtypes)), 200),
        *((place.file, place.line, place.function) if place else (None, None, None)),
    )


def _unbatched(calls: pl.DataFrame, entries: list[_Entry]) -> pl.DataFrame:
    """Batched sends and receives are never marked finished: the entry that closes them is."""
    finished, is_p2p = calls["finished"].to_list(), calls["peer"].is_not_null().to_list()
    kept = [True] * len(entries)
    for end, op in enumerate(calls["op"]):
        at = end - 1
        batch = (entries[end].pg_id, entries[at].p2p_seq_id)
        while op == "coalesced" and at >= 0 and is_p2p[at]:
            if (entries[at].pg_id, entries[at].p2p_seq_id) != batch:
                break
            finished[at], kept[end] = finished[end], False
            at -= 1
    return calls.with_columns(finished=pl.Series(finished)).filter(pl.Series(kept))


def _groups(dump: _Dump, called: dict[str, _Entry]) -> pl.DataFrame:
    """A row for each group, and one in any case, to show that the rank left a dump."""
    configs = dump.pg_config or {}
    ids = _local_ids(dump, {name: entry.pg_id for name, entry in called.items()})
    rows = []
    for name in {**configs, **called} or [""]:
        config, entry = configs.get(name, _Config()), called.get(name)
        status = (dump.pg_status or {}).get(ids.get(name, -1), _Status())
        counters = (status.last_enqueued_collective, status.last_completed_collective)
        rows.append(
            (
                None,
                name or None,
                config.desc or (entry and entry.group[1]) or None,
                entry and entry.profiling_name.partition(":")[0],
                config.ranks if re.search(r"\d", config.ranks) else None,
                *(None if count < 0 else count for count in counters),
            )
        )
    return pl.DataFrame(rows, GROUPS, orient="row")


def _local_ids(dump: _Dump, seen: dict[str, int]) -> dict[str, int]:
    """Each group's key in `pg_status`. Numeric names and keys both count groups as they are
    made."""
    names, ids = list(dump.pg_config or {}), sorted(dump.pg_status or {})
    if len(names) == len(ids) and all(map(str.isdecimal, names)):
        in_order = dict(zip(sorted(names, key=int), ids, strict=True))
        if seen.items() <= in_order.items():
            return in_order
    return seen
