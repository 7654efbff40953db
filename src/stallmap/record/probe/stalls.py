"""When no step has ended for much longer than usual, save what shows why."""

from __future__ import annotations

import json
import os
import threading

import torch

from .history import History
from .plan import Plan, current_rank, is_distributed, release_of
from .stacks import stack_of

_BUFFER_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")


def turn_on_flight_recorder() -> None:
    """It is read when the first process group is made."""
    if not any(name in os.environ for name in _BUFFER_SIZES):
        older = release_of(torch.__version__) < (2, 8)
        os.environ[_BUFFER_SIZES[older]] = "2000"


class Stalls:
    def __init__(self, plan: Plan, history: History) -> None:
        self._plan, self._history = plan, history
        self.thread = threading.get_ident()
        """The one that trains."""
        self._stall: dict[str, object] | None = None
        self._stalled_since: float | None = None

    def check(self) -> None:
        since = self._history.ended_at
        if self._stall is not None and since != self._stalled_since:
            self.resume()
        idle_s = self._history.idle_s()
        if self._stall is None and idle_s > (self._plan.stall_s or self._history.patience_s()):
            self._stalled_since = since
            self._save(idle_s)

    def resume(self) -> None:
        stall, self._stall = self._stall, None
        if stall is not None:
            self._write({**stall, "resumed": True})
            self._plan.note("resumed")

    def _save(self, idle_s: float) -> None:
        rank, world_size = current_rank()
        frames = [
            {"filename": own.f_code.co_filename, "line": own.f_lineno, "name": own.f_code.co_name}
            for own in reversed(stack_of(self.thread))
        ]
        self._stall = {
            "stallmap_stall": 1,
            "rank": rank,
            "world_size": world_size,
            "idle_ns": round(idle_s * 1e9),
            "last_step": self._history.last_step,
            "frames": frames,
        }
        self._write(self._stall)
        try:
            if dump := _flight_recorder():
                self._plan.publish(f"stall.rank{rank}.pickle", dump)
        finally:
            self._plan.note("stalled", rank=rank, idle_s=idle_s)

    def _write(self, stall: dict[str, object]) -> None:
        self._plan.publish(f"stall.rank{stall['rank']}.json", json.dumps(stall).encode())


def _flight_recorder() -> bytes | None:
    """NCCL and gloo each have their own."""
    if not is_distributed():
        return None
    groups = list(torch.distributed.distributed_c10d._world.pg_map.values())
    nccl = torch.cuda.is_initialized() and any(
        "nccl" in str(backend) or str(backend) == "undefined" for backend, *_ in groups
    )
    dump = getattr(
        torch._C._distributed_c10d, "_dump_nccl_trace" if nccl else "_dump_fr_trace", None
    )
    return dump() if dump else None
