"""The graph of one rank: tasks that take time, and links that say what each has to wait for."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from stallmap.timeline.intervals import Times
from stallmap.timeline.span_arrays import Rows


class Task(IntEnum):
    MARK = 0
    """A moment: the start of the recording, or the boundary of a step."""
    HOST = 1
    STRETCH = 2
    """Host time in which nothing is launched for long, or without a device, no model runs."""
    FETCH = 3
    """A stretch that looks like a data loader without a label."""
    INPUT = 4
    PAUSE = 5
    """A range that is named as one of `PAUSES`."""
    SYNC = 6
    """Like the other two waits, it lasts only from when the host may go on until it does."""
    COPY_WAIT = 7
    COMM_WAIT = 8
    COMPUTE = 9
    COPY = 10
    """Bulk data between host and device."""
    ARRIVAL = 11
    """Ends when the rank is ready for a collective."""
    TRANSFER = 12
    """The rest of the collective. It includes waiting, until the peers are known."""


LOADING = (Task.INPUT, Task.FETCH)
HOST_WORK: tuple[Task, ...] = (Task.HOST, Task.STRETCH)
DEVICE_WORK: tuple[Task, ...] = (Task.COMPUTE, Task.COPY)
COMMUNICATION = (Task.ARRIVAL, Task.TRANSFER, Task.COMM_WAIT)

_TASKS = {
    "kind": np.int8,
    "start_ns": np.int64,  # as recorded, like `end_ns`
    "end_ns": np.int64,
    "duration_ns": np.float64,  # in the replay
    "issued_ns": np.int64,
    "unexplained_ns": np.float32,  # how much later it started than anything recorded required
    "dispatch_ns": np.float32,  # the part that launching as fast as kernels run would save
    "conversion_ns": np.float32,  # the part spent changing the layout of tensors
    "bytes": np.float32,  # of a copy, or 0 if unknown
    "operators": np.uint32,  # how many the host began in it
    "label": np.uint32,  # stands for the name of a pipeline stage's operation, or is 0
}
_LINKS = {"source": np.int32, "target": np.int32, "lag_ns": np.float64}


class GraphBuilder:
    """A task ends its duration after the last of its sources has ended and its lag has passed."""

    def __init__(self, origin_ns: int) -> None:
        self.origin_ns = origin_ns
        self._tasks = {name: [np.empty(0, dtype)] for name, dtype in _TASKS.items()}
        self._links = {name: [np.empty(0, dtype)] for name, dtype in _LINKS.items()}
        self._count = 0
        moment = np.array([origin_ns])
        self.add(Task.MARK, moment, moment, 0)

    def add(
        self, kind: ArrayLike, start: Times, end: Times, duration: ArrayLike, **more: ArrayLike
    ) -> Rows:
        """Add tasks, and return their numbers."""
        given = {"kind": kind, "start_ns": start, "end_ns": end, "duration_ns": duration}
        _append(self._tasks, {**given, "issued_ns": start, **more}, len(start))
        self._count += len(start)
        return np.arange(self._count - len(start), self._count)

    def link(self, sources: ArrayLike, targets: Rows, lag: ArrayLike = 0) -> None:
        _append(self._links, {"source": sources, "target": targets, "lag_ns": lag}, len(targets))

    def pin(self, targets: Rows, times: Times) -> None:
        """Start these no earlier than given, because what they waited for is not recorded."""
        self.link(0, targets, times - self.origin_ns)

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Of the tasks, and of the links."""
        tasks, links = (
            {name: np.concatenate(parts) for name, parts in columns.items()}
            for columns in (self._tasks, self._links)
        )
        return tasks, links


def _append(columns: dict[str, list[np.ndarray]], given: dict[str, ArrayLike], rows: int) -> None:
    for name, parts in columns.items():
        column = np.empty(rows, parts[0].dtype)
        column[:] = given.get(name, 0)
        parts.append(column)
