"""Long series in few enough points to draw."""

import polars as pl


def binned_means(frame: pl.DataFrame, most: int) -> pl.DataFrame:
    """At most `most` rows, each the mean of a stretch of neighbouring rows."""
    if frame.height <= most:
        return frame
    stretch = pl.int_range(pl.len(), dtype=pl.Int64) * most // pl.len()
    return (
        frame.group_by(stretch.alias("_stretch").set_sorted(), maintain_order=True)
        .mean()
        .drop("_stretch")
    )
