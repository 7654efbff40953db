"""Trials, as `compare` times them."""

from stallmap.model.measure import InputKind, Measure, Series
from stallmap.model.profile import Profile
from stallmap.topics.strategies.analysis import summary


def trial_series(name: str, run: Profile) -> list[Series]:
    """A case for each combination of settings. Every cold pass is a run of its own."""
    passes = summary.mark_passes(run.trials).filter("ranked")
    settings = [*summary.settings_without("shards", "system_cache", "application_cache"), "cache"]
    return [
        Series.once(name, 1e9 / row.pop("sps"), **row)
        for row in passes.select("sps", *settings).iter_rows(named=True)
    ]


KIND = InputKind(
    "table of preprocessing trials",
    lambda run: not run.trials.is_empty(),
    [Measure("time for a sample", "pass", trial_series)],
)
