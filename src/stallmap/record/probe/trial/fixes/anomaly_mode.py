"""Turn autograd's anomaly detection off."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script

CURES = "anomaly_mode"


def propose(job: Job) -> Iterator[Proposal]:
    if job.settings.get("anomaly_mode"):
        code = job.code(
            "torch.autograd.set_detect_anomaly(False)  # in place of True, or of detect_anomaly()",
            lightning="Trainer(..., detect_anomaly=False)",
        )
        yield Proposal("anomaly detection off", CURES, code)


def apply(script: Script) -> None:
    script.around("torch:set_anomaly_enabled", lambda original, *_, **__: original(False))
