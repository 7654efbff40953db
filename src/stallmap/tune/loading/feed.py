"""Hands units to the workers a few tasks ahead, and gives their results back in order."""

import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from stallmap.tune.arrays import Array
from stallmap.tune.loading import catalogue, transport
from stallmap.tune.loading.memory import Slot
from stallmap.tune.loading.pace import Pace, Stretch, Tasks
from stallmap.tune.loading.pieces import Made
from stallmap.tune.loading.pool import LENT, Pool, Worker
from stallmap.tune.loading.producer import Assignment, LocalProducer, Task
from stallmap.tune.shards.store import Shards, copy_to_memory, spare_memory
from stallmap.tune.shipping import Parcel
from stallmap.tune.steps import Step

Following = Callable[[], Stretch] | None
"""The stretch that will probably be asked for next."""


class _Done(NamedTuple):
    start: int
    task: Task
    made: list[Made]


class _Sent(NamedTuple):
    start: int
    task: Task
    worker: Worker
    slot: Slot


class Feed(ABC):
    def __init__(self, pace: Pace) -> None:
        self._pace = pace

    @staticmethod
    def of(
        job: Assignment,
        steps: Sequence[Step],
        pool: Pool,
        workers: int,
        *,
        in_memory: bool = False,
        cached: bool | None = None,
        assist: bool = False,
    ) -> "Feed":
        """Uncompressed shards are mapped if they stay `cached`: by default, if they fit."""
        mapped = False
        if isinstance(job.origin, Shards):
            shards = copy_to_memory(job.origin, pool.memory.descriptor) if in_memory else job.origin
            job = replace(job, origin=shards)
            if cached is None:
                tables = catalogue.RECORD_BYTES * shards.records * max(1, workers + assist)
                cached = tables + (0 if in_memory else shards.stored_bytes) <= spare_memory()
            mapped = cached and shards.compression == "none"
        here = partial(LocalProducer, job, pool.memory.descriptor if in_memory else None, mapped)
        if not workers:
            return _InlineFeed(job, here())
        crew, assistant = pool.first(workers), here if assist else None
        return _WorkerFeed(job, steps, crew, pool.prefetch, assistant, in_memory, mapped)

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
    def _results(self, stretch: Stretch, following: Following) -> Iterator[_Done]: ...

    @abstractmethod
    def counts(self, epoch: int, tasks: Iterable[Array], stop: int) -> Iterator[tuple[Array, int]]:
        """`Producer.count` of each task."""

    @abstractmethod
    def leave(self) -> None:
        """Let go of the shards, where the pool has other work to do."""


class _InlineFeed(Feed):
    """Does each task in this process when its result is asked for, with nothing to hand over."""

    def __init__(self, job: Assignment, producer: LocalProducer) -> None:
        super().__init__(Pace(job, 0))
        self._producer = producer

    def _results(self, stretch: Stretch, following: Following) -> Iterator[_Done]:
        for start, task in self._pace.tasks(stretch, tapers=False):
            made, ns, size = self._producer.make(task)
            self._pace.note(task, made, ns, size)
            yield _Done(start, task, made)

    def counts(self, epoch: int, tasks: Iterable[Array], stop: int) -> Iterator[tuple[Array, int]]:
        return (self._producer.count(epoch, units, stop) for units in tasks)

    def leave(self) -> None:
        del self._producer


class _WorkerFeed(Feed):
    """With an `assistant`, this process takes the next task whenever it would only wait."""

    def __init__(
        self,
        job: Assignment,
        steps: Sequence[Step],
        workers: Sequence[Worker],
        prefetch: int,
        assistant: Callable[[], LocalProducer] | None,
        *options: bool,
    ) -> None:
        super().__init__(Pace(job, len(workers), assistant is not None))
        self._steps, self._workers, self._ahead = steps, workers, prefetch * len(workers)
        self._queue: deque[_Sent | _Done] = deque()
        self._sent = 0
        self._assistant, self._most_assisted = assistant and cache(assistant), prefetch + LENT
        self._turns = deque(workers)
        self._finished_one = False
        self._next: tuple[object, Tasks] | None = None
        """The following stretch's name and unsent tasks, once some of them have been sent."""
        self._begun: tuple[object, Tasks] | None = None
        """The same, once nothing but its tasks is under way."""
        self._tell_all("take", Parcel.of(job), *options)

    def _results(self, stretch: Stretch, following: Following) -> Iterator[_Done]:
        """From the second epoch on, quick batches flow on into the next without a pause."""
        if not (self._finished_one and self._pace.is_quick(stretch.batch_size)):
            following = None
        if self._begun and self._begun[0] == stretch.name:
            tasks, self._begun = self._begun[1], None
        else:
            self._drain()
            tasks = self._pace.tasks(stretch, tapers=not following)
        own = len(self._queue) + self._send(tasks)
        while own:
            own += self._assist(tasks, stretch.batch_size)
            if following and self._could_assist(stretch.batch_size):
                self._assist(self._tasks_of(following), stretch.batch_size)
            first = self._queue.popleft()
            result = self._receive(first) if isinstance(first, _Sent) else first
            own += self._send(tasks) - 1
            if following and self._sent < self._ahead:
                self._send(self._tasks_of(following))
            if not own:
                self._begun, self._next, self._finished_one = self._next, None, True
            yield result

    def _tasks_of(self, following: Callable[[], Stretch]) -> Tasks:
        if self._next is None:
            then = following()
            self._next = then.name, self._pace.tasks(then, tapers=False)
        return self._next[1]

    def _receive(self, sent: _Sent) -> _Done:
        start, task, worker, slot = sent
        *span, ns = worker.receive(self._steps)
        slot.busy = False
        self._sent -= 1
        made = transport.read(slot, *span, copy=sum(s.lent for s in worker.slots) >= LENT)
        self._pace.note(task, made, ns, span[1])
        return _Done(start, task, made)

    def _could_assist(self, batch_size: int) -> bool:
        """A slow batch would keep training waiting for longer than the workers do."""
        return (
            self._assistant is not None
            and isinstance(first := self._queue[0], _Sent)
            and len(self._queue) - self._sent < self._most_assisted
            and self._pace.is_quick(batch_size)
            and not first.worker.has_replied
        )

    def _assist(self, tasks: Tasks, batch_size: int) -> int:
        before = len(self._queue)
        while self._assistant and self._could_assist(batch_size) and (taken := next(tasks, None)):
            made, ns, size = self._assistant().make(taken[1])
            self._pace.note(taken[1], made, ns, size)
            self._queue.append(_Done(*taken, made))
        return len(self._queue) - before

    def _send(self, tasks: Tasks) -> int:
        before = self._sent
        for start, task in itertools.islice(tasks, self._ahead - before):
            worker, slot = self._least_busy()
            slot.busy = True
            # Were the units in the message, a stuck worker's full socket could block the send.
            slot.mapping(task.units.nbytes)[: task.units.nbytes] = task.units.tobytes()
            worker.send("fill", worker.slots.index(slot), task.epoch, len(task.units), *task[2:5])
            self._queue.append(_Sent(start, task, worker, slot))
            self._sent += 1
        return self._sent - before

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
        self._assistant = None
        self._tell_all("leave")

    def _tell_all(self, method: str, *arguments: object) -> None:
        for worker in self._workers:
            worker.send(method, *arguments)
        for worker in self._workers:
            worker.receive(self._steps)

    def _drain(self) -> None:
        """Discard what an abandoned epoch left under way."""
        self._begun = self._next = None
        while self._queue:
            if isinstance(first := self._queue.popleft(), _Sent):
                first.slot.busy = False
                self._sent -= 1
                first.worker.discard(self._steps)
