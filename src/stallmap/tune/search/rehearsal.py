"""What a cheap remainder costs. Timers around steps of microseconds would cost as much as they do,
so the loader's own loop is timed as a whole, for a moment, on records that the pass has kept."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from stallmap.tune.loading import batches, transport
from stallmap.tune.loading.arenas import HeapArena, SlotArena
from stallmap.tune.loading.memory import Slot
from stallmap.tune.loading.pace import task_units
from stallmap.tune.loading.pieces import Made
from stallmap.tune.loading.pool import LENT
from stallmap.tune.loading.producer import Assignment, Producer, Task

BUDGET_NS = 30e6
"""For one pass, and again for each way of running."""


def rehearse(
    job: Assignment,
    memory: int | None,
    unit_ns: float,
    unit_bytes: float,
    stride: int,
    batch_size: int,
) -> dict[str, float]:
    """Nanoseconds a unit: `inline`, or in a `worker` and then in its `consumer`."""
    count = min(job.units, max(stride, int(BUDGET_NS / unit_ns) // stride * stride))
    units = np.random.RandomState(0).permutation(job.units)[:count]
    size = stride * max(1, int(task_units(unit_ns, unit_bytes, in_trainer=True) / stride))
    finishes = (0, 0) if any(step.batched for step in job.steps) else None
    tasks = [
        Task(0, units[at : at + size], stride, batch_size, finishes) for at in range(0, count, size)
    ]
    producer, heap = Producer(job, memory, mapped=True), HeapArena()
    slots = itertools.cycle([Slot() for _ in range(LENT + 1)])

    def inline(task: Task) -> Iterator[int]:
        yield time.process_time_ns()
        with producer.chain.as_guest():
            made = producer.make(task, heap)
        _collate(made)
        yield time.process_time_ns()

    def handed_over(task: Task) -> Iterator[int]:
        yield time.process_time_ns()
        arena = SlotArena(slot := next(slots))
        span = transport.write(producer.make(task, arena), arena)
        yield time.process_time_ns()
        _collate(transport.read(slot, *span, copy=False))
        yield time.process_time_ns()

    for task in itertools.islice(itertools.cycle(tasks), max(LENT + 1, len(tasks))):
        list(handed_over(task))  # the first use of a record or a slot costs more
    spans = (*_typical(inline, tasks), *_typical(handed_over, tasks))
    return dict(zip(("inline", "worker", "consumer"), (ns / count for ns in spans), strict=True))


def _typical(marks: Callable[[Task], Iterator[int]], tasks: list[Task]) -> list[float]:
    """The time between each two marks, over all the tasks, in the median of a few passes."""
    passes: list[list[int]] = []
    while len(passes) < 2 or sum(map(sum, passes)) < BUDGET_NS:
        passes.append(np.diff([list(marks(task)) for task in tasks]).sum(axis=0).tolist())
    return [statistics.median_low(each) for each in zip(*passes, strict=True)]


def _collate(made: list[Made]) -> None:
    with suppress(batches.MismatchError):
        for piece in (piece for each in made for piece in each.pieces):
            batches.collate([piece], None)
