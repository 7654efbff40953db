"""The program that a worker process runs: call what the parent sends, and send back the result."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from stallmap.model.errors import StallmapError
from stallmap.tune import chain
from stallmap.tune.arrays import Array
from stallmap.tune.errors import StepError, WorkerTraceback
from stallmap.tune.loading import transport
from stallmap.tune.loading.arenas import SlotArena
from stallmap.tune.loading.memory import Slot
from stallmap.tune.loading.producer import Assignment, Producer, Task
from stallmap.tune.shipping import Parcel
from stallmap.tune.steps import SOURCE

WHEREABOUTS_BYTES, ANSWERED = 24, 2
"""`chain.whereabouts` is followed by the number of requests that have been answered."""


class Station:
    """What a worker keeps between calls. Each message names one of these methods."""

    def __init__(self, memory: int, slots: list[Slot]) -> None:
        self._memory, self._slots = memory, slots

    def call(self, parcel: Parcel[tuple[Callable[..., Any], tuple[Any, ...]]]) -> Any:
        function, arguments = parcel.open()
        return function(*arguments)

    def take(self, job: Parcel[Assignment], in_memory: bool, mapped: bool) -> None:
        self._job = job.open()
        self._producer = Producer(self._job, self._memory if in_memory else None, mapped)

    def leave(self) -> None:
        del self._producer

    def fill(self, slot: int, epoch: int, count: int, *rest: Any) -> tuple[int, int, int]:
        """The slot holds the units. Returns where the description lies, and the time taken."""
        start, arena = time.perf_counter_ns(), SlotArena(self._slots[slot])
        units = np.frombuffer(self._slots[slot].mapping(8 * count), np.int64, count).copy()
        made = self._producer.make(Task(epoch, units, *rest), arena)
        try:
            span = transport.write(made, arena)
        except TypeError as error:
            cause = f"its batch holds a value that cannot leave a worker ({error})"
            last = self._job.steps[-1].name if self._job.steps else SOURCE
            raise StepError(last, chain.whereabouts[1], cause) from error
        ns = time.perf_counter_ns() - start
        self._slots[slot].filled(span[1])
        return *span, ns

    def count(self, epoch: int, units: Array, stop: int) -> tuple[Array, int]:
        return self._producer.count(epoch, units, stop)


def main() -> None:
    parent, socket, whereabouts, memory, *slots = map(int, sys.argv[1:])
    threading.Thread(target=_outlive_no_parent, args=(parent,), daemon=True).start()
    for descriptor in (socket, whereabouts, memory, *slots):
        os.set_inheritable(descriptor, False)  # a step's own children must not hold them open
    shared = Slot(whereabouts).mapping(WHEREABOUTS_BYTES)[:WHEREABOUTS_BYTES]
    chain.whereabouts = shared.cast("q")  # type: ignore[assignment]
    station, connection = Station(memory, [Slot(slot) for slot in slots]), Connection(socket)
    try:
        while True:
            answer = _answer(station, *connection.recv())
            chain.whereabouts[0] = chain.IDLE
            chain.whereabouts[ANSWERED] += 1
            sys.stdout.flush()  # the parent may end this process as soon as it has the answer
            connection.send_bytes(pickle.dumps(answer))
    except (EOFError, ConnectionError):
        os._exit(0)


def _answer(station: Station, method: str, arguments: tuple[Any, ...]) -> tuple[Any, str | None]:
    """The result, or an error with its traceback as text."""
    try:
        return getattr(station, method)(*arguments), None
    except Exception as error:
        text = WorkerTraceback.text(error)
        if isinstance(error, StallmapError):
            return error, text
        return StallmapError(f"a worker failed: {type(error).__name__}: {error}"), text


def _outlive_no_parent(parent: int) -> None:
    # The socket's end is not enough: a step may be stuck, or a fork of the parent may hold it.
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
