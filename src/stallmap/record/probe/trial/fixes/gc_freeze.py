"""Let garbage collections skip all that the set-up made."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script


import gc

CURES = "garbage_collection"


def propose(job: Job) -> Iterator[Proposal]:
    if CURES in job.causes and not job.settings.get("gc_frozen"):
        code = "import gc; gc.freeze()  # once, just before the training loop"
        yield Proposal("gc.freeze()", CURES, code)


def apply(script: Script) -> None:
    script.stopwatch.after_first_step.append(gc.freeze)
