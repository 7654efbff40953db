"""The host launches kernels more slowly than they run."""

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.topics.replay.causes.base import Cause, Draft
from stallmap.topics.replay.evidence import Evidence
from stallmap.topics.replay.job import arrivals
from stallmap.topics.replay.job.job import State


class Launch(Cause):
    kind, label = "launch", "Each kernel launched in time"
    caveat = (
        "Profiling slows each launch, most of all with_stack and record_shapes, so compare the "
        "step's time with that of a run without it."
    )

    def change(self, state: State) -> State:
        return self.job.less(state, "dispatch_ns")

    def describe(self, facts: Evidence) -> Draft:
        job = facts.job
        saved = job.by_step(job.tasks["dispatch_ns"].to_numpy(), job.step >= 0)
        member = int(saved.sum(axis=1).argmax())
        window = facts.step_window(member, int(np.argsort(saved[member])[saved.shape[1] // 2]))
        kernels = facts.detail.during(*window).filter(
            pl.col("device").is_not_null(), pl.col("kind") == "compute"
        )
        length, count = kernels["duration_ns"].to_numpy(), max(kernels.height, 1)
        # Where the others wait for one rank, its host is the one to speed up.
        worst = arrivals.latecomer(job) and arrivals.by_rank(job)["member"][0] == member
        return Draft(
            "The host launches kernels too slowly to keep the device busy, which costs",
            [
                f"{'A step' if job.steps.marked else 'The recording'} has "
                f"{units.counted(kernels.height, 'kernel')}, one every "
                f"{units.duration((window.end - window.start) / count)}, and the median one "
                f"runs for {units.duration(float(np.median(length)) if len(length) else 0)}.",
                arrivals.latecomer(job),
            ],
            advice='Use torch.compile(mode="reduce-overhead") or CUDA graphs, the optimizer\'s '
            "fused=True, or a larger batch_size.",
            window=window,
            members=[member] if worst else (),
        )
