"""The sizes and groups of collectives, from the payloads of NCCL's NVTX ranges.

A payload follows a header of four 64-bit numbers: its domain, its schema, and two sizes.
"""

import struct
from typing import Any

import polars as pl

from stallmap.readers.nsys.database import Database
from stallmap.readers.nsys.events import lane_of
from stallmap.readers.timeline.collectives import op_of

_HEADER = struct.Struct("<4Q")
_FIELDS = {
    "NCCL communicator ID": ("group", struct.Struct("<q")),
    "Message size [bytes]": ("bytes", struct.Struct("<q")),
    "No. of ranks": ("group_size", struct.Struct("<i")),
}
_SCHEMA = dict.fromkeys(("start_ns", "globalTid", "group", "bytes", "group_size"), pl.Int64)


def read_payloads(database: Database, origin_ns: int) -> pl.DataFrame:
    """Each call that states a size: `lane`, `start_ns`, `bytes`, `group_name` and `group_size`."""
    entries = database.select(
        "NVTX_PAYLOAD_SCHEMA_ENTRIES", ["domainId", "schemaId", "offset"], ["name"]
    )
    schemas: dict[tuple[int, int], dict[str, int]] = {}
    for domain, schema, offset, name in entries.filter(pl.col("name").is_in(_FIELDS)).iter_rows():
        schemas.setdefault((domain, schema), {})[name] = _HEADER.size + max(offset or 0, 0)
    rows: list[dict[str, Any]] = []
    for start, thread, blob in database.blobs("NVTX_EVENTS", ["start", "globalTid"], "binaryData"):
        if len(blob) >= _HEADER.size:
            rows.append({"start_ns": start, "globalTid": thread})
            for name, offset in schemas.get(_HEADER.unpack_from(blob)[:2], {}).items():
                column, number = _FIELDS[name]
                if offset + number.size <= len(blob):
                    (rows[-1][column],) = number.unpack_from(blob, offset)
    # Only the call that creates a communicator says how many ranks it has.
    size = pl.when(pl.col("group").is_not_null()).then(pl.col("group_size").max().over("group"))
    return (
        pl.DataFrame(rows, _SCHEMA)
        .select(
            "bytes",
            start_ns=pl.col("start_ns") + origin_ns,
            lane=lane_of("globalTid"),
            group_name=pl.col("group").reinterpret(signed=False).cast(pl.String),
            group_size=size,
        )
        .filter(pl.col("bytes") >= 0)
    )


def messages(events: pl.DataFrame, payloads: pl.DataFrame) -> pl.DataFrame | None:
    """For `build_timeline`. Calls inside a group are launched by its `ncclGroupEnd`, as one."""
    if payloads.is_empty():
        return None
    name = pl.col("name")
    ranges = (
        events.select(pl.col("name", "lane").cast(pl.String), "start_ns")
        .with_row_index("event")
        .filter(name.str.starts_with("nccl"))
        .sort("start_ns")
    )
    depth = (name == "ncclGroupStart").cum_sum().cast(pl.Int64) - (name == "ncclGroupEnd").cum_sum()
    # The recording can begin inside a group.
    closes = depth == pl.min_horizontal(depth.cum_min(), 0)
    launcher = pl.when(closes).then("event").backward_fill().over("lane")
    calls = ranges.with_columns(event=launcher).join(payloads, on=("lane", "start_ns"))
    ops = {text: op_of(text) for text in calls["name"].unique()}
    op, size = pl.col("op"), pl.col("bytes")
    # NCCL states one rank's share of these, where the table holds the whole.
    share = op.is_in(["all_gather", "reduce_scatter", "all_to_all"])
    sent = size.filter((op != "recv") | (op == "recv").all())
    return (
        calls.drop_nulls("event")
        .with_columns(op=name.replace_strict(ops, return_dtype=pl.String))
        .with_columns(bytes=pl.when(share).then(size * pl.col("group_size")).otherwise(size))
        .group_by("event")
        .agg(
            pl.col("group_name", "group_size").first(),
            op=pl.when(op.n_unique() == 1).then(op.first()),
            bytes=pl.when(sent.null_count() == 0).then(sent.sum()),
        )
    )
