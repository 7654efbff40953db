"""Multiply float32 matrices on the tensor cores."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script

CURES = "precision"


def propose(job: Job) -> Iterator[Proposal]:
    if job.on_gpu and job.is_float32 and not job.settings.get("tf32_matmul"):
        code = 'torch.set_float32_matmul_precision("high")'
        yield Proposal("TF32", CURES, code, coarser=True, needs_gpu=True)


def apply(script: Script) -> None:
    import torch

    script.with_each_model(lambda _: torch.set_float32_matmul_precision("high"))
