"""The tables of memory snapshots and of out-of-memory messages."""

import polars as pl

_DEVICE = {"rank": pl.Int32(), "device": pl.Int32()}
PLACE = {"file": pl.Categorical(), "line": pl.Int32(), "function": pl.Categorical()}

ALLOCATIONS = pl.Schema(
    {
        **_DEVICE,
        "bytes": pl.Int64(),
        "start_event": pl.Int64(),
        "end_event": pl.Int64(),
        "role": pl.Categorical(),
        "site": pl.Categorical(),
        **PLACE,
    }
)
EVENTS = pl.Schema(
    {
        **_DEVICE,
        "event": pl.Int64(),
        "time_ns": pl.Int64(),
        "step": pl.Int64(),
        "ends_step": pl.Boolean(),
        "action": pl.Categorical(),
        "bytes": pl.Int64(),
        "live_bytes": pl.Int64(),
        "reserved_bytes": pl.Int64(),
        "device_free_bytes": pl.Int64(),
        **PLACE,
    }
)
BLOCKS = pl.Schema(
    {
        **_DEVICE,
        "segment": pl.Int64(),
        "expandable": pl.Boolean(),
        "private": pl.Boolean(),
        "state": pl.String(),
        "bytes": pl.Int64(),
        "requested_bytes": pl.Int64(),
    }
)
ERRORS = pl.Schema(
    {
        **_DEVICE,
        "requested_bytes": pl.Int64(),
        "total_bytes": pl.Int64(),
        "free_bytes": pl.Int64(),
        "allocated_bytes": pl.Int64(),
        "idle_bytes": pl.Int64(),
        "private_bytes": pl.Int64(),
        "allowed_bytes": pl.Int64(),
        "process_bytes": pl.Int64(),
        "others": pl.String(),
        "repeats": pl.Int64(),
        **PLACE,
    }
)
