"""What recording cost the job, where that was much."""

import polars as pl

from stallmap.model.notice import Notice
from stallmap.model.overhead import overhead_warnings
from stallmap.model.profile import Profile
from stallmap.model.tables.settings import settings_of


def notices(profile: Profile) -> list[Notice]:
    return [
        Notice(text, place=name if len(profile.runs) > 1 else "")
        for name, run in profile.each_run()
        for text in overhead_warnings([*map(settings_of, _figures(run))])
    ]


def _figures(run: Profile) -> list[pl.DataFrame]:
    pattern = "step_ns$|^unprofiled_steps$|^step_(before|after)_ns$|^peak_memory_|^cupti_detached$"
    return run.facts.filter(pl.col("name").str.contains(pattern)).partition_by("rank")
