"""Hands units to the workers a few tasks ahead, and gives their results back in order."""

import itertools
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stallmap.tune.arrays import Array
from stallmap.tune.loading import catalogue, transport
from stallmap.tune.loading.arenas import HeapArena
from stallmap.tune.loading.memory import Slot
from stallmap.tune.loading.pieces import Made
from stallmap.tune.loading.pool import LENT, Pool, Worker
from stallmap.tune.loading.producer import Assignment, Producer, Task
from stallmap.tune.shards.store import Shards, copy_to_memory, spare_memory
from stallmap.tune.shipping import Parcel
from stallmap.tune.steps import Step

_MOST_UNITS = 4096
"""In one task."""
TASK_NS = 4e6
"""Cheap batches are made several at a time, for about this long, to share a task's costs."""
_TASK_BYTES, _INLINE_BYTES = 12 * 2**20, 4 * 2**20
"""And up to this size. With no hand-over to pay for, it is better to stay in the cache."""
_HORIZON = 1024
_LARGE_BLOCK = 31 * 2**20
_FADE = 0.75


class Stretch(NamedTuple):
    """The units from `start` to `stop` of an epoch's order, which wraps around."""

    epoch: int
    order: Array
    start: int
    stop: int
    batch_size: int
    first_batch: tuple[int, int] | None

    @property
    def name(self) -> tuple[object, ...]:
        return self.epoch, *self[2:]


Following = Callable[[], Stretch] | None
"""The stretch that will probably be asked for next."""
_Tasks = Iterator[tuple[int, Task]]
_Results = Iterator[tuple[int, Task, list[Made]]]


class _Pace:
    """Cuts a stretch into tasks, by what the earlier ones took and gave."""

    def __init__(self, job: Assignment, workers: int) -> None:
        self._fans_out = any(step.is_generator for step in job.steps)
        self._finishes = any(step.batched for step in job.steps) and not self._fans_out
        self._workers, self._bytes = workers, _TASK_BYTES if workers else _INLINE_BYTES
        self._units = self._samples = 0
        self._most_units = 0.0
        self._recent = 0.0, 0.0, 0.0
        """Units, nanoseconds and bytes, in sums that fade."""

    def is_quick(self, batch_size: int) -> bool:
        units, ns, _ = self._recent
        return ns * self._stride(batch_size) < 2 * TASK_NS * units

    def tasks(self, stretch: Stretch, tapers: bool) -> _Tasks:
        """If it `tapers`, tasks shrink towards the end, so that the workers finish together."""
        epoch, order, start, stop, size, first = stretch
        while start < stop:
            stride = self._stride(size)
            left = (stop - start) / (self._workers if tapers else 1)
            most = min(self._most_units, _MOST_UNITS, left)
            end = min(stop, start + stride * max(1, int(most / stride)))
            units = (
                order[start:end] if end <= len(order) else order[np.arange(start, end) % len(order)]
            )
            first = first if self._finishes and stride == size else None
            batch = first and (first[0], first[1] + (start - stretch.start) // size)
            horizon = None if self._workers else order[start : min(stop, start + _HORIZON)]
            yield start, Task(epoch, units, stride, size, batch, horizon)
            start = end

    def note(self, task: Task, made: list[Made], ns: float, size: float) -> None:
        units: float = len(task.units)
        self._units += len(task.units)
        self._samples += sum(len(piece.items) for each in made for piece in each.pieces)
        before = self._recent
        self._recent = units, ns, size = (
            before[0] * _FADE + units,
            before[1] * _FADE + ns,
            before[2] * _FADE + size,
        )
        self._most_units = units * min(TASK_NS / max(1, ns), self._bytes / max(1, size), 4)

    def _stride(self, batch_size: int) -> int:
        """About a batch of samples. Exactly one, where each unit gives one, needs no copying."""
        if self._samples <= self._units:
            return 1 if self._fans_out and not self._units else min(batch_size, _MOST_UNITS)
        return min(-(-batch_size * self._units // self._samples), _MOST_UNITS)


class Feed(ABC):
    def __init__(self, job: Assignment, workers: int) -> None:
        self._pace = _Pace(job, workers)

    @staticmethod
    def of(
        job: Assignment,
        steps: Sequence[Step],
        pool: Pool,
        workers: int,
        *,
        in_memory: bool = False,
        cached: bool | None = None,
    ) -> "Feed":
        """Uncompressed shards are mapped if they stay `cached`: by default, if they fit."""
        mapped = False
        if isinstance(job.origin, Shards):
            shards = copy_to_memory(job.origin, pool.memory.descriptor) if in_memory else job.origin
            job = replace(job, origin=shards)
            if cached is None:
                tables = catalogue.RECORD_BYTES * shards.records * max(1, workers)
                cached = tables + (0 if in_memory else shards.stored_bytes) <= spare_memory()
            mapped = cached and shards.compression == "none"
        if workers:
            return _WorkerFeed(job, steps, pool.first(workers), pool.prefetch, in_memory, mapped)
        return _InlineFeed(job, pool.memory.descriptor if in_memory else None, mapped)

    def deliveries(
        self, stretch: Stretch, following: Following = None
    ) -> Iterator[tuple[int, Made]]:
        """What the units give, a stride at a time, each with the position of its first unit."""
        for start, task, made in self._results(stretch, following):
            made.reverse()
            for position in range(start, start + len(task.units), task.stride):
                if failure := made[-1].failure:
                    raise failure
                yield position, made.pop()  # what stayed in the list would keep its memory lent

    @abstractmethod
    def _results(self, stretch: Stretch, following: Following) -> _Results: ...

    @abstractmethod
    def counts(self, epoch: int, tasks: Iterable[Array], stop: int) -> Iterator[tuple[Array, int]]:
        """`Producer.count` of each task."""

    @abstractmethod
    def leave(self) -> None:
        """Let go of the shards, where the pool has other work to do."""


class _InlineFeed(Feed):
    """Does each task in this process when its result is asked for, with nothing to hand over."""

    def __init__(self, job: Assignment, memory: int | None, mapped: bool) -> None:
        super().__init__(job, 0)
        self._producer, self._arena = Producer(job, memory, mapped), HeapArena()
        self._runs_steps = bool(job.steps) or not isinstance(job.origin, Shards)
        # glibc hands each batch's memory back to the system, and faults it in again, until it has
        # seen a larger block freed. Workers are told the same through their environment.
        np.empty(_LARGE_BLOCK, np.uint8)

    def _results(self, stretch: Stretch, following: Following) -> _Results:
        for start, task in self._pace.tasks(stretch, tapers=False):
            began, self._arena.bytes = time.perf_counter_ns(), 0
            with self._producer.chain.as_guest() if self._runs_steps else nullcontext():
                made = self._producer.make(task, self._arena)
            self._pace.note(task, made, time.perf_counter_ns() - began, self._arena.bytes)
            yield start, task, made

    def counts(self, epoch: int, tasks: Iterable[Array], stop: int) -> Iterator[tuple[Array, int]]:
        for units in tasks:
            with self._producer.chain.as_guest():
                counted = self._producer.count(epoch, units, stop)
            yield counted

    def leave(self) -> None:
        del self._producer


class _WorkerFeed(Feed):
    def __init__(
        self,
        job: Assignment,
        steps: Sequence[Step],
        workers: Sequence[Worker],
        prefetch: int,
        *options: bool,
    ) -> None:
        super().__init__(job, len(workers))
        self._steps, self._workers, self._ahead = steps, workers, prefetch * len(workers)
        self._sent: deque[tuple[Worker, Slot, int, Task]] = deque()
        self._turns = deque(workers)
        self._finished_one = False
        self._next: tuple[object, _Tasks] | None = None
        """The following stretch's name and unsent tasks, once some of them have been sent."""
        self._begun: tuple[object, _Tasks] | None = None
        """The same, once nothing but its tasks is under way."""
        self._tell_all("take", Parcel.of(job), *options)

    def _results(self, stretch: Stretch, following: Following) -> _Results:
        """From the second epoch on, quick batches flow on into the next without a pause."""
        if not (self._finished_one and self._pace.is_quick(stretch.batch_size)):
            following = None
        if self._begun and self._begun[0] == stretch.name:
            tasks, self._begun = self._begun[1], None
        else:
            self._drain()
            tasks = self._pace.tasks(stretch, tapers=not following)
        own = len(self._sent) + self._send(tasks)
        while own:
            worker, slot, start, task = self._sent.popleft()
            *span, ns = worker.receive(self._steps)
            slot.busy = False
            made = transport.read(slot, *span, copy=sum(s.lent for s in worker.slots) >= LENT)
            self._pace.note(task, made, ns, span[1])
            own += self._send(tasks) - 1
            if following and len(self._sent) < self._ahead:
                if self._next is None:
                    then = following()
                    self._next = then.name, self._pace.tasks(then, tapers=False)
                self._send(self._next[1])
            if not own:
                self._begun, self._next, self._finished_one = self._next, None, True
            yield start, task, made

    def _send(self, tasks: _Tasks) -> int:
        before = len(self._sent)
        for start, task in itertools.islice(tasks, self._ahead - before):
            worker, slot = self._least_busy()
            slot.busy = True
            # Were the units in the message, a stuck worker's full socket could block the send.
            slot.mapping(task.units.nbytes)[: task.units.nbytes] = task.units.tobytes()
            worker.send("fill", worker.slots.index(slot), task.epoch, len(task.units), *task[2:5])
            self._sent.append((worker, slot, start, task))
        return len(self._sent) - before

    def _least_busy(self) -> tuple[Worker, Slot]:
        """Strict turns would hold all workers to the pace of the one on the slowest core."""
        by_backlog = sorted(self._turns, key=lambda worker: worker.backlog)
        worker, slot = next((own, slot) for own in by_backlog if (slot := own.free_slot()))
        self._turns.remove(worker)
        self._turns.append(worker)
        return worker, slot

    def counts(self, epoch: int, tasks: Iterable[Array], stop: int) -> Iterator[tuple[Array, int]]:
        self._drain()
        asked: deque[Worker] = deque()
        for worker, units in zip(itertools.cycle(self._workers), tasks, strict=False):
            if len(asked) == self._ahead:
                yield asked.popleft().receive(self._steps)
            worker.send("count", epoch, units, stop)
            asked.append(worker)
        for worker in asked:
            yield worker.receive(self._steps)

    def leave(self) -> None:
        self._drain()
        self._tell_all("leave")

    def _tell_all(self, method: str, *arguments: object) -> None:
        for worker in self._workers:
            worker.send(method, *arguments)
        for worker in self._workers:
            worker.receive(self._steps)

    def _drain(self) -> None:
        """Discard what an abandoned epoch left under way."""
        self._begun = self._next = None
        while self._sent:
            worker, slot, _, _ = self._sent.popleft()
            slot.busy = False
            worker.discard(self._steps)
