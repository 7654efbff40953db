"""From operator calls and their costs to the rows of `work` and `small_grids`."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from stallmap.model.tables import SCHEMAS, conform
from stallmap.readers.timeline.events import Numbers
from stallmap.readers.work.cost import LEAST_SMALL_GRID_NS, MATRIX, Cost
from stallmap.readers.work.kernel_names import read_names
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
    own = spans.select("device", "name", "duration_ns", "category")[rows]
    calls, position = np.unique(call, return_inverse=True)
    duration, precision = own["duration_ns"].to_numpy(), read_names(own["name"])["precision"]
    # A call's last row in this order is its longest kernel that names a precision.
    order = np.lexsort((duration, precision.is_not_null().to_numpy(), position))
    last = order[np.cumsum(np.bincount(position)) - 1]
    found = {
        "call": calls,
        "device": own["device"].gather(last),
        "device_ns": np.bincount(position, duration).astype(np.int64),
        "named_precision": precision.gather(last).cast(pl.String),
    }
    # A call with nothing but fills has lost its kernel, and would seem impossibly fast.
    kernels = np.bincount(position, (own["category"] != "gpu_memset").to_numpy())
    return pl.DataFrame(found).filter(kernels > 0)


def work_table(calls: pl.DataFrame, peaks: Peaks) -> pl.DataFrame:
    """`calls` has the columns of `work` but `floor_ns`, and may have `named_precision`."""
    precision, device_ns = pl.col("precision"), pl.col("device_ns")
    if "named_precision" in calls.columns:
        # The operands' type is the same with and without TF32, so only a kernel's name can tell.
        either = IS_MATRIX & (precision == "fp32") & device_ns.is_not_null()
        unnamed = None if peaks.of("tf32") or not peaks.rates else "fp32"
        used = pl.col("named_precision").fill_null(pl.lit(unnamed, pl.String))
        calls = calls.with_columns(precision=pl.when(either).then(used).otherwise(precision))
    flops = pl.when(IS_MATRIX).then("flops").otherwise(0)
    floor = peaks.floor_ns(precision.fill_null("tf32"), flops, pl.col("bytes"))
    # Caches and Winograd's algorithm let a kernel beat the formulas.
    floor_ns = pl.when(device_ns.is_not_null()).then(floor.clip(upper_bound=device_ns)).round()
    calls = calls.with_columns(floor_ns=floor_ns).sort("span_id")
    return conform("work", calls.select(name for name in calls.columns if name in SCHEMAS["work"]))


def small_grid_table(spans: pl.DataFrame, rows: Numbers, blocks_per_sm: np.ndarray) -> pl.DataFrame:
    kernels = spans.select("rank", "kind", "duration_ns", span_id="id")[rows]
    kernels = kernels.with_columns(blocks_per_sm=pl.Series(blocks_per_sm)).filter(
        pl.col("kind") == "compute",
        pl.col("duration_ns") >= LEAST_SMALL_GRID_NS,
        pl.col("blocks_per_sm").is_between(0, 1, closed="none"),
    )
    return conform("small_grids", kernels.drop("kind", "duration_ns").sort("span_id"))
