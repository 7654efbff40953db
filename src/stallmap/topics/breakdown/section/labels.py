"""The words and colours for the parts of a step, and for processors."""

from typing import NamedTuple

import polars as pl

from stallmap.topics.breakdown.analysis import Summary


class Part(NamedTuple):
    label: str
    colour: str
    time: pl.Expr


PARTS = (
    Part("compute", "compute", pl.col("compute_ns")),
    Part("exposed communication", "comm", pl.col("comm_exposed_ns")),
    Part("copies", "memory", pl.col("memory_exposed_ns")),
    Part("waiting for input", "input", pl.col("idle_input_ns")),
    Part("other idle", "idle", pl.col("idle_ns") - pl.col("idle_input_ns")),
)
"""Disjoint, and together the whole step."""

CAUSES = {
    "input": ("data loader", "input"),
    "queued": ("work queued, not yet begun", "idle"),
    "pause": ("checkpoints and garbage collection", "other"),
    "sync": ("synchronising calls", "sync"),
    "comm": ("collectives on the host", "comm"),
    "optimizer": ("optimizer", "host"),
    "launch": ("launch calls", "launch"),
    "operators": ("operators on the host", "host"),
    "other": ("Python or unrecorded code", "other"),
}
"""The label and colour of each cause of idling."""


def noun(summary: Summary) -> str:
    return "rank" if summary.on_host else "device"


def period(summary: Summary) -> str:
    return "step" if summary.steps else "recording"


def processor_name(processors: pl.DataFrame) -> pl.Expr:
    """`rank 3`, with the device where the rank does not tell it."""
    rank, device = pl.format("rank {}", "rank"), pl.format("device {}", "device")
    one_each = processors["rank"].n_unique() == processors.height
    name = pl.coalesce(rank, device) if one_each else pl.concat_str(rank, device, separator=", ")
    return pl.coalesce(name, device, pl.lit("host"))


def in_groups(values: pl.Series, most: int) -> pl.DataFrame:
    """Each distinct `value` in order, with the `label` of one of `most` runs of neighbours."""
    rows = values.unique(maintain_order=True).to_frame("value")
    group = pl.int_range(pl.len()) // -(-rows.height // most)
    text = pl.col("value").cast(pl.String)
    ends = pl.format("{}–{}", text.first(), text.last().str.strip_prefix("rank "))
    label = pl.when(pl.len() > 1).then(ends).otherwise(text.first())
    return rows.with_columns(group=group).select("value", label=label.over("group"))
