"""Update all tensors at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import Job, Proposal

if TYPE_CHECKING:
    from ..script import Script


from ...plan import release_of
from . import WORTH_A_TRIAL

CURES = "optimizer"
_FUSED_ON_GPU_SINCE = {"Adam": (2, 0), "AdamW": (2, 0), "SGD": (2, 3)}
_FUSED_ON_CPU_SINCE = dict.fromkeys(("Adam", "AdamW", "SGD", "Adagrad"), (2, 4))


def can_fuse(name: str, on_gpu: bool, torch_version: str | None) -> bool:
    since = (_FUSED_ON_GPU_SINCE if on_gpu else _FUSED_ON_CPU_SINCE).get(name)
    return since is not None and (torch_version is None or release_of(torch_version) >= since)


def propose(job: Job) -> Iterator[Proposal]:
    name, now = job.settings.get("optimizer", ""), job.settings.get("optimizer_implementation")
    if now in (None, "fused") or not (job.on_gpu or job.optimizer_share >= WORTH_A_TRIAL):
        return
    flag = "fused" if can_fuse(name, job.on_gpu, job.settings["torch_version"]) else "foreach"
    if flag != now:
        code = f"torch.optim.{name}(..., {flag}=True)"
        if (name, flag) == ("AdamW", "fused"):
            code = job.code(code, trainer='TrainingArguments(..., optim="adamw_torch_fused")')
        yield Proposal(f"{name}({flag}=True)", CURES, code, {"name": name, "flag": flag})


def apply(script: Script, name: str, flag: str) -> None:
    script.override(f"torch.optim:{name}.__init__", lambda _: {"foreach": None, flag: True})
