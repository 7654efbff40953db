"""Clip all gradients at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script


def propose(job: Job) -> Iterator[Proposal]:
    one_by_one = "aten::linalg_vector_norm" in job.operators
    at_once = "aten::_foreach_norm" in job.operators
    if "stallmap::clip_grad" in job.operators and one_by_one and not at_once:
        code = "torch.nn.utils.clip_grad_norm_(..., foreach=True)"
        yield Proposal("clip_grad_norm_(foreach=True)", "host_code", code)


def apply(script: Script) -> None:
    for module in ("torch.nn.utils", "torch.nn.utils.clip_grad"):
        script.override(f"{module}:clip_grad_norm_", lambda _: {"foreach": True})
