"""The ranges and Python frames in which a JAX or TensorFlow host waits, in either format."""

import polars as pl

from stallmap.model.tables.spans import SCHEMA

# JAX has no loader of its own, so a wait for data shows as a label or as an iterator's frame.
_INPUT = (
    r"(?i)^(?:(?:load|next|get|fetch|read)[ _-]?(?:next[ _-]?)?(?:batch|data)"
    r"|data[ _-]?(?:load|fetch|iter|wait)\w*|input[ _-]?pipeline)$"
    r"|^\$(?:data_?loader|iterator_ops|dataset_ops|(?:iterable_)?dataset)\.py:\d+ __next__$"
)
# The semaphore limits the programs that may be pending on a device.
_SYNC = (
    r"block_until_ready$|Block(?:Host)?UntilReady|^np\.asarray\(jax\.Array\)$|^Acquire semaphore$"
)


def with_waits(spans: pl.DataFrame) -> pl.DataFrame:
    names = spans["name"].unique().cast(pl.String)
    kind, ranges = pl.col("kind"), pl.col("device").is_null() & (pl.col("kind") == "host")
    for wait, pattern in (("input", _INPUT), ("sync", _SYNC)):
        named = pl.col("name").is_in(names.filter(names.str.contains(pattern)).implode())
        kind = pl.when(ranges & named).then(pl.lit(wait, SCHEMA["kind"])).otherwise(kind)
    return spans.with_columns(kind=kind)
