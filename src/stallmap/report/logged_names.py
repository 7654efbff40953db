"""Names for the spans of a log, which names a row only by its place in the model."""

import polars as pl


def with_logged_names(spans: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    """`step` becomes `all_gather (step)`, since many operations share a place."""
    ops = collectives.select(id="span_id", _op="op").unique("id", keep="first")
    place = pl.col("name").cast(pl.String).fill_null("unnamed")
    what = pl.coalesce(pl.col("_op").cast(pl.String), pl.col("category").cast(pl.String))
    name = pl.when(what != place).then(pl.format("{} ({})", what, place)).otherwise(place)
    return spans.join(ops, "id", "left", maintain_order="left").with_columns(name=name).drop("_op")
