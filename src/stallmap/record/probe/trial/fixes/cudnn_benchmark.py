"""Let cuDNN time its algorithms for each convolution, and keep the fastest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script


def propose(job: Job) -> Iterator[Proposal]:
    convolves = "aten::convolution" in job.operators
    if job.on_gpu and convolves and not job.settings.get("cudnn_benchmark"):
        code = job.code(
            "torch.backends.cudnn.benchmark = True", lightning="Trainer(..., benchmark=True)"
        )
        yield Proposal("cudnn.benchmark", "autotuning", code, needs_gpu=True)


def apply(script: Script) -> None:
    import torch

    script.with_each_model(lambda _: setattr(torch.backends.cudnn, "benchmark", True))
