"""The latency and bandwidth of each operation on each group: time = latency + size / bandwidth."""

import numpy as np
import polars as pl

from stallmap.model.fitting import fit_two_terms
from stallmap.model.tables.collectives import bus_factor
from stallmap.topics.comms.analysis.messages import GROUP

KEYS = (*GROUP, "group_size")
_LEAST_SIZE_RATIO = 4
_LEAST_TERM = 0.25
"""A term is reported only if it makes up this share of some measured size's time."""
_RESULTS = pl.Schema(
    {"sizes": pl.Int64, "latency_ns": pl.Float64, "algbw": pl.Float64, "error": pl.Float64}
)


def fit_links(by_size: pl.DataFrame) -> pl.DataFrame:
    """A row for each operation and group with sizes far enough apart to fit.

    `error` is the largest relative miss, and null for two sizes, which any line fits.
    """
    points = by_size.filter(
        pl.col("typical_ns") > 0, pl.col("bytes") > 0, pl.col("op") != "barrier"
    )
    groups = points.group_by(KEYS, maintain_order=True).agg("bytes", "typical_ns")
    groups = groups.filter(
        pl.col("bytes").list.max() >= _LEAST_SIZE_RATIO * pl.col("bytes").list.min()
    )
    fits = [
        _fit(np.array(sizes, float), np.array(times))
        for sizes, times in groups.select("bytes", "typical_ns").iter_rows()
    ]
    table = groups.select(KEYS).hstack(pl.DataFrame(fits, schema=_RESULTS, orient="row"))
    return table.with_columns(busbw=pl.col("algbw") * bus_factor())


def _fit(
    sizes: np.ndarray, times: np.ndarray
) -> tuple[int, float | None, float | None, float | None]:
    (latency, ns_per_byte), shares = fit_two_terms(times, sizes)
    seen = shares.max(axis=0) >= _LEAST_TERM
    return (
        len(sizes),
        float(latency) if seen[0] else None,
        float(1e9 / ns_per_byte) if seen[1] else None,
        float(np.abs(shares.sum(axis=1) - 1).max()) if len(sizes) > 2 else None,
    )
