"""An executor on this machine's cores."""

import gc
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self

from stallmap.execute.executor import Item, Result
from stallmap.model.errors import StallmapError

_ONE_THREAD = {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
"""There is already a worker for each core."""
_WATCH_S = 0.5
_MOST_AHEAD = 12
"""Results of the caller's own that may wait for an earlier one of a worker's."""
_SWITCH_S = 0.0002
"""A thread takes results from a pipe, and waits this long for a busy caller after each read."""


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_S)
        os._exit(1)

    gc.set_threshold(20_000, 50, 100)  # imports and events are many objects, and few cycles
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _started(workers: int) -> Any:
    import loky

    return loky.ProcessPoolExecutor(
        workers, initializer=_serve, initargs=(os.getpid(),), env=_ONE_THREAD
    )


@contextmanager
def _briefly_started(workers: int) -> Iterator[Any]:
    pool, usual, failed = _started(workers), sys.getswitchinterval(), True
    sys.setswitchinterval(_SWITCH_S)
    try:
        yield pool
        failed = False
    finally:
        sys.setswitchinterval(usual)
        pool.shutdown(kill_workers=failed)


@contextmanager
def _deaths_explained() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise StallmapError(
            "a worker process died, most often from lack of memory; try a lower --jobs"
        ) from error


def _result(future: Future[Result]) -> Result:
    with _deaths_explained():
        return future.result()


class LocalProcesses:
    """Worker processes that start on first use and end with the `with` block.

    loky starts them, because forking is unsafe once Polars has threads, and the standard library's
    spawn re-runs a caller's script that has no `__main__` guard.
    """

    def __init__(self, workers: int | None = None) -> None:
        self._workers = workers
        self._pool: Any = None

    @property
    def workers(self) -> int:
        if self._workers is None:
            import loky

            self._workers = int(loky.cpu_count())
        return self._workers

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        if self.workers == 1:
            yield from map(function, items)
            return
        self._pool = self._pool or _started(self.workers)
        # These are never cancelled: loky prints a traceback if it then kills their workers.
        pending: deque[Future[Result]] = deque()
        for item in items:
            with _deaths_explained():
                pending.append(self._pool.submit(function, item))
            if len(pending) >= 2 * self.workers:
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())

    def share(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The caller works while the others start, which saves one start and some pickling."""
        if not (others := self.workers - 1):
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        with _briefly_started(others) as pool:
            for item in items:
                if sum(not future.done() for future in pending) <= 2 * others:
                    with _deaths_explained():
                        pending.append(pool.submit(function, item))
                else:
                    pending.append(Future())
                    pending[-1].set_result(function(item))
                while pending and (pending[0].done() or len(pending) > 2 * others + _MOST_AHEAD):
                    yield _result(pending.popleft())
            while pending:
                yield _result(pending.popleft())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=error is not None)
            self._pool = None
