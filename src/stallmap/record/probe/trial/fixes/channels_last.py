"""Lay images out with their channels last, as fast convolutions want them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script

CURES = "layout"


def propose(job: Job) -> Iterator[Proposal]:
    if "aten::conv2d" in job.operators:
        code = "model.to(memory_format=torch.channels_last)  # before DDP, if there is one"
        yield Proposal("channels_last", CURES, code, draws_anew=True, coarser=job.on_gpu)


def apply(script: Script) -> None:
    import torch

    script.with_each_model(lambda model: model.to(memory_format=torch.channels_last))
