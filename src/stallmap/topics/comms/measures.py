"""Benchmarks of collectives, as `compare` times them."""

import polars as pl

from stallmap.model.measure import InputKind, Measure, Series
from stallmap.model.profile import Profile


def benchmark_series(name: str, run: Profile) -> list[Series]:
    """A case for each operation and size. Its in-place and out-of-place times are averaged."""
    sizes = (
        run.collectives.filter(pl.col("duration_ns") > 0)
        .group_by("op", "group_size", "bytes")
        .agg(pl.col("duration_ns").mean())
        .sort("op", "group_size", "bytes")
    )
    return [
        Series.once(name, time, op=op, group_size=ranks, bytes=size)
        for op, ranks, size, time in sizes.iter_rows()
    ]


KIND = InputKind(
    "collective benchmark",
    lambda run: "benchmark" in run.stated,
    [Measure("time of a collective", "measurement", benchmark_series)],
)
