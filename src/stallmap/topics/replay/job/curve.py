"""A run's transfers against what a benchmark, such as nccl-tests, measured on its cluster."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model.profile import Profile
from stallmap.model.tables.collectives import bus_factor
from stallmap.timeline.span_arrays import NONE
from stallmap.topics.replay.job.arrivals import jittery_calls
from stallmap.topics.replay.job.job import Job

SLOW_RATIO = 1.5
"""Sharing a device with computation costs a collective less than this."""


@dataclass(frozen=True)
class Judgement:
    messages: pl.DataFrame
    """For each `op`, `bytes` and `ranks`: `calls`, the median `transfer_ns`, the benchmark's
    `expected_ns` at its `benchmark_ranks`, and their `ratio`. The costliest comes first."""
    ratio: float
    """Of all the judged transfers together."""
    gain: float
    """With none of them slower than the curve."""


def curves(profile: Profile) -> pl.DataFrame:
    """The best time of the profile's benchmarks for each operation, group size and message size."""
    runs = profile.facts.filter(name="benchmark")["run"]
    timed = (pl.col("bytes") > 0) & (pl.col("duration_ns") > 0) & (pl.col("op") != "unknown")
    return (
        profile.stored("collectives")
        .filter(pl.col("run").is_in(runs.implode()), timed, pl.col("group_size").fill_null(2) > 1)
        .group_by("op", "group_size", "bytes")
        .agg(pl.col("duration_ns").min())
        .sort("bytes", "group_size", "op")
    )


def judge(job: Job, benchmarks: pl.DataFrame) -> Judgement | None:
    """None where no benchmark covers a collective of the run whose size is known."""
    if benchmarks.is_empty():
        return None
    calls = (
        job.calls.filter(pl.col("step") != NONE, pl.col("bytes") > 0)
        .join(jittery_calls(job), on="transfer", how="anti")
        .with_columns(ranks=pl.col("group_size").fill_null(job.world_size))
    )
    parts = [
        _expected(same, curve)
        for same in calls.filter(pl.col("ranks") > 1).partition_by("op", "ranks")
        if (curve := benchmarks.filter(op=same["op"][0])).height
    ]
    judged = pl.concat(parts) if parts else calls.clear()
    if judged.is_empty():
        return None
    durations = job.recorded.durations.copy()
    np.minimum.at(durations, judged["transfer"].to_numpy(), judged["expected_ns"].to_numpy())
    messages = (
        judged.group_by("op", "bytes", "ranks", "benchmark_ranks")
        .agg(pl.col("transfer_ns", "expected_ns").median(), calls=pl.len())
        .with_columns(ratio=pl.col("transfer_ns") / pl.col("expected_ns"))
        .sort(pl.col("transfer_ns") * pl.col("calls"), "bytes", descending=True)
    )
    ratio = float(judged["transfer_ns"].sum()) / float(judged["expected_ns"].sum())
    return Judgement(messages, ratio, job.gain(job.recorded.lasting(durations)))


def _expected(calls: pl.DataFrame, curve: pl.DataFrame) -> pl.DataFrame:
    """Interpolate the curve of the nearest group size, at equal bus bandwidth."""
    ranks = calls["ranks"][0]
    nearest = min(set(curve["group_size"]), key=lambda size: abs(np.log((size or 1e-9) / ranks)))
    curve = curve.filter(pl.col("group_size").eq_missing(nearest))
    sizes, times = curve["bytes"].to_numpy(), curve["duration_ns"].to_numpy()
    # Below the sweep the latency is unknown. Above it the bandwidth is taken to hold.
    calls = calls.filter(2 * pl.col("bytes") >= sizes[0])
    wanted = calls["bytes"].to_numpy()
    time = np.exp(np.interp(np.log(wanted), np.log(sizes), np.log(times)))
    scale = bus_factor(pl.lit(ranks)) / bus_factor(pl.lit(nearest or ranks))
    return calls.with_columns(
        expected_ns=pl.Series(time * np.maximum(wanted / sizes[-1], 1)) * scale.fill_null(1),
        benchmark_ranks=pl.lit(nearest, pl.Int32),
    )
