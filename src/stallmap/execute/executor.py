"""What runs a function over many items."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor(Protocol):
    """The one seam through which reading and shard building run their work."""

    @property
    def workers(self) -> int:
        """How many items can run at once."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in the order of `items`, with only a few items in flight at a time."""


class Sharing(Executor, Protocol):
    def share(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like `map`, for quick items. The caller may do some itself, and no worker stays."""
        return self.map(function, items)


class InProcess(Sharing):
    """Runs each item where it is called."""

    @property
    def workers(self) -> int:
        return 1

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(function, items)
