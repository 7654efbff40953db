"""From operator calls and their costs to the rows of `work` and `small_grids`."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import polars as pl

from stallmap.model.columns import Texts, frame_of, known, rows_at
from stallmap.model.tables import SCHEMAS, conform
from stallmap.readers.timeline.events import Numbers
from stallmap.readers.work.cost import LEAST_SMALL_GRID_NS, MATRIX, Cost
from stallmap.readers.work.kernel_names import read_name
from stallmap.readers.work.peaks import Peaks

IS_MATRIX = pl.col("family").is_in(MATRIX)


def cost_table(costs: Iterable[Cost | None]) -> pl.DataFrame:
    """A row for each. Counts that only a damaged file could give are null."""

    def fitted(cost: Cost | None) -> list[object]:
        values = cost or [None] * len(Cost._fields)
        return [None if type(n) is int and not 0 <= n < 2**62 else n for n in values]

    schema = {name: SCHEMAS["work"][name] for name in Cost._fields}
    return pl.DataFrame(list(map(fitted, costs)), schema, orient="row")


def device_work(spans: pl.DataFrame, rows: Numbers, call: Numbers) -> pl.DataFrame:
    """What each `call` ran, given the rows of `spans` that are its kernels, copies and fills."""
    own = rows_at(spans, rows, "device", "name", "duration_ns", "category")
    calls, position = np.unique(call, return_inverse=True)
    names, name = Texts(own["name"]).dense()
    precisions = pl.Series([read_name(text or "").precision for text in names], dtype=pl.String)
    duration = own["duration_ns"].to_numpy()
    # A call's last row in this order is its longest kernel that names a precision.
    order = np.lexsort((duration, known(precisions)[name], position))
    # A call with nothing but fills has lost its kernel, and would seem impossibly fast.
    real = np.bincount(position, (own["category"] != "gpu_memset").to_numpy()) > 0
    last = order[np.cumsum(np.bincount(position)) - 1][real]
    return frame_of(
        call=calls[real],
        device=own["device"][last],
        device_ns=np.bincount(position, duration).astype(np.int64)[real],
        named_precision=precisions[name[last]],
    )


def work_table(calls: pl.DataFrame, peaks: Peaks) -> pl.DataFrame:
    """`calls` has the columns of `work` but `floor_ns`, and may have `named_precision`."""
    named = "named_precision" in calls.columns
    rows = calls.with_columns(_precision_and_floor(tuple(peaks.rates.items()), named))
    kept = [name for name in rows.columns if name in SCHEMAS["work"]]
    return conform("work", rows_at(rows, np.argsort(rows["span_id"].to_numpy()), *kept))


@lru_cache(maxsize=16)
def _precision_and_floor(rates: tuple[tuple[str, float], ...], named: bool) -> list[pl.Expr]:
    peaks, precision, device_ns = Peaks(dict(rates)), pl.col("precision"), pl.col("device_ns")
    if named:
        # The operands' type is the same with and without TF32, so only a kernel's name can tell.
        either = IS_MATRIX & (precision == "fp32") & device_ns.is_not_null()
        unnamed = None if peaks.of("tf32") or not peaks.rates else "fp32"
        used = pl.col("named_precision").fill_null(pl.lit(unnamed, pl.String))
        precision = pl.when(either).then(used).otherwise(precision)
    flops = pl.when(IS_MATRIX).then("flops").otherwise(0)
    floor = peaks.floor_ns(precision.fill_null("tf32"), flops, pl.col("bytes"))
    # Caches and Winograd's algorithm let a kernel beat the formulas.
    floor_ns = pl.when(device_ns.is_not_null()).then(floor.clip(upper_bound=device_ns)).round()
    return [precision.alias("precision"), floor_ns.alias("floor_ns")]


def small_grid_table(spans: pl.DataFrame, rows: Numbers, blocks_per_sm: np.ndarray) -> pl.DataFrame:
    kernels = rows_at(spans, rows, "rank", "kind", "duration_ns", "id")
    small = (kernels["kind"] == "compute") & (kernels["duration_ns"] >= LEAST_SMALL_GRID_NS)
    kept = np.flatnonzero(small.to_numpy() & (blocks_per_sm > 0) & (blocks_per_sm < 1))
    ids = kernels["id"].to_numpy()
    kept = kept[np.argsort(ids[kept])]
    found = frame_of(
        rank=kernels["rank"][kept], span_id=ids[kept], blocks_per_sm=blocks_per_sm[kept]
    )
    return conform("small_grids", found)
