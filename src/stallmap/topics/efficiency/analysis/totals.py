"""Time and efficiency by phase, module and operator, and the rates of copies."""

import polars as pl

from stallmap.model.tables.spans import DOWNLOAD, UPLOAD
from stallmap.readers.work.table import IS_MATRIX
from stallmap.topics.efficiency.analysis.kernels import Kernels

LEAST_COPY_BYTES = 2**20
"""A smaller copy is mostly latency."""
_DURATION = pl.col("duration_ns")


def totals(kernels: Kernels, **keys: pl.Expr) -> pl.DataFrame:
    """Means for one step of one device, the longest first. Rates are over the kernels that have
    one.

    `efficiency` is the time that good kernels would take, as a share of the time taken.
    """

    def rate(amount: pl.Expr) -> pl.Expr:
        time = pl.col("call_ns").filter(amount.is_not_null()).sum()
        return pl.when(time > 0).then(amount.sum() / time)

    floor, each = pl.col("floor_ns"), kernels.device_steps
    return (
        kernels.totals.group_by(key.alias(name) for name, key in keys.items())
        .agg(
            time_ns=_DURATION.sum() / each,
            share=_DURATION.sum() / max(kernels.total_ns, 1),
            calls=pl.sum("calls") / each,
            tflops=rate(pl.when(IS_MATRIX).then("flops")) / 1000,
            bandwidth=rate(pl.col("bytes")) * 1e9,
            efficiency=rate(floor),
            coverage=_DURATION.filter(floor.is_not_null()).sum() / _DURATION.sum(),
        )
        .sort("time_ns", *keys, descending=[True, *[False] * len(keys)])
    )


def roofline(kernels: Kernels) -> pl.DataFrame:
    """Each operator and shape with its `intensity` in FLOPs a byte, the longest first."""
    return (
        kernels.totals.filter(pl.col("flops") > 0, pl.col("bytes") > 0, pl.col("call_ns") > 0)
        .group_by("family", "call_name", "shapes", "call_precision")
        .agg(
            intensity=pl.sum("flops") / pl.sum("bytes"),
            tflops=pl.sum("flops") / pl.sum("call_ns") / 1000,
            time_ns=pl.sum("call_ns") / kernels.device_steps,
        )
        .sort("time_ns", "call_name", "shapes", descending=True)
    )


def copy_rates(kernels: Kernels) -> pl.DataFrame:
    """Each sort of large copy, with the `peak` of its link and the share of it that is `used`."""
    name, peaks = pl.col("name"), kernels.peaks
    within = (peaks.of("memory") or 0) / 2 or None  # it is read and written
    links = {
        f"{UPLOAD}|{DOWNLOAD}": peaks.of("pcie"),
        "PtoP|P2P": peaks.of("link"),
        "DtoD|D2D": within,
    }
    peak = (
        pl.when(name.str.contains(key)).then(pl.lit(rate, pl.Float64))
        for key, rate in links.items()
    )
    return (
        kernels.frame.select("name", "copied", _DURATION)
        .filter(pl.col("copied") >= LEAST_COPY_BYTES, _DURATION > 0)
        .group_by(name.cast(pl.String))
        .agg(
            bytes=pl.sum("copied") / kernels.device_steps,
            time_ns=_DURATION.sum() / kernels.device_steps,
            bandwidth=pl.sum("copied") / _DURATION.sum() * 1e9,
        )
        .filter(~name.str.contains("(?i)memset"))
        .with_columns(peak=pl.coalesce(peak))
        .with_columns(used=pl.col("bandwidth") / pl.col("peak"))
        .sort("time_ns", "name", descending=True)
    )
