"""What `stallmap tune` measured on the way to its ranking."""

import polars as pl

from stallmap.model import units
from stallmap.report.blocks import Column, Section, Table

_STEPS = (
    Column("split", "Split", "id"),
    Column("step", "Step"),
    Column("time_ns", "Time", "ns"),
    Column("share", "Share", "share"),
    Column("output_bytes", "Output", "bytes"),
    Column("fan_out", "Out ÷ in", "number"),
    Column("storable", "Can be stored"),
)
_PREDICTIONS = (
    Column("strategy", "Strategy"),
    Column("compression", "Compression"),
    Column("threads", "Workers", "id"),
    Column("shards", "Shards", "count"),
    Column("cache", "Cache"),
    Column("predicted_sps", "Predicted", "/s"),
    Column("measured_sps", "Measured", "/s"),
)
_RACE = (
    Column("loader", "Loader"),
    Column("strategy", "Strategy"),
    Column("data", "Reads"),
    Column("workers", "Workers", "id"),
    Column("throughput_sps", "Samples", "/s"),
    Column("rounds", "Rounds", "count"),
)


def race_section(race: pl.DataFrame) -> Section:
    note = "The winner and torch's DataLoader ran the same functions on the same items, in turns."
    note += " Each figure is the median round."
    return Section("race", "Against the DataLoader", [Table("The race", race, _RACE, note)])


def measurements(steps: pl.DataFrame, predictions: pl.DataFrame) -> Section:
    errors = predictions["error"].drop_nulls().abs()
    note = "Each split's best prediction, and every setting that was run."
    note += " The quick search runs only the likeliest that keep to the limits."
    if len(errors):
        median = units.share(errors.to_frame().median().item())
        note += f" Median error over the {len(errors):,} that were run: {median}."
    best = predictions.filter(
        pl.col("strategy").is_first_distinct() | pl.col("measured_sps").is_not_null()
    )
    return Section(
        "steps",
        "Steps",
        [
            Table(
                "Each step, for one finished sample",
                steps.with_columns(pl.col("output_bytes").round()),
                _STEPS,
                terminal_rows=None,
            ),
            Table("Predicted throughput", best, _PREDICTIONS, note, terminal_rows=None),
        ],
    )
