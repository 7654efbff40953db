"""The fixes, a file each.

`propose(job)` runs in stallmap, which may have no torch, and gives the variants that are worth a
trial. `apply(script, **options)` runs in the script, once that has imported torch. A fix that
is the advice for some cause names that in `CURES`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

EXACT = (
    "workers",
    "persistent_workers",
    "prefetch",
    "pin_memory",
    "optimizer",
    "clipping",
    "threads",
    "anomaly_mode",
    "gc_freeze",
    "no_sync",
    "bucket_view",
    "bucket_size",
    "unused_parameters",
    "cudnn_benchmark",
    "dynamic_shapes",
)
BOLD = ("tf32", "bf16", "channels_last", "compile")
"""These change the numerics, or take long to start."""
WORTH_A_TRIAL = 0.02
"""The least share of a step. Saving less cannot be told from noise in a few minutes."""


class Job(NamedTuple):
    """What the recording says."""

    settings: Mapping[str, Any]
    causes: frozenset[str]
    """Of its findings."""
    operators: frozenset[str]
    input_share: float
    optimizer_share: float
    workers: tuple[int, int | None]
    """How many would keep up, and for how many there are cores."""
    threads: int
    """As many as there are cores for."""

    @property
    def on_gpu(self) -> bool:
        return bool(self.settings.get("parameter_device") == "cuda")

    @property
    def waits_for_input(self) -> bool:
        return "loader_dataset" in self.settings and self.input_share >= WORTH_A_TRIAL

    @property
    def is_float32(self) -> bool:
        types = self.settings.get("parameter_dtype"), self.settings.get("autocast_dtype", "none")
        return types == ("float32", "none")

    def code(self, plain: str, **by_framework: str) -> str:
        return by_framework.get(self.settings.get("framework", ""), plain)


class Proposal(NamedTuple):
    name: str
    cause: str
    code: str
    options: Mapping[str, Any] = {}
    draws_anew: bool = False
    """It changes which random numbers are drawn, as another seed would."""
    coarser: bool = False
    """It computes with fewer digits."""
    prefetched: int = 0
    """Batches that can pile up during the first steps, and flatter the next ones."""
    compiles: bool = False
    needs_gpu: bool = False
    is_advised: bool = False
    """The gain of a finding with its cause is a prediction for it."""
    fix: str = ""
    """Its module. Of several variants from one, only the best joins the other winners."""
