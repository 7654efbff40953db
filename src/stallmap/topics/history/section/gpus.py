"""Each GPU's clock, temperature and power, from a GPU log."""

import os
from typing import cast

import polars as pl

from stallmap.model import units
from stallmap.model.gpu_gauges import CLOCK, POWER, TEMPERATURE, UTILIZATION
from stallmap.model.profile import Profile
from stallmap.report.blocks import Axis, Block, Chart, Column, Section, Series, Table
from stallmap.report.thinning import binned_means
from stallmap.topics.history.analysis.gpus import BUSY_PERCENT, GpuHealth, gpu_health
from stallmap.topics.history.findings.gpus import SECTION

_MOST_LINES, _MOST_POINTS = 8, 200
_COLUMNS = (
    Column("device", "GPU", "id"),
    Column("utilization", "Utilisation", "percent"),
    Column("busy_clock_mhz", "Busy clock (MHz)", "count"),
    Column("max_temperature", "Hottest (°C)", "count"),
    Column("max_power_w", "Most power (W)", "count"),
    Column("max_memory_bytes", "Most memory", "bytes"),
)
_CHARTS: tuple[tuple[str, str, Axis], ...] = (
    (CLOCK, "Clock while busy", Axis("MHz", "count")),
    (UTILIZATION, "Utilisation", Axis("Utilisation", "percent")),
    (TEMPERATURE, "Temperature", Axis("°C", "count")),
    (POWER, "Power", Axis("W", "count")),
)


def section(run: Profile) -> Section:
    health = cast(GpuHealth, run.memo(gpu_health))
    slow = {(gpu.source, gpu.device) for gpu in health.slow}
    keys = health.summary.select("source", "device").rows()
    summary = health.summary.with_columns(
        log=pl.Series([os.path.basename(source) for source, _ in keys]),
        slow=pl.Series([key in slow for key in keys]),
    ).sort("slow", descending=True, maintain_order=True)
    several = summary["source"].n_unique() > 1
    columns = [Column("log", "Log")] * several + [c for c in _COLUMNS if summary[c.key].count()]
    note = (
        f"Busy means a utilisation of {BUSY_PERCENT}% or more, which includes waiting inside a "
        "collective. A power cap under load is normal."
    )
    blocks: list[Block] = [
        Table("Each GPU", summary, columns, note, terminal_rows=8, in_summary=True)
    ]
    shown = summary.head(_MOST_LINES).sort("source", "device")
    timed = health.samples["time_ns"].null_count() == 0
    since = pl.col("time_ns") - pl.col("time_ns").min().over("source")
    samples = health.samples.with_columns(
        pl.when("busy").then(CLOCK).alias(CLOCK), x=since if timed else "sample"
    )
    x = Axis("Time since the first sample", "ns") if timed else Axis("Sample", "count")
    cut = f"{len(shown)} of {units.counted(len(summary), 'GPU')} are drawn." * (
        len(shown) < len(summary)
    )
    if samples.group_by("source", "device").len()["len"].to_numpy().max() > _MOST_POINTS:
        cut = f"{cut} Each point is the mean of several samples.".strip()
    for gauge, title, y in _CHARTS:
        lines = []
        for source, device, log in shown.select("source", "device", "log").rows():
            own = samples.filter(source=source, device=device).select("x", gauge)
            if own[gauge].count():
                points = binned_means(own, _MOST_POINTS)
                lines.append(
                    Series(
                        f"GPU {device}" + f", {log}" * several, points["x"], points[gauge], "line"
                    )
                )
        blocks += [Chart(title, lines, x, y, note=cut)] if lines else []
    return Section(SECTION, "GPU health", blocks)
