"""The shared tables' schemas, one module each, and the topics' own.

Times are integer nanoseconds and sizes integer bytes. Unknown is null, never 0. Every table also
has `run` and `source`, which the loader adds. docs/tables.md describes them for users.
"""

from collections.abc import Mapping

import polars as pl

from stallmap.model.tables import collectives, counters, facts, ops, samples, spans, steps, timings
from stallmap.model.topic import named_parts

SCHEMAS: Mapping[str, pl.Schema] = {
    "spans": spans.SCHEMA,
    "steps": steps.SCHEMA,
    "collectives": collectives.SCHEMA,
    "ops": ops.SCHEMA,
    "timings": timings.SCHEMA,
    "counters": counters.SCHEMA,
    "samples": samples.SCHEMA,
    "facts": facts.SCHEMA,
    **named_parts("tables"),
}
ORIGIN = pl.Schema({"run": pl.String, "source": pl.String})


def conform(table: str, frame: pl.DataFrame) -> pl.DataFrame:
    """The frame in the schema's order and types, with null for each column that it lacks.

    `run` and `source` are kept where the frame has them. A column outside the schema is a bug in
    the caller.
    """
    schema = SCHEMAS[table]
    if unknown := set(frame.columns) - set(schema) - set(ORIGIN):
        raise ValueError(f"{table} has no column {sorted(unknown)}")
    origin = [name for name in ORIGIN if name in frame.columns]
    if frame.width == 0:
        return pl.DataFrame(schema=schema)
    present = frame.schema
    changes = [
        (pl.col(name) if name in present else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in schema.items()
        if present.get(name) != dtype
    ]
    return (frame.with_columns(changes) if changes else frame)[[*origin, *schema]]


def empty(table: str) -> pl.DataFrame:
    """The table with no rows, `run` and `source` included."""
    return pl.DataFrame(schema={**ORIGIN, **SCHEMAS[table]})
