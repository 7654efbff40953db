"""Run no more threads than there are cores."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script

CURES = "threads"


def propose(job: Job) -> Iterator[Proposal]:
    if job.settings.get("intra_op_threads", 1) > job.threads:
        code = f"torch.set_num_threads({job.threads})"
        yield Proposal(code[len("torch.") :], CURES, code, {"count": job.threads})


def apply(script: Script, count: int) -> None:
    import torch

    script.around("torch:set_num_threads", lambda original, own: original(min(own, count)))
    torch.set_num_threads(count)
