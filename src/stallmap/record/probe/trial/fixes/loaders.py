"""What the fixes for a DataLoader share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script


def proposal(job: Job, cause: str, **changes: Any) -> Proposal:
    settings = job.settings
    workers = changes.get("num_workers", settings.get("loader_num_workers", 0))
    depth = changes.get("prefetch_factor", settings.get("loader_prefetch_factor", 2))
    words = [f"{name}={value}" for name, value in changes.items()]
    return Proposal(
        name=", ".join(word.replace("=True", "") for word in words),
        cause=cause,
        code=job.code(
            f"DataLoader(..., {', '.join(words)})",
            trainer=f"TrainingArguments(..., {', '.join('dataloader_' + word for word in words)})",
        ),
        options={"dataset": settings["loader_dataset"], **changes},
        draws_anew="num_workers" in changes or "persistent_workers" in changes,
        prefetched=workers * depth,
    )


def apply(script: Script, dataset: str, **changes: Any) -> None:
    """To the loaders of the type of dataset that fed the recorded steps."""
    script.override(
        "torch.utils.data:DataLoader.__init__",
        lambda given: changes if type(given["dataset"]).__name__ == dataset else {},
    )
