"""The program that a worker process runs: call what the parent sends, and send back the result."""

import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from stallmap.model.errors import StallmapError
from stallmap.tune import chain
from stallmap.tune.arrays import Array
from stallmap.tune.loading.memory import Slot
from stallmap.tune.loading.producer import Assignment, Producer
from stallmap.tune.shipping import Parcel

WHEREABOUTS_BYTES = 16


class Station:
    """What a worker keeps between calls. Each message names one of these methods."""

    def __init__(self, memory: int, slots: list[Slot]) -> None:
        self._memory, self._slots = memory, slots

    def call(self, parcel: Parcel[tuple[Callable[..., Any], tuple[Any, ...]]]) -> Any:
        function, arguments = parcel.open()
        return function(*arguments)

    def take(self, job: Assignment | Parcel[Assignment], in_memory: bool) -> None:
        job = job.open() if isinstance(job, Parcel) else job
        self.producer = Producer(job, self._memory if in_memory else None)

    def fill(self, slot: int, epoch: int, units: list[int], rows: int) -> tuple[int, int]:
        return self.producer.fill(self._slots[slot], epoch, units, rows)

    def count(self, epoch: int, units: Array, stop: int) -> tuple[Array, int]:
        return self.producer.count(epoch, units, stop)


def main() -> None:
    parent, socket, whereabouts, memory, *slots = map(int, sys.argv[1:])
    threading.Thread(target=_outlive_no_parent, args=(parent,), daemon=True).start()
    for descriptor in (socket, whereabouts, memory, *slots):
        os.set_inheritable(descriptor, False)  # a step's own children must not hold them open
    shared = memoryview(Slot(whereabouts).mapping(WHEREABOUTS_BYTES))[:WHEREABOUTS_BYTES]
    chain.whereabouts = shared.cast("q")  # type: ignore[assignment]
    station, connection = Station(memory, [Slot(slot) for slot in slots]), Connection(socket)
    try:
        while True:
            answer = _answer(station, *connection.recv())
            chain.whereabouts[0] = chain.IDLE
            sys.stdout.flush()  # the parent may end this process as soon as it has the answer
            connection.send_bytes(pickle.dumps(answer))
    except (EOFError, ConnectionError):
        os._exit(0)


def _answer(station: Station, method: str, arguments: tuple[Any, ...]) -> tuple[Any, str | None]:
    """The result, or an error with its traceback as text."""
    try:
        return getattr(station, method)(*arguments), None
    except Exception as error:
        text = "".join(traceback.format_exception(error.__cause__ or error))
        if isinstance(error, StallmapError):
            return error, text
        return StallmapError(f"a worker failed: {type(error).__name__}: {error}"), text


def _outlive_no_parent(parent: int) -> None:
    # The socket's end is not enough: a step may be stuck, or a fork of the parent may hold it.
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
