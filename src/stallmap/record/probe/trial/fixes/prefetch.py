"""Let workers run further ahead, which evens out batches that take unequal times."""

from __future__ import annotations

from collections.abc import Iterator

from . import Job, Proposal, loaders

apply = loaders.apply


def propose(job: Job) -> Iterator[Proposal]:
    depth = job.settings.get("loader_prefetch_factor")
    if depth and job.waits_for_input and "loader" in job.causes:
        yield loaders.proposal(job, "loader", prefetch_factor=4 * depth)
