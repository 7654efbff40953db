"""Shorten each cause's kernels, and replay the job to see what the step gains by that."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model.profile import Profile
from stallmap.timeline.span_arrays import NONE
from stallmap.topics.efficiency.analysis.causes import CAUSES
from stallmap.topics.efficiency.analysis.causes.base import Cause
from stallmap.topics.efficiency.analysis.kernels import Kernels, kernels_of
from stallmap.topics.replay.causes.base import LEAST_GAIN
from stallmap.topics.replay.graph.tasks import Task

_LEAST_SHOWN = 0.02
"""Of the step. A cause that saves less kernel time than this is not replayed."""


@dataclass(frozen=True)
class Experiment:
    cause: Cause
    saved_ns: np.ndarray
    gain: float

    @property
    def affected(self) -> pl.DataFrame:
        """The kernels that it shortens, each with its `row` among all and its `saved_ns`."""
        frame, saved = self.cause.kernels.frame, self.saved_ns
        return frame.with_row_index("row").with_columns(saved_ns=saved).filter(saved > 0)

    @property
    def stands_out(self) -> bool:
        return self.gain >= LEAST_GAIN


def experiments(run: Profile) -> list[Experiment]:
    if (kernels := run.memo(kernels_of)) is None:
        return []
    done, claimed = [], np.zeros(kernels.frame.height, bool)
    for kind in CAUSES:
        cause = kind(kernels)
        saved = savings(kernels, cause.best_ns()) * ~(claimed & cause.is_exclusive)
        if saved.sum() < _LEAST_SHOWN * kernels.job.timeline.step_ns * kernels.device_steps:
            continue
        done.append(Experiment(cause, saved, gain(kernels, saved)))
        claimed |= (saved > 0) & cause.is_exclusive & done[-1].stands_out
    return done


def savings(kernels: Kernels, best_ns: pl.Expr) -> np.ndarray:
    saved = (pl.col("duration_ns") - best_ns.cast(pl.Float64)).fill_nan(None).fill_null(0)
    return kernels.frame.select(saved.clip(0)).to_series().to_numpy()


def gain(kernels: Kernels, saved: np.ndarray) -> float:
    """Of the step. A rank that was not loaded saves the same share as the nearest that was."""
    job, members = kernels.job, np.array(kernels.members)
    durations, computing = job.recorded.durations, job.of_kind(Task.COMPUTE)
    by_task = np.bincount(kernels.frame["task"].to_numpy(), saved, len(durations))
    by_task = np.minimum(by_task, durations) * (job.step != NONE)
    if len(members) < len(job.ranks):
        totals = (job.by_step(amounts, computing).sum(axis=1) for amounts in (by_task, durations))
        share = next(totals) / np.maximum(next(totals), 1)
        nearest = members[np.abs(np.arange(len(job.ranks))[:, None] - members).argmin(axis=1)]
        unloaded = computing & (nearest[job.member] != job.member)
        by_task = np.where(unloaded, durations * share[nearest[job.member]], by_task)
    return float(np.clip(job.gain(job.recorded.lasting(durations - by_task)), 0, 1))
