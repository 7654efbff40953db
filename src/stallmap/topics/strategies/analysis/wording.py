"""The names and phrases that a ranking's messages, finding and report section share."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from stallmap.model import units
from stallmap.topics.strategies.analysis import summary

_WORDING = {
    "compression": "{} compression",
    "threads": "{} threads",
    "shards": "{} shards",
    "samples": "{} samples",
    "storage_type": "on {}",
    "batch_size": "batch {}",
    "prefetch": "prefetch {}",
}
_STORAGE_UNITS = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
_RESOURCES = {"cpu": "CPU", "disk": "disk", "network": "network"}


def storage_unit(size: float) -> tuple[float, str]:
    """Decimal, as disks are sold and as `--dataset-gb` counts."""
    return next((unit for unit in _STORAGE_UNITS if size >= unit[0]), (1.0, "B"))


def storage(size: float | None) -> str:
    if size is None:
        return units.UNKNOWN
    scale, suffix = storage_unit(size)
    return f"{units.number(size / scale)} {suffix}"


def speed(samples_per_s: float) -> str:
    return f"{units.number(samples_per_s)} samples/s"


def bound(row: Mapping[str, Any]) -> str | None:
    """What held a row back, or None where its activity does not say."""
    if row["bound_by"] is None:
        return None
    return ("" if row["bound_sure"] else "probably ") + _RESOURCES[row["bound_by"]]


def with_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """A name for each row: its strategy, and the settings that tell it from the other rows."""
    varying = [name for name in _WORDING if rows[name].n_unique() > 1]
    rest = [name for name in varying if name != "shards"]
    if rows.n_unique(["strategy", *rest]) == rows.n_unique(["strategy", *varying]):
        varying = rest
    parts = [
        pl.format(_WORDING[name], name).str.replace("^1 (thread|shard|sample)s$", "1 ${1}")
        for name in varying
    ]
    parts = [part.replace("none compression", "uncompressed") for part in parts]
    twins = pl.col("system_cache").n_unique().over(summary.settings_without("system_cache")) > 1
    settings = pl.concat_str(
        *parts,
        pl.when(pl.col("cache") != "cold").then(pl.format("{} cache", "cache")),
        pl.when(twins & pl.col("system_cache")).then(pl.lit("system cache on")),
        separator=", ",
        ignore_nulls=True,
    ).replace("", None)
    label = pl.concat_str("strategy", settings, separator=", ", ignore_nulls=True)
    return rows.with_columns(label=label, settings=settings)
