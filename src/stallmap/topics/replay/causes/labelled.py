"""The pauses that the recording names."""

import re
from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl

from stallmap.model import recording_format as labels
from stallmap.model import units
from stallmap.model.statistics import Floats
from stallmap.timeline.host import PAUSES
from stallmap.timeline.span_arrays import NONE, Mask
from stallmap.topics.replay.causes.base import (
    EXPLAINS,
    REWRITTEN_REACH,
    THINNED,
    THINNED_REACH,
    Cause,
    Draft,
)
from stallmap.topics.replay.evidence import Window
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.job import State
from stallmap.topics.replay.job.rhythm import Rhythm


class LabelledPause(Cause):
    kind = "pause"
    subject: ClassVar[str]
    kept: ClassVar[float] = 0
    """The share of it that the fix leaves."""

    def advice(self) -> str:
        raise NotImplementedError

    def remark(self, window: Window) -> str | None:
        return None

    @cached_property
    def _tasks(self) -> Mask:
        number = list(PAUSES).index(self.name) + 1
        return np.asarray((self.job.tasks["pause"].to_numpy() == number) & (self.job.step != NONE))

    @cached_property
    def _lost(self) -> Floats:
        job = self.job
        lengths = (job.tasks["end_ns"] - job.tasks["start_ns"]).to_numpy().astype(np.float64)
        sides = (job.kind < Task.COMPUTE, job.kind == Task.COMPUTE)
        return np.maximum(*(job.by_step(lengths, self._tasks & side) for side in sides))

    @cached_property
    def rhythm(self) -> Rhythm:
        return Rhythm(self._lost.max(axis=0), self.job.steps.numbers)

    def applies(self, fixed: State, won: float) -> bool:
        return bool(self._tasks.any())

    def change(self, state: State) -> State:
        return self.job.scaled(state, self._tasks, self.kept)

    def savings(self, state: State) -> Floats:
        return self.rhythm.over_a_run(super().savings(state))

    def period(self) -> int:
        return self.rhythm.period

    def locate(self, gain: float) -> None:
        lost = self._lost.sum(axis=1)
        if lost.max() >= EXPLAINS * lost.sum():
            self.member = int(lost.argmax())

    def describe(self) -> Draft:
        facts, job = self.facts, self.job
        member = int(self._lost.sum(axis=1).argmax())
        window = facts.longest(self._tasks & (job.member == member))
        culprit = facts.sampled(member, self._tasks)
        culprit = culprit if culprit and culprit.share >= EXPLAINS else None
        where = (f" at {culprit}" if culprit.in_loop else f" in {culprit}") if culprit else ""
        return Draft(
            f"{self.subject}{self.on_rank}{where} costs",
            [str(self.rhythm), self.remark(window)],
            advice=self.advice(),
            window=window,
            culprit=culprit,
        )

    def _rarer(self) -> str:
        period = self.rhythm.period
        return (
            f"every {period * 10} steps, not every {period}" if period > 1 else "a tenth as often"
        )


class Evaluation(LabelledPause):
    name, subject, label = "evaluation", "Evaluation", "Evaluation a tenth as often"
    kept, spread = THINNED, THINNED_REACH
    caveat = "The gain assumes that evaluation runs a tenth as often, or on a tenth of the data."

    def advice(self) -> str:
        every = self.rhythm.period * 10 if self.rhythm.period > 1 else "N"
        framework = self.facts.settings.get("framework")
        code = f"if step % {every} == 0: evaluate(...)"
        if framework == "lightning":
            code = f"Trainer(val_check_interval={every})"
        elif framework == "trainer":
            code = f"TrainingArguments(eval_steps={every})"
        return f"Evaluate {self._rarer()}: `{code}`."


class Checkpoint(LabelledPause):
    name, subject, label = "checkpoint", "Saving checkpoints", "Checkpoints a tenth as often"
    kept, spread = THINNED, REWRITTEN_REACH
    caveat = "The gain assumes a tenth as many saves, or that training waits for a tenth of each."

    def advice(self) -> str:
        if self.facts.has_span("async_save"):
            return f"It saves in the background already. Save {self._rarer()}."
        return (
            "Save in the background, with `torch.distributed.checkpoint.async_save(state, "
            f"checkpoint_id=path)`, or save {self._rarer()}."
        )


class Recompile(LabelledPause):
    name, subject, label = "recompile", "Compiling again", "No compilation in the steps"
    spread = (0.9, 1)
    caveat = "The gain holds only while it keeps compiling. At its limit, PyTorch stops doing so."

    @cached_property
    def _reason(self) -> str:
        member = int(self._lost.sum(axis=1).argmax())
        names = self.facts.detail.spans(member).filter(pl.col("step").is_not_null())["name"]
        names = names.cast(pl.String)
        reasons = names.filter(names.str.starts_with(labels.COMPILE))
        return reasons[-1].removeprefix(labels.COMPILE) if len(reasons) else ""

    def remark(self, window: Window) -> str | None:
        return f"The last reason: {units.shorten(self._reason, 200)}." if self._reason else None

    def advice(self) -> str:
        if self.facts.run.stated.get("producer") == "xla":
            return (
                "XLA compiles again for each new shape or static argument. Pad batches to fixed "
                "shapes; `JAX_LOG_COMPILES=1` names the function."
            )
        if re.search("size mismatch|stride mismatch|size\\(\\)", self._reason):
            return (
                "Shapes change between steps. Compile once for all: `torch.compile(model, "
                "dynamic=True)`."
            )
        if self._reason == labels.FIRST_COMPILE:
            return (
                "Something new is compiled in these steps. Call `torch.compile` once, before the "
                "loop."
            )
        if self._reason:
            return (
                "A Python value changes between steps. Pass it as a tensor: `torch.tensor(value)`."
            )
        return "Run with `TORCH_LOGS=recompiles` to see which input changes, and keep that fixed."


class WorkerRestart(LabelledPause):
    kind, name = "input", "worker_restart"
    subject, label = "Restarting the loader's workers each epoch", "Workers kept between epochs"
    spread = (0.8, 1)
    caveat = "Each epoch still waits for its first batch, which the gain leaves out."

    def change(self, state: State) -> State:
        """After a fork, the first write to each page faults, which slows the rest of the step."""
        job, calm = self.job, self._lost.max(axis=0) == 0
        if not calm.any():
            return super().change(state)
        work = job.of_kind(Task.HOST)
        times = job.by_step(job.recorded.durations, work)
        usual = np.median(times[:, calm], axis=1, keepdims=True)
        kept = np.where(calm, 1, (usual / times.clip(1)).clip(max=1))
        return job.scaled(super().change(state), work, kept[job.member, job.step])

    def advice(self) -> str:
        if self.facts.settings.get("loader_persistent_workers"):
            return (
                "The workers persist, so the DataLoader is made anew. Make it once, before the "
                "loop."
            )
        return "Keep the workers: `DataLoader(..., persistent_workers=True)`."


class GarbageCollection(LabelledPause):
    name, subject, label = "garbage_collection", "Garbage collection", "No garbage collection"
    spread = (0.85, 1)
    caveat = "The gain assumes that most of the objects are made during set-up."

    def advice(self) -> str:
        if self.facts.settings.get("gc_frozen"):
            return (
                "The heap is frozen already, so these objects were made later. Collect less often: "
                "`gc.set_threshold(100_000, 50, 100)`, and remove any `gc.collect()` from the loop."
            )
        return (
            "Call `gc.freeze()` once, after set-up, so that collections skip what exists by then."
        )
