"""The tables of a hang. A job can have millions of calls, so their text is dictionary-encoded."""

import polars as pl

CALLS = pl.Schema(
    {
        "rank": pl.Int32(),
        "group_name": pl.Categorical(),
        "seq": pl.Int64(),
        "op": pl.Categorical(),
        "peer": pl.Int32(),
        "sizes": pl.Categorical(),
        "elements": pl.Int64(),
        "dtypes": pl.Categorical(),
        "finished": pl.Boolean(),
        "time_ns": pl.Int64(),
        "file": pl.Categorical(),
        "line": pl.Int32(),
        "function": pl.Categorical(),
    }
)
GROUPS = pl.Schema(
    {
        "rank": pl.Int32(),
        "group_name": pl.String(),
        "description": pl.String(),
        "backend": pl.String(),
        "members": pl.Categorical(),
        "enqueued": pl.Int64(),
        "completed": pl.Int64(),
    }
)
ERRORS = pl.Schema(
    {
        "rank": pl.Int32(),
        "event": pl.String(),
        "clock_ns": pl.Int64(),
        "group_name": pl.String(),
        "description": pl.String(),
        "group_rank": pl.Int32(),
        "seq": pl.Int64(),
        "op": pl.String(),
        "elements_in": pl.Int64(),
        "elements_out": pl.Int64(),
        "timeout_ns": pl.Int64(),
        "waited_ns": pl.Int64(),
        "enqueued": pl.Int64(),
        "completed": pl.Int64(),
        "world_size": pl.Int32(),
        "text": pl.String(),
    }
)
STALLS = pl.Schema(
    {
        "rank": pl.Int32(),
        "world_size": pl.Int32(),
        "idle_ns": pl.Int64(),
        "last_step": pl.Int64(),
        "resumed": pl.Boolean(),
        "depth": pl.Int32(),
        "file": pl.String(),
        "line": pl.Int32(),
        "function": pl.String(),
    }
)
MOST_RANKS = 10**6
