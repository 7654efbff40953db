"""Which GPUs run slower than they should while they are busy."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from stallmap.model.gpu_gauges import CLOCK, MEMORY, POWER, REASON, TEMPERATURE, UTILIZATION
from stallmap.model.profile import Profile
from stallmap.topics.history.schema import MODEL

BUSY_PERCENT = 90
SLOW_CLOCK = 0.9
"""Of the other GPUs' clock."""
_PASSING_CLOCK, _PASSING_SHARE = 0.85, 0.10
"""For part of a run only, a clock must be lower, as it varies more from moment to moment."""
_LEAST_SAMPLES, _SMOOTHED_SAMPLES = 5, 9
_THROTTLED_SHARE = 0.05
FAULTS = {
    "sw_thermal_slowdown": "heat",
    "hw_thermal_slowdown": "heat",
    "hw_power_brake_slowdown": "the power supply's brake",
    "hw_slowdown": "a hardware slowdown, for heat or power",
}
"""A power cap is none: under load it is normal."""
_GAUGES = (UTILIZATION, CLOCK, TEMPERATURE, POWER, MEMORY)
_CLOCK, _BUSY = pl.col(CLOCK), pl.col("busy")


@dataclass(frozen=True)
class SlowGpu:
    source: str
    device: int
    slow: pl.DataFrame
    """Its busy samples while it was slow."""
    share: float
    """Of its busy samples."""
    clock: float | None
    usual_clock: float | None
    """That of the others, or its own while it was not slow."""
    has_peers: bool
    reasons: dict[str, float]
    """The share of its busy samples in which each held."""
    since_ns: int | None
    """When it became slow, if it had been seen to work well."""

    @property
    def fault(self) -> str | None:
        return next((r for r in FAULTS if self.reasons.get(r, 0) >= _THROTTLED_SHARE), None)

    @property
    def deficit(self) -> float | None:
        return 1 - self.clock / self.usual_clock if self.clock and self.usual_clock else None


@dataclass(frozen=True)
class GpuHealth:
    samples: pl.DataFrame
    """`source`, `device`, `sample`, `time_ns`, `busy`, and a column for each gauge."""
    summary: pl.DataFrame
    slow: list[SlowGpu]


def gpu_health(run: Profile) -> GpuHealth | None:
    """Ask with `run.memo`. GPUs are compared within one log, and one model."""
    name = pl.col("name")
    readings = run.counters.filter(name.is_in(_GAUGES) | name.str.starts_with(REASON))
    if (readings := readings.drop_nulls(["device", "sample"])).is_empty():
        return None
    index = ["source", "device", "sample", "time_ns"]
    samples = readings.pivot("name", index=index, values="value", aggregate_function="first")
    models = run.facts.filter(name.str.starts_with(MODEL)).select(
        "source", device=name.str.strip_prefix(MODEL).cast(pl.Int32, strict=False), model="value"
    )
    samples = (
        samples.with_columns(pl.lit(None, pl.Float64).alias(g) for g in _GAUGES if g not in samples)
        .join(models.unique(["source", "device"]), on=["source", "device"], how="left")
        .with_columns(busy=_busy())
        .sort(index[:3])
    )
    summary = samples.group_by("source", "device", maintain_order=True).agg(
        samples=pl.len(),
        utilization=pl.col(UTILIZATION).mean(),
        busy_samples=_BUSY.sum(),
        busy_clock_mhz=_CLOCK.filter(_BUSY).median(),
        max_clock_mhz=_CLOCK.max(),
        max_temperature=pl.col(TEMPERATURE).max(),
        max_power_w=pl.col(POWER).max(),
        max_memory_bytes=pl.col(MEMORY).max(),
    )
    groups = samples.filter(_BUSY).partition_by("source", "model")
    return GpuHealth(samples, summary, [gpu for busy in groups for gpu in _slow(busy)])


def _busy() -> pl.Expr:
    """A log without utilisation shows load by the power drawn, or else by the clock."""
    power, used = pl.col(POWER), pl.col(UTILIZATION)
    most, least = power.max().over("source"), power.min().over("source")
    by_power = (power > most / 2) & ((most > 2 * least) | (most > 150))
    guess = pl.coalesce(by_power, _CLOCK.max().over("source") / 2 < _CLOCK, True)
    known = used.count().over("source") > 0
    return pl.when(known).then(used >= BUSY_PERCENT).otherwise(guess).fill_null(False)


def _slow(busy: pl.DataFrame) -> Iterator[SlowGpu]:
    reasons = [column for column in busy.columns if column.startswith(REASON)]
    faults = [pl.col(c) > 0 for c in reasons if c.removeprefix(REASON) in FAULTS]
    busy = busy.with_columns(fault=pl.any_horizontal(False, *faults).fill_null(False))
    for own in busy.partition_by("device"):
        others = busy.filter(pl.col("device") != own["device"][0], ~pl.col("fault"))
        medians = others.group_by("device").agg(_CLOCK.median(), pl.len())
        peers = medians.filter(pl.col("len") >= _LEAST_SAMPLES).select(_CLOCK.median()).item()
        beside = others.group_by("sample").agg(peers=_CLOCK.median())
        own = own.join(beside, on="sample", how="left", maintain_order="left")
        if own.height >= _LEAST_SAMPLES and (gpu := _judged(own, peers, reasons)):
            yield gpu


def _judged(own: pl.DataFrame, peers: float | None, reasons: list[str]) -> SlowGpu | None:
    ratio = _CLOCK / (pl.col("peers").fill_null(peers) if peers else _CLOCK.quantile(0.9))
    ratio = ratio.rolling_median(_SMOOTHED_SAMPLES, min_samples=1, center=True)
    # Alone, a GPU has only its own best to go by, which light work raises.
    limit = _PASSING_CLOCK if peers else _PASSING_CLOCK**2
    low = own.select(_CLOCK.median() < SLOW_CLOCK * (peers or 0)).item()
    own = own.with_columns(low=(ratio < (SLOW_CLOCK if low else limit)).fill_null(False))
    throttled = own["fault"].sum() >= max(2, _THROTTLED_SHARE * own.height)
    if not (
        low or throttled or own["low"].sum() >= max(_LEAST_SAMPLES, _PASSING_SHARE * own.height)
    ):
        return None
    is_slow = own["low"] | (own["fault"] & throttled)
    if (slow := own.filter(is_slow)).is_empty():
        slow, is_slow = own, own["busy"]
    well_for = int(is_slow.arg_true()[0])
    shares = own.select(pl.col(reasons).mean()).to_dicts()[0] if reasons else {}
    return SlowGpu(
        source=own["source"][0],
        device=own["device"][0],
        slow=slow,
        share=slow.height / own.height,
        clock=slow.select(_CLOCK.median()).item(),
        usual_clock=peers or own.filter(~is_slow).select(_CLOCK.median()).item(),
        has_peers=bool(peers),
        reasons={name.removeprefix(REASON): share for name, share in shares.items() if share},
        since_ns=slow["time_ns"][0] if well_for >= max(_LEAST_SAMPLES, 0.05 * own.height) else None,
    )
