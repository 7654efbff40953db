"""Training waits for data."""

from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.cores import HEADROOM, loader_workers
from stallmap.model.statistics import Floats
from stallmap.model.tables.samples import WORKER
from stallmap.timeline.span_arrays import Mask
from stallmap.topics.replay.causes.base import (
    IN_WORKERS_REACH,
    THINNED,
    Cause,
    Draft,
)
from stallmap.topics.replay.culprits import Culprit, sampled_culprit
from stallmap.topics.replay.graph.tasks import LOADING, Task
from stallmap.topics.replay.job.job import State

_HAND_OVER_NS = 2_000_000
"""What taking a ready batch of two tensors from a DataLoader's worker can cost."""
_TF_DATA = (
    "End the tf.data pipeline with `.prefetch(tf.data.AUTOTUNE)`, and set num_parallel_calls on "
    "its map and interleave."
)
_BESIDE_XLA = (
    "Prepare the next batches while a step runs: in worker processes, or in a thread that fills a "
    "queue with `jax.device_put(batch)`."
)
_AHEAD = (
    "Do that work once, ahead of training: `stallmap tune` finds the best split, and builds it."
)


class Loader(Cause):
    kind, name, label = "input", "loader", "Data loaded ahead"
    spread = IN_WORKERS_REACH
    caveat = (
        "The gain assumes free cores: loader workers compete with the training thread for them."
    )

    @cached_property
    def _loading(self) -> Floats:
        return self.facts.times(*LOADING)

    @cached_property
    def _workers(self) -> tuple[int, int | None]:
        """How many would keep up, and how many the free cores allow, where that is known."""
        waiting = float(self._loading.max()) / self.job.timeline.step_ns
        return loader_workers(self.facts.settings, waiting, self.facts.on_device)

    @property
    def _has_no_cores(self) -> bool:
        free = self._workers[1]
        return free is not None and free <= self.facts.settings.get("loader_num_workers", 0)

    def change(self, state: State) -> State:
        """Workers deliver no faster than their cores can work."""
        kept, (wanted, free) = 0.0, self._workers
        if self._has_no_cores:
            kept = THINNED
        elif free is not None and free < wanted:
            load = float(self._loading.max())
            rest = self.job.timeline.step_ns - load
            kept = float(np.clip(rest * (wanted / HEADROOM / free - 1) / max(load, 1), 0, 1))
            if not self.facts.settings.get("loader_num_workers"):
                kept = float(np.clip((load / free - rest) / max(load, 1), 0, 1))
        return self.job.scaled(state, self.job.of_kind(*LOADING), kept)

    def reach(self, gain: float) -> tuple[float, float]:
        """The training thread also has to take each batch from the workers."""
        hidden = self.facts.on_device or self.facts.settings.get("loader_num_workers")
        low, high = super().reach(gain)
        return low - (0 if hidden else _HAND_OVER_NS / self.job.timeline.step_ns), high

    def locate(self, gain: float) -> None:
        self._locate_among(self.job.of_kind(*LOADING), gain)

    def describe(self) -> Draft:
        facts, job, member = self.facts, self.job, self.member
        slowest = int(self._loading.argmax())
        tasks = job.of_kind(*LOADING) & (job.member == slowest)
        window = facts.longest(tasks)
        names = " ".join(facts.names(window, "input"))
        wait = f"Training waits {facts.each(job.timeline.input_wait_ns)} for data."
        if len(job.ranks) > 1:
            rows = job.timeline.windows
            own = rows.filter(pl.col("rank").eq_missing(job.ranks[slowest]))["idle_input_ns"]
            wait += (
                f" That is the mean over ranks: rank {job.ranks[slowest]} waits "
                f"{units.duration(float(own.sum()) / max(len(own), 1))}."
            )
        guessed = not job.of_kind(Task.INPUT).any()
        setting, advice = self._setting_and_advice(names, guessed)
        if len(job.ranks) > 1 and member is not None:
            advice += (
                f" Check rank {job.ranks[member]}'s shard of the data, its disk and its cores."
            )
        culprit = self._culprit(slowest, tasks, in_workers="_MultiProcessing" in names)
        return Draft(
            f"The data loader{self.on_rank}" + f", mostly {culprit}," * bool(culprit) + " costs",
            [f"{wait} {setting}".strip(), None if member is None else facts.others_wait(member)],
            advice=advice,
            window=window,
            culprit=culprit,
            bound="the time before an upload may be other host work" if guessed else None,
            caveat="The gain assumes that a tenth of the wait remains."
            if self._has_no_cores
            else None,
        )

    def _culprit(self, member: int, tasks: Mask, *, in_workers: bool) -> Culprit | None:
        if in_workers:
            busy = self.facts.samples(member, WORKER).drop_nulls("function")
            found = sampled_culprit(busy, self.facts.time_of(member, self.job.step >= 0))
        else:
            found = self.facts.culprit(member, tasks)
        return found if found and found.location and not found.in_loop else None

    def _setting_and_advice(self, names: str, guessed: bool) -> tuple[str, str]:
        wanted, free = self._workers
        count = max(wanted, 2) if free is None else min(max(wanted, 2), free)
        pinned = self.facts.settings.get("loader_pin_memory")
        more = ", pin_memory=True" * (self.facts.on_device and not pinned)
        code = f"num_workers={count}, persistent_workers=True{more}"
        if "IteratorGetNext" in names:
            return "", _TF_DATA
        if self.facts.run.stated.get("producer") == "xla":
            return "", _BESIDE_XLA
        if guessed:
            setting = (
                "No range is named as a loader. The host launches nothing, then uploads a batch."
            )
            advice = f"Make the batches in other processes: `DataLoader(dataset, {code})`."
        elif "_MultiProcessing" in names:
            present = self.facts.settings.get("loader_num_workers")
            setting = f"Its {present or ''} worker processes do not keep up.".replace("  ", " ")
            advice = (
                f"Use more workers: `num_workers={count}`."
                if present
                else "Raise `num_workers`, if cores are free."
            )
        elif "DataLoader" in names:
            setting = "It loads in the training process: num_workers is 0."
            advice = f"Load in other processes: `{self._loader_call(code, count)}`."
        else:
            setting = "Its iterator runs in the training process."
            advice = (
                "Make it an IterableDataset, and load ahead: `DataLoader(dataset, "
                f"batch_size=None, {code})`."
            )
        if self._has_no_cores:
            return f"{setting} No core is free for more workers.", _AHEAD
        return setting, advice

    def _loader_call(self, arguments: str, count: int) -> str:
        if self.facts.settings.get("framework") == "trainer":
            return f"TrainingArguments(dataloader_num_workers={count})"
        return f"DataLoader(..., {arguments})"
