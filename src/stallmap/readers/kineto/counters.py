"""Memory events as rows of `counters`."""

import numpy as np
import polars as pl

from stallmap.model.tables import conform
from stallmap.readers.kineto.allocations import FIELDS
from stallmap.readers.kineto.schema import NONE


def memory_counters(records: bytes, base_ns: int, rank: int | None) -> pl.DataFrame:
    """Each gauge in order of time. Where the trace has no totals, they are the sum so far."""
    columns = np.frombuffer(records, np.int64).reshape(-1, len(FIELDS))
    events = pl.DataFrame(columns, FIELDS, orient="row").sort("time_ns", maintain_order=True)
    device, allocated, reserved = map(pl.col, ("device", "memory_allocated", "memory_reserved"))
    net = pl.col("change").cum_sum().over("device")
    totals = events.select(
        pl.col("time_ns") + base_ns,
        pl.when(device != NONE).then(device),
        pl.when(allocated != NONE).then(allocated).otherwise(net),
        pl.when(reserved != NONE).then(reserved),
        pl.col("memory_address").replace(NONE, None),
    )
    rows = totals.unpivot(index=["time_ns", "device"], variable_name="name").drop_nulls("value")
    return conform("counters", rows.with_columns(rank=pl.lit(rank), unit=pl.lit("bytes")))
