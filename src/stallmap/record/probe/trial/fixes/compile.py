"""Compile the model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script

CURES = "fusion"


def propose(job: Job) -> Iterator[Proposal]:
    if not job.settings.get("torch_compile"):
        code = job.code(
            "model = torch.compile(model)", trainer="TrainingArguments(..., torch_compile=True)"
        )
        yield Proposal("torch.compile", CURES, code, draws_anew=True, compiles=True)


def apply(script: Script) -> None:
    import torch

    script.with_each_model(lambda model: setattr(model, "forward", torch.compile(model.forward)))
