"""The steps that a recording timed without the profiler: more of them, and at their true speed."""

from dataclasses import replace

import polars as pl

from stallmap.model.measure import Measured, Series
from stallmap.model.profile import Profile

_SETTLING_STEPS = 2
"""At the start of the job, or while the profiler's trace is written."""


def unprofiled(traced: Measured, before: Profile, after: Profile) -> Measured | None:
    """None unless every run has more of them than it has steps in its trace."""
    if traced.noun != "step":
        return None
    sides = []
    for profile, runs in ((before, traced.before), (after, traced.after)):
        sides.append([_longest_stretch(run.run, profile.only(run.run)) for run in runs])
        if any(len(own.times) <= len(run.times) for own, run in zip(sides[-1], runs, strict=True)):
            return None
    return replace(traced, measure="unprofiled step time", before=sides[0], after=sides[1])


def _longest_stretch(name: str, run: Profile) -> Series:
    """Of one rank, and without a gap, so that pauses keep their beat."""
    rows = run.stored("history").filter(~pl.col("profiled"), pl.col("step_ns") > 0)
    breaks = (pl.col("step").diff() != 1) | (pl.col("source") != pl.col("source").shift())
    stretches = rows.select("step_ns", stretch=breaks.fill_null(True).cum_sum())
    longest = max(
        (part["step_ns"].to_numpy() for part in stretches.partition_by("stretch")),
        key=lambda times: (len(times), times.sum()),
        default=rows["step_ns"].to_numpy(),
    )
    return Series(name, longest[_SETTLING_STEPS:])
