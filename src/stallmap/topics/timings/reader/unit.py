"""The XML states no unit: releases to 4.7.1 write microseconds, and 5.x writes seconds."""

import polars as pl

from stallmap.model.tables.facts import Facts
from stallmap.model.units import NS_PER
from stallmap.topics.timings.reader.timers import IS_STEP

_CLOCK_READ_US = 0.01
"""No timer measures less, because it reads the clock twice."""
_SHORTEST_STEP_US = 0.2


def infer_unit(rows: pl.DataFrame, call_ns: float | None) -> tuple[str, str]:
    """The unit, and the reason for it."""
    if "proj_post_event" in rows["function"]:
        return "s", "inferred from the proj_post_event timer, which only ANNarchy 5 has"
    mean = pl.col("mean").fill_null(pl.col("samples").list.first())
    steps, longest, tiny, whole = rows.select(
        steps=(mean * pl.col("samples").list.len()).filter(IS_STEP).sum(),
        longest=mean.max(),
        tiny=(mean < _CLOCK_READ_US).mean(),
        whole=(pl.col("samples").list.first() % 1 == 0).all(),
    ).row(0)
    if call_ns and 0.5 < steps * NS_PER["s"] / call_ns < 2:
        return "s", "inferred from the CSV beside it"
    # PAPI's clock ticks in whole microseconds, so there a mean of zero is no sign of seconds.
    if longest < _SHORTEST_STEP_US or (tiny > 0.25 and not whole):
        return "s", "inferred from values too small for microseconds"
    return "us", "inferred from the size of the values, as in ANNarchy up to 4.7.1"


class TimerFacts(Facts, total=False):
    unit_reason: str
