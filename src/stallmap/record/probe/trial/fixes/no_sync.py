"""Reduce gradients across ranks in the last micro-batch of a step only."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script


from contextlib import ExitStack, nullcontext

CURES = "gradient_sync"
_DDP = """with contextlib.nullcontext() if is_last_micro_batch else model.no_sync():
    loss = ...  # the forward pass belongs inside too
    loss.backward()"""
_FSDP2 = "model.set_requires_gradient_sync(is_last_micro_batch)  # before each backward pass"


def propose(job: Job) -> Iterator[Proposal]:
    kind, passes = job.settings.get("data_parallel"), job.settings.get("backwards_per_step", 0)
    reduces_each = passes > 1 and job.settings.get("reductions_per_step") == passes
    # Several optimizers, as in a GAN, each need the gradients of a pass of their own.
    accumulates = passes % 1 == 0 and job.settings.get("optimizer_count") == 1
    if kind in ("ddp", "fsdp1", "fsdp2") and reduces_each and accumulates:
        yield Proposal(
            "set_requires_gradient_sync()" if kind == "fsdp2" else "no_sync()",
            CURES,
            _FSDP2 if kind == "fsdp2" else _DDP,
            {"passes": int(passes)},
            needs_gpu=kind == "fsdp1",
        )


def apply(script: Script, passes: int) -> None:
    models: list[Any] = []

    def is_last() -> bool:
        return script.stopwatch.passes + 1 >= passes

    def forward(original: Any, ddp: Any, *arguments: Any, **options: Any) -> Any:
        with nullcontext() if is_last() else ddp.no_sync():
            return original(ddp, *arguments, **options)

    def backward(original: Any, *arguments: Any, **options: Any) -> Any:
        with ExitStack() as stack:
            for model in models:
                if hasattr(model, "set_requires_gradient_sync"):
                    model.set_requires_gradient_sync(is_last())
                elif hasattr(model, "no_sync") and not is_last():
                    stack.enter_context(model.no_sync())
            return original(*arguments, **options)

    script.around("torch.nn.parallel:DistributedDataParallel.forward", forward)
    script.around("torch.autograd:backward", backward)
    script.with_each_model(models.append)
