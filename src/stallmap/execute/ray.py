"""An executor on a Ray cluster, whose scheduler places the tasks and retries those that die."""

import logging
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, redirect_stdout
from types import TracebackType
from typing import Any, Self
from urllib.parse import urlsplit

from stallmap.execute.executor import Item, Result, Sharing
from stallmap.model.errors import StallmapError, UsageError, import_extra

_RETRIES = 3
_CONNECT_S = 15
_AHEAD = 4
"""Tasks in flight for each CPU. Results come in order, so a slow task must not idle the rest."""


class RayCluster(Sharing):
    """Connects for the length of the `with` block, unless the program is connected already."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._ray: Any = import_extra("ray", "ray", "--ray")
        self._connection = ExitStack()

    @property
    def workers(self) -> int:
        return max(1, int(self._ray.cluster_resources().get("CPU", 1)))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        task = self._ray.remote(num_cpus=1, max_retries=_RETRIES)(_call)
        shared, most = self._ray.put(function), _AHEAD * self.workers
        pending: deque[Any] = deque()
        try:
            for item in items:
                pending.append(task.remote(shared, item))
                if len(pending) >= most:
                    yield self._result(pending.popleft())
            while pending:
                yield self._result(pending.popleft())
        finally:
            for reference in pending if self._ray.is_initialized() else ():
                self._ray.cancel(reference)

    def _result(self, reference: Any) -> Any:
        errors = self._ray.exceptions
        try:
            return self._ray.get(reference)
        except errors.RayTaskError as error:
            if isinstance(error.cause, StallmapError):
                raise error.cause from None
            cause = f"{type(error.cause).__name__}: {str(error.cause).strip().splitlines()[-1:]}"
            raise StallmapError(
                f"a task failed on Ray ({cause}). Every node needs this version of stallmap"
            ) from error
        except errors.RayError as error:
            cause = str(error).strip().partition("\n")[0]
            raise StallmapError(
                f"Ray gave up on a task after {_RETRIES} retries: {cause}"
            ) from error

    def __enter__(self) -> Self:
        if not self._ray.is_initialized():
            try:
                _knock(self._address)
                self._ray.init(self._address, log_to_driver=False, logging_level=logging.ERROR)
            except (OSError, ValueError, RuntimeError) as error:
                raise UsageError(f"cannot connect to Ray at {self._address}: {error}") from error
            # Ray prints its notices, of a retry for one, to standard output, where JSON goes.
            self._connection.enter_context(redirect_stdout(sys.stderr))
            self._connection.callback(self._ray.shutdown)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._connection.close()


def _knock(address: str) -> None:
    """Ray itself retries a mistyped address for minutes, and is deaf to Ctrl-C meanwhile."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.hostname and parts.port:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_S).close()


def _call(function: Callable[[Item], Result], item: Item) -> Result:
    return function(item)
