"""A finding for each cause whose better kernels would shorten the step."""

import polars as pl

from stallmap.model import units
from stallmap.model.finding import Finding, Location
from stallmap.model.profile import Profile
from stallmap.timeline.sites import location_of
from stallmap.topics.efficiency.analysis.experiments import Experiment, experiments, gain, savings


def findings(profile: Profile) -> list[Finding]:
    return [
        _finding(name, tried)
        for name, run in (profile.each_run() if profile.ranks else ())
        for tried in run.memo(experiments)
        if tried.stands_out
    ]


def _finding(run: str, tried: Experiment) -> Finding:
    kernels, affected = tried.cause.kernels, tried.affected
    job, words = (
        kernels.job,
        tried.cause.describe(affected, lambda best: gain(kernels, savings(kernels, best))),
    )
    step, whole = job.timeline.step_ns, "the mean step" if job.steps.marked else "the recording"
    saved = float(affected["saved_ns"].sum()) / kernels.device_steps
    replayed = (
        f"In the replay, those kernels take {units.duration(saved)} less, and {whole} goes from "
        f"{units.duration(step)} to {units.duration(step * (1 - tried.gain))}."
    )
    doubts = [f"The gain is a bound: it assumes that {words.caveat}."]
    doubts += [f"Also, {job.doubt}."] if job.doubt else []
    doubts += [f"The peaks are {kernels.peaks.basis}."] if kernels.peaks.is_estimate else []
    longest = affected.row(affected["saved_ns"].arg_max() or 0, named=True)
    return Finding(
        kind="efficiency",
        cause=tried.cause.name,
        title=f"{words.title} up to {tried.gain:.0%} of {whole}",
        run=run,
        basis="bound",
        evidence=tuple(filter(None, [*words.evidence, replayed])),
        advice=words.advice,
        gain=tried.gain,
        caveat=" ".join(doubts),
        location=_location(affected),
        rank=job.ranks[0] if len(job.ranks) == 1 else None,
        section="efficiency",
        window_ns=(longest["start_ns"], longest["start_ns"] + longest["duration_ns"]),
        window_rank=job.ranks[longest["member"]],
    )


def _location(affected: pl.DataFrame) -> Location | None:
    """The user's function that launches the most of the saving, where the trace has stacks."""
    lines = affected.group_by(pl.col("line").cast(pl.String)).agg(pl.sum("saved_ns")).drop_nulls()
    return location_of(lines.sort("saved_ns", "line")["line"][-1]) if lines.height else None
