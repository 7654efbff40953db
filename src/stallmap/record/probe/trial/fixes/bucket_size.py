"""Size DDP's buckets so that reductions start early, and are not too many."""

from __future__ import annotations

from collections.abc import Iterator

from . import Job, Proposal, ddp

apply = ddp.apply


_BUCKETS = 4
_BYTES = {"float16": 2, "bfloat16": 2, "float64": 8}


def propose(job: Job) -> Iterator[Proposal]:
    settings = job.settings
    if "exposed" in job.causes and (now := settings.get("ddp_bucket_bytes")):
        size = _BYTES.get(settings.get("parameter_dtype", ""), 4)
        wanted = min(settings.get("parameter_count", 0) * size / _BUCKETS, 4 * now)
        if not now / 2 < wanted < 2 * now:
            yield ddp.proposal(job, "bucket_cap_mb", max(1, round(wanted / 2**20)))
