"""The host waits for the device, which then has nothing queued."""

import re

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.topics.replay.causes.base import Cause, Draft
from stallmap.topics.replay.evidence import Evidence
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.job import State

_ASKS_FOR_A_VALUE = re.compile(r"item|local_scalar|is_nonzero")


class Sync(Cause):
    kind, label = "sync", "No synchronising calls"
    spread = (0.75, 1)
    caveat = "The gain assumes that no value is needed on the host within its step."

    def change(self, state: State) -> State:
        return self.job.released(state, Task.SYNC)

    def describe(self) -> Draft:
        facts = self.facts
        job = facts.job
        waits = job.of_kind(Task.SYNC)
        window = facts.longest(waits)
        member = window.member
        own = np.flatnonzero(waits & (job.member == member))
        steps = len(job.steps.numbers)
        blocked = float((job.tasks["end_ns"] - job.tasks["start_ns"]).gather(own).sum()) / steps
        callers = _callers(facts, member, int(np.median(job.step[own])))
        values = not callers or any(_ASKS_FOR_A_VALUE.search(name) for name in callers)
        culprit = facts.culprit(member, waits)
        culprit = culprit if culprit and culprit.location else None
        return Draft(
            f"{culprit or 'The host'} waits for the device and then leaves it idle, which costs",
            [
                f"The host is blocked for {facts.each(blocked)}, in "
                f"{units.counted(max(round(len(own) / steps), 1), 'synchronising call')}. After "
                "each, the device has nothing queued.",
                f"The calls come from {units.listed(callers, 4)}." if callers else None,
            ],
            advice=(
                "Keep values on the device: call .item(), .cpu() or print on a tensor only every "
                "few steps. "
                if values
                else "Remove torch.cuda.synchronize(), copy with non_blocking=True, and avoid "
                "operators whose shape depends on data, such as nonzero. "
            )
            + 'torch.cuda.set_sync_debug_mode("warn") names each line that synchronises.',
            window=window,
            culprit=culprit,
        )


def _callers(facts: Evidence, member: int, step: int) -> list[str]:
    """The operators around one step's blocking calls, the most frequent first."""
    spans = facts.detail.during(*facts.step_window(member, step))
    calls = spans.filter(pl.col("device").is_null(), pl.col("kind") == "sync")
    operators = spans.filter(pl.col("kind") == "host").select(parent="id", caller="name")
    named = calls.join(operators, on="parent", how="left").select(
        pl.coalesce("caller", "name").cast(pl.String).alias("name")
    )
    counts = named.drop_nulls().group_by("name").len().sort("len", "name", descending=[True, False])
    return [f"{units.shorten(name, 60)} ({count:,})" for name, count in counts.iter_rows()]
