"""What the fixes for DistributedDataParallel's options share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script


def proposal(job: Job, option: str, value: object, trainer_has_it: bool = True) -> Proposal:
    word = f"{option}={value}"
    code = {"lightning": f"Trainer(..., strategy=DDPStrategy({word}))"}
    if trainer_has_it:
        code["trainer"] = f"TrainingArguments(..., ddp_{word})"
    plain = f"DistributedDataParallel(..., {word})"
    return Proposal(word, "exposed", job.code(plain, **code), {option: value})


def apply(script: Script, **changes: object) -> None:
    script.override("torch.nn.parallel:DistributedDataParallel.__init__", lambda _: changes)
