"""Run the model under bfloat16 autocast."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script


import functools

CURES = "precision"


def propose(job: Job) -> Iterator[Proposal]:
    if job.is_float32:
        device = job.settings["parameter_device"]
        code = job.code(
            f'with torch.autocast("{device}", dtype=torch.bfloat16):\n'
            "    output = model(...).float()",
            trainer="TrainingArguments(..., bf16=True)",
            lightning='Trainer(..., precision="bf16-mixed")',
        )
        yield Proposal("bf16 autocast", CURES, code, {"device": device}, coarser=True)


def apply(script: Script, device: str) -> None:
    import torch
    from torch.utils._pytree import tree_map_only

    def widened(output: Any) -> Any:
        return output.float() if output.dtype == torch.bfloat16 else output

    def autocast(model: Any) -> None:
        forward = torch.autocast(device, dtype=torch.bfloat16)(model.forward)

        @functools.wraps(forward)
        def changed(*arguments: Any, **options: Any) -> Any:
            return tree_map_only(torch.Tensor, widened, forward(*arguments, **options))

        model.forward = changed

    script.with_each_model(autocast)
