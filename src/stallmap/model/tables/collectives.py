"""`collectives`: a row is a collective that was run, planned or benchmarked."""

import polars as pl

SCHEMA = pl.Schema(
    {
        "rank": pl.Int32,
        "step": pl.Int64,  # null in set-up
        "op": pl.String,  # lower case with underscores
        "group_name": pl.String,
        "group_size": pl.Int32,
        "bytes": pl.Int64,  # of one call; the whole buffer for gathers and scatters
        "count": pl.Int64,  # calls that the row stands for
        "duration_ns": pl.Int64,  # of one call; null in a plan
        "span_id": pl.Int64,
        "iteration": pl.Int32,
        "label": pl.String,  # where in the model or the benchmark it comes from
        "line": pl.Int64,  # in the source file, from 1
        "overlapped": pl.Boolean,  # the file says that it is hidden behind computation
        "group_size_inferred": pl.Boolean,  # taken from other rows of the same group
        "reported_algbw_gbps": pl.Float64,  # as printed in the file
        "reported_busbw_gbps": pl.Float64,
        "peer": pl.Int32,  # the other rank of a send or receive
        "group_ranks": pl.String,  # the members, such as "0,1,2,3"
    }
)
REDUCING = ("all_reduce",)
SHARDED = (
    "hypercube",
    "all_gather",
    "all_gather_into_tensor",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "all_to_all",
    "gather",
    "scatter",
)
_DIRECT = ("broadcast", "reduce", "send", "recv", "isend", "irecv", "send_recv")


def bus_factor(ranks: pl.Expr | None = None) -> pl.Expr:
    """Bus over algorithm bandwidth, as nccl-tests defines it. Null for an unknown operation."""
    n = (pl.col("group_size") if ranks is None else ranks).cast(pl.Float64)
    op = pl.col("op")
    return (
        pl.when(op.is_in(_DIRECT))
        .then(1.0)
        .when(op.is_in(REDUCING) & (n > 0))
        .then(2 * (n - 1) / n)
        .when(op.is_in(SHARDED) & (n > 0))
        .then((n - 1) / n)
    )
