"""Training waits for data."""

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.topics.replay.causes.base import EXPLAINS, Cause, Draft
from stallmap.topics.replay.evidence import Evidence
from stallmap.topics.replay.graph.tasks import LOADING, Task
from stallmap.topics.replay.job.job import State

_LOADERS = {
    "_SingleProcessDataLoaderIter": (
        "It loads in the training process: num_workers is 0.",
        "Set num_workers on the DataLoader (start with 4 a rank), with persistent_workers=True, "
        "and pin_memory=True for a GPU.",
    ),
    "_MultiProcessingDataLoaderIter": (
        "It has worker processes, and they do not keep up.",
        "Raise num_workers if cores are free, and prefetch_factor if only some batches are late. "
        "Otherwise make each sample cheaper: decode and resize ahead of time, or read from a "
        "faster disk.",
    ),
    "IteratorGetNext": (
        None,
        "End the tf.data pipeline with .prefetch(tf.data.AUTOTUNE), and set num_parallel_calls on "
        "its map and interleave.",
    ),
}
_OTHER_LOADER = "Load batches ahead in other processes: raise num_workers and prefetch_factor."


class Loader(Cause):
    kind, name, label = "input", "loader", "No wait for data"
    caveat = (
        "The gain assumes free cores: loader workers compete with the training thread for them."
    )

    def change(self, state: State) -> State:
        return self.job.without(state, *LOADING)

    def locate(self, gain: float) -> None:
        job, loading = self.job, self.job.of_kind(*LOADING)
        slowest = int(job.by_step(job.recorded.durations, loading).sum(axis=1).argmax())
        only = np.where(loading & (job.member == slowest), 0, job.recorded.durations)
        if job.gain(job.recorded.lasting(only)) >= EXPLAINS * gain:
            self.member = slowest

    def describe(self, facts: Evidence) -> Draft:
        job, member = facts.job, self.member
        slowest = int(facts.times(*LOADING).argmax()) if member is None else member
        window = facts.longest(job.of_kind(*LOADING) & (job.member == slowest))
        names = " ".join(facts.names(window, "input"))
        setting, advice = next(
            (v for k, v in _LOADERS.items() if k in names), (None, _OTHER_LOADER)
        )
        wait = f"Training waits {facts.each(job.timeline.input_wait_ns)} for data."
        if len(job.ranks) > 1:
            rows = job.timeline.windows
            own = rows.filter(pl.col("rank").eq_missing(job.ranks[slowest]))["idle_input_ns"]
            wait += (
                f" That is the mean over ranks: rank {job.ranks[slowest]} waits "
                f"{units.duration(float(own.sum()) / max(len(own), 1))}."
            )
            if member is not None:
                advice += (
                    f" Check rank {job.ranks[member]}'s shard of the data, its disk and its cores."
                )
        guessed = not job.of_kind(Task.INPUT).any()
        if guessed:
            setting = (
                "No range is named as a loader. The host launches nothing, then uploads a batch."
            )
        return Draft(
            f"The data loader{self.on_rank} costs",
            [
                " ".join(filter(None, [wait, setting])),
                None if member is None else facts.others_wait(member),
            ],
            advice=advice,
            window=window,
            bound="the time before an upload may be other host work" if guessed else None,
        )
