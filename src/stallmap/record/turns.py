"""Let runs that are alive together use the machine one at a time."""

import os
import select
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import psutil

from stallmap.record.endings import Times
from stallmap.record.probe.limits import memory_quotas
from stallmap.record.probe.trial.order import Order

_OF_THE_MEMORY = 0.5
"""A fix may add loader workers, which take more."""


class Gate:
    """Ranks wait here between steps. They are suspended too, so that nothing loads ahead."""

    def __init__(self, order: Order, stack: ExitStack) -> None:
        for path in (order.arrivals, order.releases):
            os.mkfifo(path)
        self._arrivals, self._releases = (
            stack.enter_context(open(path, "r+b", 0))  # noqa: SIM115
            for path in (order.arrivals, order.releases)
        )
        self._waiting: list[list[int]] = []

    def hold(self, within_s: float) -> bool:
        """Whether every rank has arrived. Until then, one may still need another's threads."""
        if not select.select([self._arrivals], [], [], within_s)[0]:
            return False
        world_size, *family = map(int, self._arrivals.readline().split())
        self._waiting.append(family)
        if len(self._waiting) < world_size:
            return False
        self._signal(signal.SIGSTOP)
        return True

    def release(self) -> None:
        self._signal(signal.SIGCONT)
        self._releases.write(bytes(len(self._waiting)))
        self._waiting = []

    def _signal(self, number: int) -> None:
        for pid in (pid for family in self._waiting for pid in family):
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def room_for_runs(root: int, ranks: Sequence[Times]) -> int:
    """1 if a rank is no descendant of the command, as on another host or in a container."""
    try:
        family = [own := psutil.Process(root), *own.children(recursive=True)]
        used = max(sum(process.memory_info().rss for process in family), 1)
    except psutil.Error:
        return 1
    if not ranks or not {rank.pid for rank in ranks} <= {process.pid for process in family}:
        return 1
    memory = min([psutil.virtual_memory().available + used, *memory_quotas()])
    return max(int(_OF_THE_MEMORY * memory / used), 1)
