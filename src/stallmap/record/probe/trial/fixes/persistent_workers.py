"""Keep the loader's workers from one epoch to the next."""

from __future__ import annotations

from collections.abc import Iterator

from . import Job, Proposal, loaders

CURES = "worker_restart"
apply = loaders.apply


def propose(job: Job) -> Iterator[Proposal]:
    if CURES in job.causes and job.settings.get("loader_persistent_workers") is False:
        yield loaders.proposal(job, CURES, persistent_workers=True)
