"""Training logs, as `compare` times them."""

import polars as pl

from stallmap.model.measure import InputKind, Measure, Series, as_parts
from stallmap.model.profile import Profile
from stallmap.topics.history.analysis import history
from stallmap.topics.history.schema import TIMERS


def step_series(name: str, run: Profile) -> list[Series]:
    """Each pause is spread over the steps that its line stands for, so it counts as it costs."""
    if (steps := run.memo(history)) is None:
        return []
    pause = pl.when(~pl.col("calm")).then(pl.col("extra_ns") / pl.col("steps")).otherwise(0)
    rows = steps.rows.with_columns(position=pl.int_range(pl.len()), pause=pause)
    timers = {column: label for column, label in TIMERS.items() if rows[column].count()}
    parts = [
        rows.select(
            "position",
            kind=pl.lit("timer"),
            name=pl.lit(label),
            time_ns=pl.when("calm").then(column).forward_fill().backward_fill(),
        )
        for column, label in timers.items()
    ]
    paused = rows.filter(~pl.col("calm"))
    named = pl.col("cause").fill_null("unexplained")
    parts.append(paused.select("position", kind=pl.lit("pause"), name=named, time_ns="pause"))
    times = (rows["calm_ns"] + rows["pause"]).to_numpy()
    return [Series(name, times, as_parts(pl.concat(parts)), warm_up=0)]


KIND = InputKind(
    "training log",
    lambda run: run.memo(history) is not None,
    [Measure("step time", "logged step", step_series)],
)
