"""The shared tables' schemas, one module each, and the topics' own.

Times are integer nanoseconds and sizes integer bytes. Unknown is null, never 0. Every table also
has `run` and `source`, which the loader adds. docs/tables.md describes them for users.
"""

from collections.abc import Mapping

import polars as pl

from stallmap.model.columns import repeated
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
    given = {column.name: column for column in frame.get_columns()}
    if unknown := given.keys() - schema.keys() - ORIGIN.keys():
        raise ValueError(f"{table} has no column {sorted(unknown)}")
    columns = [given[name] for name in ORIGIN if name in given]
    for name, dtype in schema.items():
        own = given[name] if name in given else repeated(None, dtype, frame.height).alias(name)
        columns.append(own if own.dtype == dtype else own.cast(dtype))
    return pl.DataFrame(columns)


def empty(table: str) -> pl.DataFrame:
    """The table with no rows, `run` and `source` included."""
    return pl.DataFrame(schema={**ORIGIN, **SCHEMAS[table]})
