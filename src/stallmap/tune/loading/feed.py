"""Hands units to the workers a few tasks ahead, and gives their results back in order."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stallmap.tune.arrays import Array
from stallmap.tune.errors import StepError
from stallmap.tune.loading.memory import Slot
from stallmap.tune.loading.pieces import Piece, read_pieces
from stallmap.tune.loading.pool import LENT, Pool, Worker
from stallmap.tune.loading.producer import Assignment
from stallmap.tune.loading.worker import Station
from stallmap.tune.shards.store import Shards, copy_to_memory
from stallmap.tune.shipping import Parcel
from stallmap.tune.steps import Step

_MOST_UNITS = 4096
"""In one task. A few tasks must fit in a socket's buffer, or a stuck worker could block a send."""


@dataclass(frozen=True)
class Delivery:
    position: int
    """Of the task's first unit, in the epoch's order."""
    pieces: list[Piece]
    skipped: list[StepError]


class _Inline:
    """Stands in for a worker, and does each task in this process when its result is asked for."""

    def __init__(self, memory: Slot) -> None:
        self.slots = [Slot() for _ in range(1 + LENT)]
        self._station = Station(memory.descriptor, self.slots)
        self._requests: deque[tuple[str, tuple[Any, ...]]] = deque()

    def send(self, method: str, *arguments: Any) -> None:
        self._requests.append((method, arguments))

    def receive(self, steps: Sequence[Step]) -> Any:
        method, arguments = self._requests.popleft()
        with nullcontext() if method == "take" else self._station.producer.chain.as_guest():
            return getattr(self._station, method)(*arguments)

    def discard(self, steps: Sequence[Step]) -> None:
        self._requests.popleft()


class Feed:
    def __init__(
        self,
        job: Assignment,
        steps: Sequence[Step],
        pool: Pool,
        workers: int,
        in_memory: bool = False,
    ) -> None:
        self._steps = steps
        self._fans_out = any(step.is_generator for step in job.steps)
        self._lanes: Sequence[Worker | _Inline] = pool.first(workers) or [_Inline(pool.memory)]
        self._depth = pool.prefetch if workers else 1
        self._sent: deque[tuple[Worker | _Inline, Slot, int]] = deque()
        self._units = self._samples = 0
        if in_memory and isinstance(job.origin, Shards):
            job = replace(job, origin=copy_to_memory(job.origin, pool.memory.descriptor))
        parcel = Parcel.of(job) if workers else job
        for lane in self._lanes:
            lane.send("take", parcel, in_memory)
        for lane in self._lanes:
            lane.receive(steps)

    def deliveries(
        self, epoch: int, order: Array, start: int, stop: int, batch_size: int
    ) -> Iterator[Delivery]:
        """The units from `start` to `stop` of the order, which wraps around."""
        self.drain()
        sizes: deque[int] = deque()
        lanes = itertools.cycle(self._lanes)

        def send_more() -> None:
            nonlocal start
            while start < stop and len(self._sent) < self._depth * len(self._lanes):
                end = min(stop, start + self._task_size(batch_size))
                lane = next(lanes)
                slot = next(slot for slot in lane.slots if not (slot.busy or slot.lent))
                slot.busy = True
                units = order.take(np.arange(start, end), mode="wrap").tolist()
                lane.send("fill", lane.slots.index(slot), epoch, units, batch_size)
                self._sent.append((lane, slot, start))
                sizes.append(end - start)
                start = end

        send_more()
        while self._sent:
            arrived = [self._receive(sizes.popleft())]
            send_more()
            yield arrived.pop()  # a local name would keep the slot lent

    def _task_size(self, batch_size: int) -> int:
        """About a batch of samples. Exactly one, where each unit gives one, needs no copying."""
        if self._samples <= self._units:
            return 1 if self._fans_out and not self._units else min(batch_size, _MOST_UNITS)
        return min(-(-batch_size * self._units // self._samples), _MOST_UNITS)

    def _receive(self, units: int) -> Delivery:
        lane, slot, position = self._sent.popleft()
        span = lane.receive(self._steps)
        slot.busy = False
        pieces, skipped = read_pieces(slot, *span, copy=sum(s.lent for s in lane.slots) >= LENT)
        self._units += units
        self._samples += sum(map(len, pieces))
        return Delivery(position, pieces, skipped)

    def counts(self, epoch: int, tasks: Iterable[Array], stop: int) -> Iterator[tuple[Array, int]]:
        """`Producer.count` of each task."""
        self.drain()
        asked: deque[Worker | _Inline] = deque()
        for lane, units in zip(itertools.cycle(self._lanes), tasks, strict=False):
            if len(asked) == self._depth * len(self._lanes):
                yield asked.popleft().receive(self._steps)
            lane.send("count", epoch, units, stop)
            asked.append(lane)
        for lane in asked:
            yield lane.receive(self._steps)

    def drain(self) -> None:
        """Discard what an abandoned epoch left under way."""
        while self._sent:
            lane, slot, _ = self._sent.popleft()
            slot.busy = False
            lane.discard(self._steps)
