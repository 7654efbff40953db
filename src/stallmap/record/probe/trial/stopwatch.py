"""Time the steps and note their losses, without a profiler. After the last, hold the script."""

from __future__ import annotations

import json
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..cadence import BACKWARD, Cadence
from ..exits import at_exit
from ..patches import Patches
from ..plan import current_rank
from .order import Order

if TYPE_CHECKING:
    from ..patches import Observation

_LOSSES = 100
"""Later on, two trainings differ whatever one does."""
_HELD_S = 300


class Stopwatch:
    def __init__(self, order: Order, patches: Patches) -> None:
        self._order, self._patches = order, patches
        self.cadence = Cadence(self._end_step, lambda: None, self._is_warming_up)
        self.after_first_step: list[Callable[[], object]] = []
        self.passes = 0
        """Backward passes so far in this step."""
        self._start_over()

    def _start_over(self) -> None:
        self._ends_ns: list[int] = []
        self._losses: list[list[Any]] = [[]]
        self._place = 0, 1
        self._waited_ns = 0

    def attach(self) -> None:
        open(self._order.began, "w").close()
        self.cadence.attach(self._patches)
        self._patches.observe(BACKWARD, self._backward)
        os.register_at_fork(after_in_child=self._start_over)

    def _is_warming_up(self) -> bool:
        return len(self._ends_ns) < self._order.warmup

    def _backward(self, outputs: Any, *_: object, **options: object) -> Observation:
        if options.get("accumulate_grad", True) and torch._C._current_graph_task_id() == -1:
            self.passes += 1
            if len(self._losses) <= _LOSSES:
                every = [outputs] if isinstance(outputs, torch.Tensor) else outputs
                scalars = (own for own in every if torch.is_tensor(own) and own.numel() == 1)
                # They are read at the end: reading one now would wait for the device.
                self._losses[-1] += [own.detach().clone() for own in scalars]
        yield

    def _end_step(self, is_new: bool) -> None:
        self.passes = 0
        if self._ends_ns and not is_new:
            self._ends_ns[-1] = self._now_ns()
            return
        if not self._ends_ns:
            self._place = current_rank()
            at_exit(self._hand_in, self._patches)
            for action in self.after_first_step:
                action()
        order = self._order
        timed = len(self._ends_ns) + 1 - order.warmup
        if timed in (0, order.steps) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._ends_ns.append(self._now_ns())
        self._losses.append([])
        if timed == order.steps:
            self._hand_in()
            self._hold()
        elif order.turn and timed >= 0 and timed % order.turn == 0:
            self._await_turn()

    def _now_ns(self) -> int:
        return time.perf_counter_ns() - self._waited_ns

    def _await_turn(self) -> None:
        family = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
        with open(self._order.releases, "rb", 0) as releases:
            with open(self._order.arrivals, "w", encoding="ascii") as arrivals:
                print(self._place[1], *family, file=arrivals)
            if not releases.read(1):
                os._exit(1)
        _move_to_own_core(*self._place)
        self._waited_ns = time.perf_counter_ns() - self._ends_ns[-1]

    def _hand_in(self) -> None:
        rank, world_size = self._place
        losses = [sum(map(float, own)) for own in self._losses[:-1] if own]
        result = {
            "rank": rank,
            "world_size": world_size,
            "ends_ns": self._ends_ns,
            "losses": losses,
            "pid": os.getpid(),
        }
        path = os.path.join(self._order.folder, f"{os.getpid()}.{os.uname().nodename}")
        with open(path, "w", encoding="utf-8") as file:
            json.dump(result, file)
        os.replace(path, path + ".json")

    def _hold(self) -> None:
        """Until it is killed. Returning or raising would run the script's last save and upload."""
        deadline = time.monotonic() + _HELD_S
        while os.path.exists(self._order.began) and time.monotonic() < deadline:
            time.sleep(0.1)
        os._exit(1)


def _move_to_own_core(rank: int, world_size: int) -> None:
    """Cores differ in speed, and a process stays where it is. So all runs begin turns on one."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[rank * len(cores) // world_size % len(cores)]])
        os.sched_setaffinity(0, cores)
