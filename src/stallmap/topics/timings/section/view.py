"""Which configurations and timers the section shows, and what it calls them."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from stallmap.topics.timings.analysis import Analysis
from stallmap.topics.timings.analysis.shares import CONFIG, TIMER
from stallmap.topics.timings.analysis.statistics import over_tests

MOST_CONFIGS = 8


@dataclass(frozen=True)
class View:
    analysis: Analysis
    names: pl.DataFrame
    """Each configuration's `name`, which is unique."""
    shown: pl.DataFrame
    """The names of those that are shown side by side."""
    tests: pl.DataFrame
    timers: pl.DataFrame
    """Of the shown configurations, with `name` and `timer`, longest first in each."""

    def labelled(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(self.names, on=CONFIG, maintain_order="left")

    def side_by_side(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(self.shown, on=CONFIG, maintain_order="right_left")

    def tests_of(self, timer: dict[str, Any]) -> pl.DataFrame:
        """Without the samples, which would be copied."""
        rows: list[int] = timer["rows"]
        return self.tests.drop("samples_ns")[rows]


def view_of(analysis: Analysis, chosen: pl.DataFrame | None) -> View:
    repeated = pl.col("config").is_duplicated()
    name = pl.when(repeated).then(pl.format("{} ({})", "config", "run")).otherwise("config")
    mixed = (pl.col("per") == "call") & (pl.col("per").n_unique() > 1)
    configs = analysis.configs.with_columns(
        name=pl.concat_str(name, pl.when(mixed).then(pl.lit(" (calls)")), ignore_nulls=True)
    )
    shown = configs
    if configs.height > MOST_CONFIGS:
        # The slowest say most about a job of many ranks, and the fastest is their yardstick.
        slowest = configs.sort("mean_ns", descending=True, nulls_last=True, maintain_order=True)
        shown = pl.concat([slowest.head(MOST_CONFIGS - 1), slowest.tail(1)])
    shown = shown.sort("threads", nulls_last=True, maintain_order=True).select(*CONFIG, "name")
    tests = analysis.tests if chosen is None else chosen
    places = tests.select(TIMER).with_row_index("rows").group_by(TIMER).agg("rows")
    timers = (
        over_tests(tests)
        .join(places, on=TIMER, nulls_equal=True, maintain_order="left")
        .sort("mean_ns", descending=True, maintain_order=True)
        .join(shown, on=CONFIG, maintain_order="right_left")
        .with_columns(timer=timer_name())
    )
    return View(analysis, configs.select(*CONFIG, "name"), shown, tests, timers)


def timer_name() -> pl.Expr:
    """`network psp`, but `step` for the timer `step` of the object `step`."""
    own = pl.when(pl.col("object").ne_missing(pl.col("function"))).then("object")
    return pl.concat_str(own, "function", separator=" ", ignore_nulls=True)
