"""Each run's replay as plain data, for `report --json`."""

from typing import Any

import polars as pl

from stallmap.model.profile import Profile
from stallmap.timeline.coverage import coverage
from stallmap.topics.replay.analysis import replays
from stallmap.topics.replay.job import arrivals
from stallmap.topics.replay.job.job import Job


def summaries(profile: Profile) -> list[dict[str, Any]]:
    return [{"run": run.runs[0], **_summary(found.job)} for run, found in replays(profile)]


def _summary(job: Job) -> dict[str, Any]:
    ranks = arrivals.by_rank(job).select(
        *("rank", "last", "collectives"),
        pl.col("wait_ns", "transfer_ns").round().cast(pl.Int64),
        clock_offset_ns="offset_ns",
    )
    return {
        "ranks": len(job.ranks),
        "steps": len(job.steps.numbers) if job.steps.marked else None,
        "step_ns": round(job.timeline.step_ns),
        "input_wait_ns": job.timeline.input_wait_ns,
        "replayed_step_ns": round(job.replayed_steps.mean()),
        "replay_error": job.error,
        "coverage": vars(coverage(job.timeline)),
        "arrivals": ranks.to_dicts() if job.calls["met"].any() else [],
    }
