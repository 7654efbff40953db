import polars as pl

from stallmap.timeline.intervals import Intervals
from stallmap.topics.replay.culprits import sampled_culprit


def test_a_sample_counts_where_it_was_taken_and_not_where_its_interval_reaches():
    loop = "train (train.py:9)"
    stacks = [loop, *[f"{loop}\nlog_metrics (train.py:3)"] * 2, loop, loop]
    samples = pl.DataFrame(
        {"time_ns": range(0, 50, 10), "duration_ns": 10, "stack": stacks, "callee": None}
    )
    culprit = sampled_culprit(samples, Intervals.of([4], [25]))
    assert (culprit.name, culprit.share) == ("log_metrics", 1)
