"""Put batches in memory from which the GPU can copy directly."""

from __future__ import annotations

from collections.abc import Iterator

from . import Job, Proposal, loaders

CURES = "pageable_copy"
apply = loaders.apply


def propose(job: Job) -> Iterator[Proposal]:
    if job.on_gpu and job.settings.get("loader_pin_memory") is False:
        yield loaders.proposal(job, CURES, pin_memory=True)._replace(needs_gpu=True)
