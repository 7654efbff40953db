"""The roofline: each operator's FLOP rate against the FLOPs that it does for each byte."""

import polars as pl

from stallmap.model import units
from stallmap.readers.work.table import IS_MATRIX
from stallmap.report.blocks import Axis, Chart, Series
from stallmap.topics.efficiency.analysis.kernels import Kernels
from stallmap.topics.efficiency.analysis.totals import roofline

_LEAST_SHARE = 0.002
"""Of the time. Tiny calls would stretch the axes over many more powers of ten."""


def roofline_chart(kernels: Kernels) -> Chart | None:
    points = roofline(kernels).filter(pl.col("time_ns") >= _LEAST_SHARE * pl.sum("time_ns"))
    if points.is_empty():
        return None
    points = points.with_columns(
        group=pl.when(IS_MATRIX).then("family").otherwise(pl.lit("memory-bound"))
    )
    series = [
        Series(
            str(group),
            own["intensity"],
            own["tflops"],
            "points",
            hover=[
                f"{name} {shapes or ''} in {precision or 'an unknown type'}\n{units.duration(ns)}"
                for name, shapes, precision, ns in own[
                    "call_name", "shapes", "call_precision", "time_ns"
                ].iter_rows()
            ],
            size=own["time_ns"],
        )
        for (group,), own in sorted(points.partition_by("group", as_dict=True).items())
    ]
    return Chart(
        "Roofline",
        [*series, *_roofs(kernels, points)],
        Axis("FLOPs for each byte", log=True),
        Axis("TFLOP/s", log=True),
        note="A point is an operator with one shape, and its area is its time. Under the slope, "
        "memory sets the limit; under a flat line, arithmetic does. Caches can lift a point above, "
        "and so can a convolution that takes a shortcut, such as Winograd's.",
        wide=True,
    )


def _roofs(kernels: Kernels, points: pl.DataFrame) -> list[Series]:
    peaks, intensity = kernels.peaks, points["intensity"].to_numpy()
    used = set(points.filter(IS_MATRIX)["call_precision"].drop_nulls())
    half = (
        {"bf16" if "bf16" in peaks.rates else "fp16"}
        if used.isdisjoint(("bf16", "fp16"))
        else set()
    )
    roofs = []
    for precision in sorted(used | half):
        if peak := peaks.of(precision):
            bandwidth = peaks.of("memory")
            ridge = peak / bandwidth if bandwidth else intensity.min()
            x = [min(intensity.min(), ridge), ridge, 2 * max(intensity.max(), ridge)]
            y = [min(peak, at * bandwidth if bandwidth else peak) / 1e12 for at in x]
            roofs.append(Series(f"{precision} peak", x, y, "dashed"))
    return roofs
