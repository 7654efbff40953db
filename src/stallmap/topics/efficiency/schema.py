"""`work`: a row is an operator call whose shapes are known. `small_grids`: a row is a kernel."""

import polars as pl

WORK = pl.Schema(
    {
        "rank": pl.Int32,
        "span_id": pl.Int64,  # the operator; for XLA, its longest kernel
        "step": pl.Int64,
        "device": pl.Int32,
        "name": pl.String,
        "family": pl.String,
        "shapes": pl.String,
        "scope": pl.String,  # where in the program XLA says that it comes from
        "precision": pl.String,
        "flops": pl.Int64,
        "bytes": pl.Int64,
        "elements": pl.Int64,
        "aligned": pl.Boolean,
        "device_ns": pl.Int64,
        "floor_ns": pl.Int64,
    }
)
SMALL_GRIDS = pl.Schema({"rank": pl.Int32, "span_id": pl.Int64, "blocks_per_sm": pl.Float64})
