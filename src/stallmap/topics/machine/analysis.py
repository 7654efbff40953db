"""What the machines of a recording were doing, over the whole command and the captured steps."""

from dataclasses import dataclass

import polars as pl

from stallmap.model.profile import Profile

_TIME, _VALUE = pl.col("time_ns"), pl.col("value")
_SERIES = ("source", "name")


@dataclass(frozen=True)
class MachineLoad:
    samples: pl.DataFrame
    """`source` (one for each machine), `name`, `time_ns` from the first sample, and `value`."""
    capture_ns: tuple[int, int] | None
    """When the captured steps ran, on the same scale, if the samples cover that."""
    summary: pl.DataFrame
    """`source`, `name`, `mean` and `peak`, over the captured steps or else over everything."""


def machine_load(run: Profile) -> MachineLoad | None:
    """None unless the run's gauges come from a recording."""
    machines = run.facts.filter(pl.col("name") == "machine_memory_bytes")["source"]
    samples = (
        run.counters.filter(pl.col("source").is_in(machines.implode()), pl.col("device").is_null())
        .select(*_SERIES, "time_ns", "value")
        .drop_nulls()
        .sort("time_ns")
    )
    if samples.is_empty():
        return None
    origin, last = samples["time_ns"][0], samples["time_ns"][-1]
    capture = _capture(run.steps, origin, last)
    samples = samples.with_columns(_TIME - origin)
    return MachineLoad(samples, capture, _summary(samples, capture or (-1, last - origin)))


def over_time(load: MachineLoad, name: str, most_points: int) -> pl.DataFrame:
    """One gauge at up to `most_points` times: `time_ns`, and the machines' `mean` and `highest`."""
    samples = load.samples.filter(pl.col("name") == name)
    if samples["source"].n_unique() == 1 and samples.height <= most_points:
        return samples.select("time_ns", mean=_VALUE, highest=_VALUE)
    # Machines sample at different moments, so a bin must be wide enough to hold each of them.
    interval = samples.select(_TIME.diff().over("source").max()).item() or 1
    width = max(interval, load.samples["time_ns"][-1] // most_points + 1)
    return (
        samples.group_by("source", bin=_TIME // width)
        .agg(_TIME.mean(), _VALUE.mean())
        .group_by("bin")
        .agg(_TIME.mean(), mean=_VALUE.mean(), highest=_VALUE.max())
        .sort("bin")
        .drop("bin")
    )


def _capture(steps: pl.DataFrame, origin: int, last: int) -> tuple[int, int] | None:
    start = pl.col("start_ns")
    first, end = steps.select(start.min(), end=(start + pl.col("duration_ns")).max()).row(0)
    if first is None or end is None or end <= origin or first >= last:
        return None
    return max(first, origin) - origin, min(end, last) - origin


def _summary(samples: pl.DataFrame, window: tuple[int, int]) -> pl.DataFrame:
    """A sample stands for the interval that it ends, and counts by that interval's overlap."""
    began = _TIME.shift().over(_SERIES).fill_null(_TIME - 1)
    overlap = _TIME.clip(upper_bound=window[1]) - began.clip(lower_bound=window[0])
    weight = pl.col("weight")
    return (
        samples.with_columns(weight=overlap)
        .filter(weight > 0)
        .group_by(_SERIES, maintain_order=True)
        .agg(mean=(_VALUE * weight).sum() / weight.sum(), peak=_VALUE.max())
    )
