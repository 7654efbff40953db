"""Allocations paired with their frees."""

from collections.abc import Sequence

import polars as pl


def lives(changes: pl.DataFrame, origin: Sequence[str]) -> pl.DataFrame:
    """From rows of `event`, `address` and `change`. Addresses are reused, so pairs are neighbours.

    A free with nothing before it ends an allocation older than the rows, whose origin is unknown.
    """
    address, event, made = pl.col("address"), pl.col("event"), pl.col("change") >= 0
    ended = (address == address.shift(-1)) & ~made.shift(-1)
    return (
        changes.sort("address", "event")
        .with_columns(end_event=pl.when(~made).then(event).when(ended).then(event.shift(-1)))
        .filter(made | address.ne_missing(address.shift()))
        .sort("event")
        .select(
            pl.col("change").abs().alias("bytes"),
            pl.when(made).then(event).alias("start_event"),
            "end_event",
            *(pl.when(made).then(name).alias(name) for name in origin),
        )
    )
