"""Load batches in more processes."""

from __future__ import annotations

from collections.abc import Iterator

from . import Job, Proposal, loaders

CURES = "loader"
apply = loaders.apply
_MOST_A_CORE = 2
"""Workers that wait for a disk or a network need no core of their own."""


def propose(job: Job) -> Iterator[Proposal]:
    if not job.waits_for_input or job.causes & {"worker_restart", "loader"} == {"worker_restart"}:
        return
    present, (wanted, free) = job.settings.get("loader_num_workers", 0), job.workers
    most = _MOST_A_CORE * int(job.settings.get("allowed_cores", wanted))
    counts = {min(max(wanted, 2), max(free or 0, 1)), min(wanted, most)}
    if job.settings.get("loader_iterable"):  # each worker may yield all of it
        counts = {1}
    lasting = {} if job.settings.get("loader_persistent_workers") else {"persistent_workers": True}
    for count in sorted(count for count in counts if count > present):
        yield loaders.proposal(job, CURES, num_workers=count, **lasting)
