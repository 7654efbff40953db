"""`features`: a row is one cell of a saved feature table.

Empty cells are left out, except those that keep a wholly empty row or column in being.
"""

import polars as pl

SCHEMA = pl.Schema(
    {
        "row": pl.Int64,  # position in the saved table, from 0
        "file": pl.String,
        "label": pl.String,
        "family": pl.String,
        "name": pl.String,  # the saved table's column
        "value": pl.Float64,
    }
)
