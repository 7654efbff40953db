"""The FLOP rate of a step, and how much of the device's time it accounts for."""

from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from stallmap.model.profile import Profile
from stallmap.readers.work.table import IS_MATRIX
from stallmap.topics.efficiency.analysis.kernels import DOES_MATRIX_WORK, Kernels, kernels_of

LEAST_COVERAGE = 0.5
"""With FLOPs for less of the matrix kernels' time than this, a rate would mislead."""
FULL_COVERAGE = 0.95
_FLOPS = pl.col("flops").cast(pl.Float64)
"""Their sum can pass 64 bits."""


@dataclass(frozen=True, kw_only=True)
class Rates:
    """For the mean device, over the whole step. Recomputed FLOPs are left out."""

    flops_per_s: float | None
    peak_flops_per_s: float | None
    mfu: float | None
    coverage: float
    """The share of kernel time whose FLOPs or bytes are known."""
    matrix_coverage: float | None
    """The same for matrix products, convolutions and attention."""
    precision: str | None
    """The one that most FLOPs use, whose peak the MFU refers to."""
    gpu: str | None
    peaks_basis: str | None

    @property
    def is_lower_bound(self) -> bool:
        return self.matrix_coverage is not None and self.matrix_coverage < FULL_COVERAGE


def rates_of(run: Profile) -> Rates | None:
    if (kernels := run.memo(kernels_of)) is None:
        return None
    totals, counted = kernels.totals, (IS_MATRIX & pl.col("flops").is_not_null()).fill_null(False)
    known = totals.filter(pl.col("flops").is_not_null() | pl.col("bytes").is_not_null())
    covered = float(totals.filter(counted)["call_ns"].sum())
    missed = float(totals.filter(DOES_MATRIX_WORK, ~counted)["duration_ns"].sum())
    matrix_coverage = covered / (covered + missed) if covered + missed else None
    # A program without matrix work, such as a simulation, has only its other FLOPs.
    rows = kernels.work.filter(counted if covered + missed else pl.col("flops").is_not_null())
    work = rows.group_by("rank", "device", "precision").agg(_FLOPS.sum()).collect()
    ranking = work.group_by("precision").agg(_FLOPS.sum()).drop_nulls().sort("flops", "precision")
    precision = ranking["precision"][-1] if ranking.height else None
    rate, peak = None, kernels.peaks.of(precision)
    if work.height and (matrix_coverage is None or matrix_coverage >= LEAST_COVERAGE):
        job, devices = kernels.job, work.n_unique(["rank", "device"])
        seconds = devices * len(job.steps.numbers) * job.timeline.step_ns / 1e9
        rate = float(work["flops"].sum()) * (1 - _recomputed(kernels)) / seconds
    return Rates(
        flops_per_s=rate,
        peak_flops_per_s=peak,
        mfu=rate / peak if rate and peak and matrix_coverage else None,
        coverage=min(float(known["call_ns"].sum()) / max(kernels.total_ns, 1), 1),
        matrix_coverage=matrix_coverage,
        precision=precision,
        gpu=kernels.gpu,
        peaks_basis=kernels.peaks.basis,
    )


def _recomputed(kernels: Kernels) -> float:
    again = _FLOPS.filter(pl.col("phase") == "recomputation").sum() / _FLOPS.sum()
    return float(kernels.totals.filter(IS_MATRIX).select(again.fill_nan(0)).item())


def summaries(profile: Profile) -> list[dict[str, Any]]:
    """The `efficiency` of `report --json`."""
    found = ((name, run.memo(rates_of)) for name, run in profile.each_run() if profile.ranks)
    return [{"run": name, **asdict(rates)} for name, rates in found if rates]
