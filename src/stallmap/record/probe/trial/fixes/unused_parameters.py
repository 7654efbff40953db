"""Spare DDP its search for parameters that a step did not use."""

from __future__ import annotations

from collections.abc import Iterator

from . import Job, Proposal, ddp

apply = ddp.apply


def propose(job: Job) -> Iterator[Proposal]:
    if job.settings.get("ddp_find_unused_parameters"):
        yield ddp.proposal(job, "find_unused_parameters", False)
