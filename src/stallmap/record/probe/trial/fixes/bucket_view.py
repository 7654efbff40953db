"""Keep gradients in DDP's buckets, which spares two copies of each."""

from __future__ import annotations

from collections.abc import Iterator

from . import Job, Proposal, ddp

apply = ddp.apply


def propose(job: Job) -> Iterator[Proposal]:
    if job.settings.get("ddp_gradient_as_bucket_view") is False:
        yield ddp.proposal(job, "gradient_as_bucket_view", True, trainer_has_it=False)
