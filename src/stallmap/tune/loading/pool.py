"""Worker processes that cannot hang their parent, outlive it or leave memory behind.

They are fresh interpreters. A fork is unsafe in a trainer with threads or a GPU, and the standard
library's spawn runs the user's script again.
"""

import os
import pickle
import select
import signal
import subprocess
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, Self

from stallmap.execute.executor import Item, Result
from stallmap.model.errors import StallmapError
from stallmap.tune import chain
from stallmap.tune.errors import StepError, WorkerTraceback
from stallmap.tune.loading.memory import Slot
from stallmap.tune.loading.worker import ANSWERED, WHEREABOUTS_BYTES
from stallmap.tune.shipping import Parcel
from stallmap.tune.steps import SOURCE, Step

TIMEOUT_S = 600.0
LENT = 2
"""A loop holds one batch while it asks for the next. Any more that it keeps are copies."""
_POLL_MS = 200
_STARTUP_S = 60.0
"""The least time allowed outside a step, where a worker may be importing large libraries."""
_ONE_THREAD = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "RAYON")
_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in _ONE_THREAD},
    "VECLIB_MAXIMUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    # glibc would hand each freed array back to the system, and fault its pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
}


class Worker:
    """The parent's end of one process. Replies come in the order of the requests."""

    def __init__(self, memory: Slot, slots: int, timeout_s: float | None) -> None:
        self.slots = [Slot() for _ in range(slots)]
        self._timeout_s, self._asked = timeout_s, 0
        shared = Slot()
        self._whereabouts = shared.mapping(WHEREABOUTS_BYTES).cast("q")
        self._whereabouts[0] = chain.IDLE
        self._connection, theirs = Pipe()
        self._poller = select.poll()  # `Connection.poll` would set one up for every batch
        self._poller.register(self._connection, select.POLLIN)
        descriptors = [theirs.fileno(), *(s.descriptor for s in (shared, memory, *self.slots))]
        program = "from stallmap.tune.loading.worker import main; main()"
        import_path = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, *map(str, (os.getpid(), *descriptors))],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env={**os.environ, **_ENVIRONMENT, "PYTHONPATH": import_path},
                process_group=0,  # Ctrl-C goes to the parent alone, which then stops them
            )
        self.stop = weakref.finalize(self, _stop, self.process, os.getpid())

    @property
    def backlog(self) -> int:
        """The requests that it has yet to finish."""
        return self._asked - self._whereabouts[ANSWERED]

    @property
    def has_replied(self) -> bool:
        """Whether `receive` would return, or raise, at once."""
        return bool(self._poller.poll(0))

    def free_slot(self) -> Slot | None:
        return next((slot for slot in self.slots if not (slot.busy or slot.lent)), None)

    def send(self, method: str, *arguments: Any) -> None:
        self._asked += 1
        with suppress(ConnectionError):  # `receive` says how it died
            self._connection.send_bytes(pickle.dumps((method, arguments)))

    def receive(self, steps: Sequence[Step]) -> Any:
        """`steps` is the whole pipeline, for naming the one at work when something goes wrong."""
        result, traceback = self._reply(steps)
        if traceback is not None:
            raise result from WorkerTraceback(traceback)
        return result

    def discard(self, steps: Sequence[Step]) -> None:
        """Wait for a reply that nobody wants, even if it is an error."""
        self._reply(steps)

    def _reply(self, steps: Sequence[Step]) -> tuple[Any, str | None]:
        seen, since = None, time.monotonic()
        while not self._poller.poll(_POLL_MS):
            if self.process.poll() is not None:
                raise self._failure(steps, self._death())
            if seen != (now := self._whereabouts[:2].tolist()):
                seen, since = now, time.monotonic()
            elif self._timeout_s is not None:
                limit = max(self._timeout_s, _STARTUP_S if now[0] == chain.IDLE else 0)
                if time.monotonic() - since > limit:
                    raise self._failure(steps, f"made no progress for {limit:g} s (see `timeout`)")
        try:
            reply: tuple[Any, str | None] = self._connection.recv()
        except (EOFError, OSError):
            raise self._failure(steps, self._death()) from None
        return reply

    def _death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        code = self.process.returncode
        if code is None or code >= 0:
            return f"exited with code {code}"
        hint = ", as happens when memory runs out" if -code == signal.SIGKILL else ""
        return f"died of signal {-code} ({signal.strsignal(-code)}){hint}"

    def _failure(self, steps: Sequence[Step], how: str) -> StallmapError:
        self.stop()
        place, item = self._whereabouts[:2]
        if place == chain.IDLE:
            return StallmapError(f"a worker {how}, while it was in no step")
        name = SOURCE if place == chain.FETCHING else steps[place].name
        return StepError(name, item, f"its worker {how}")


def _stop(process: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent:  # a fork of the parent has a copy of this finaliser
        if process.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # with any program that a step started
        process.wait()


class Pool:
    """Workers start when they are first needed. After an error, close the pool or drop it."""

    def __init__(self, prefetch: int = 2, timeout_s: float | None = TIMEOUT_S) -> None:
        self.prefetch = prefetch
        self.memory = Slot()
        """Holds the shards, where they are kept in memory."""
        self._timeout_s = timeout_s
        self._workers: list[Worker] = []

    def first(self, count: int) -> list[Worker]:
        while len(self._workers) < count:
            self._workers.append(Worker(self.memory, self.prefetch + LENT, self._timeout_s))
        return self._workers[:count]

    def each(
        self,
        steps: Sequence[Step],
        function: Callable[..., Result],
        calls: Sequence[tuple[Any, ...]],
    ) -> list[Result]:
        """Each call in a worker of its own, all at once."""
        workers = self.first(len(calls))
        for worker, arguments in zip(workers, calls, strict=True):
            worker.send("call", Parcel.of((function, arguments)))
        return [worker.receive(steps) for worker in workers]

    def close(self) -> None:
        while self._workers:
            self._workers.pop().stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PoolExecutor:
    """A pool as an `Executor`, for workers that are already warm or that must be watched."""

    def __init__(self, pool: Pool, workers: int, steps: Sequence[Step]) -> None:
        self._pool, self.workers, self._steps = pool, workers, steps

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        idle, busy = deque(self._pool.first(self.workers)), deque[Worker]()
        for item in items:
            if not idle:
                yield busy[0].receive(self._steps)
                idle.append(busy.popleft())
            busy.append(idle.popleft())
            busy[-1].send("call", Parcel.of((function, (item,))))
        for worker in busy:
            yield worker.receive(self._steps)
