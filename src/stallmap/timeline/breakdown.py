"""Where the time of each device goes: compute, communication, copies and idling.

Every figure is a union of intervals. In each row, `compute_ns`, `comm_exposed_ns`,
`memory_exposed_ns` and `idle_ns` add up to `span_ns`, and the `idle_CAUSE_ns` to `idle_ns`. A row
whose `device` is null stands for the training thread of a rank with no device work.
"""

import polars as pl

from stallmap.model.profile import Profile
from stallmap.timeline.reduction import reduce_rank


def whole(profile: Profile) -> pl.DataFrame:
    """`MEASURES` from each device's first activity to its last."""
    return _table(profile, "whole")


def devices(profile: Profile) -> pl.DataFrame:
    """`whole`, for real devices only."""
    return whole(profile).drop_nulls("device").drop("start_ns")


def steps(profile: Profile) -> pl.DataFrame:
    """`MEASURES` for each device and step."""
    return _table(profile, "windows").drop_nulls("step")


def _table(profile: Profile, name: str) -> pl.DataFrame:
    # Spans that were laid end to end say nothing about overlap or idling.
    laid_out = profile.facts.filter(name="timeline", value="sequential")["run"].to_list()
    if all(part.run in laid_out for part in profile.ranks):
        profile = Profile()
    rows = profile.reduce(reduce_rank)[name].filter(~pl.col("run").is_in(laid_out))
    return rows.sort("run", "rank", maintain_order=True)
