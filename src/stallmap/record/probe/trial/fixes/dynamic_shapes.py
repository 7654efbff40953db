"""Compile once for all shapes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script

CURES = "recompile"


def propose(job: Job) -> Iterator[Proposal]:
    if CURES in job.causes:
        code = "torch.compile(..., dynamic=True)"
        yield Proposal("compile(dynamic=True)", CURES, code, compiles=True)


def apply(script: Script) -> None:
    script.override("torch:compile", lambda _: {"dynamic": True})
