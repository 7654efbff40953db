"""The host launches kernels more slowly than they run."""

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.statistics import Floats
from stallmap.topics.replay.causes.base import LEAST_GAIN, Cause, Draft
from stallmap.topics.replay.evidence import Window
from stallmap.topics.replay.graph.tasks import HOST_WORK, Task
from stallmap.topics.replay.job import arrivals
from stallmap.topics.replay.job.job import State

_LEAST_ON_HOST = 0.15
"""Any eager model on a CPU spends some of its step between operators."""


class Launch(Cause):
    kind, label = "launch", "Each kernel launched in time"
    caveat = (
        "Profiling slows each launch, most of all with_stack and record_shapes, so compare the "
        "step's time with that of a run without it."
    )

    @property
    def least(self) -> float:
        return LEAST_GAIN if self.facts.on_device else _LEAST_ON_HOST

    def change(self, state: State) -> State:
        """Host time that earlier fixes saved has made the launches earlier already."""
        job = self.job
        late = np.where(job.step >= 0, job.tasks["dispatch_ns"].to_numpy(), 0)
        saved = (job.recorded.durations - state.durations).clip(0)
        return state.lasting((state.durations - (late - saved).clip(0)).clip(0))

    def locate(self, gain: float) -> None:
        """Where the others wait for one rank, its host is the one to speed up."""
        job = self.job
        saved = job.by_step(job.tasks["dispatch_ns"].to_numpy(), job.step >= 0).sum(axis=1)
        if arrivals.latecomer(job) and arrivals.by_rank(job)["member"][0] == saved.argmax():
            self.member = int(saved.argmax())

    def reach(self, gain: float) -> tuple[float, float]:
        """At best the whole step is one graph, and the host has nothing to do."""
        job = self.job
        graphed = job.released(job.without(job.recorded, *HOST_WORK), Task.SYNC)
        return gain * 0.75, job.gain(graphed) if self.facts.on_device else gain

    def _advice(self) -> str:
        facts = self.facts
        if facts.settings.get("cuda_graphs") or facts.has_span("GraphLaunch"):
            return (
                "Part of the step is replayed as a graph. Capture the rest too, or raise "
                "batch_size."
            )
        if facts.run.stated.get("producer") == "xla":
            return "Compile more of the step as one function, with `jax.jit` or `tf.function`."
        if facts.has_span("^vllm/"):
            return (
                "Let vLLM replay CUDA graphs: run without `--enforce-eager`, in batches that it "
                "captured."
            )
        if not facts.has_span("^aten::"):
            return "Capture the step's kernels in a CUDA graph, or fuse them into fewer."
        if facts.is_compiled:
            return 'It is compiled already. Replay it as a graph too: `mode="reduce-overhead"`.'
        return (
            "Replay the step as a CUDA graph: `model = torch.compile(model, "
            'mode="reduce-overhead")`.'
        )

    def _between_operators(self, saved: Floats, window: Window) -> Draft:
        job = self.job
        count = job.by_step(job.tasks["operators"].to_numpy(), job.of_kind(Task.HOST)).mean()
        return Draft(
            "Python between small operators costs",
            [f"It takes {self.facts.each(float(saved.mean()))}, between {count:,.0f} operators."],
            advice="Give each operator more work, with a larger batch_size"
            + ("." if self.facts.is_compiled else ", or use `torch.compile(model)`."),
            window=window,
            bound="some time between operators remains",
        )

    def describe(self) -> Draft:
        facts = self.facts
        job = facts.job
        saved = job.by_step(job.tasks["dispatch_ns"].to_numpy(), job.step >= 0)
        member = int(saved.sum(axis=1).argmax())
        window = facts.step_window(member, int(np.argsort(saved[member])[saved.shape[1] // 2]))
        if not facts.on_device:
            return self._between_operators(saved, window)
        kernels = facts.detail.during(*window).filter(
            pl.col("device").is_not_null(), pl.col("kind") == "compute"
        )
        length, count = kernels["duration_ns"].to_numpy(), max(kernels.height, 1)
        return Draft(
            "The host launches kernels too slowly to keep the device busy, which costs",
            [
                f"{'A step' if job.steps.marked else 'The recording'} has "
                f"{units.counted(kernels.height, 'kernel')}, one every "
                f"{units.duration((window.end - window.start) / count)}, and the median one "
                f"runs for {units.duration(float(np.median(length)) if len(length) else 0)}.",
                arrivals.latecomer(job),
            ],
            advice=self._advice(),
            window=window,
        )
