"""An executor on this machine's cores."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from types import TracebackType
from typing import Any, Self

from stallmap.execute.executor import Item, Result
from stallmap.model.errors import StallmapError

_ONE_THREAD = {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
"""There is already a worker for each core."""
_WATCH_S = 0.5


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_S)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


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
        if self._pool is None:
            import loky

            self._pool = loky.ProcessPoolExecutor(
                self.workers, initializer=_serve, initargs=(os.getpid(),), env=_ONE_THREAD
            )
        # These are never cancelled: loky prints a traceback if it then kills their workers.
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(self._pool.submit(function, item))
                if len(pending) >= 2 * self.workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenExecutor as error:
            raise StallmapError(
                "a worker process died, most often from lack of memory; try a lower --jobs"
            ) from error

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
