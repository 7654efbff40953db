"""What one run is to do."""

from __future__ import annotations

import os
import sys
import traceback
from typing import Any, NamedTuple, NoReturn

NUDGED, RESEEDED = "nudged", "reseeded"


class Order(NamedTuple):
    folder: str
    """This run's own. It is removed afterwards."""
    temporary: str
    """Likewise, and on the host that starts the command."""
    writable: list[str]
    """Where the script's writes go through."""
    warmup: int
    steps: int
    turn: int
    """After the warm-up, and then after each so many steps, it waits for other runs. 0 is never."""
    fixes: list[tuple[str, dict[str, Any]]]
    """Each is a module of `fixes`, and the options of its `apply`."""
    twist: str | None
    """A harmless change to a baseline, which shows how far the loss may stray."""

    @property
    def shadows(self) -> str:
        return os.path.join(self.folder, "files")

    @property
    def arrivals(self) -> str:
        """A pipe. A rank that waits writes a line: the world's size, its pid and its workers'."""
        return os.path.join(self.temporary, ".arrivals")

    @property
    def releases(self) -> str:
        """A pipe, from which a rank reads a byte before it goes on."""
        return os.path.join(self.temporary, ".releases")

    @property
    def began(self) -> str:
        """A file that exists once a process has imported torch."""
        return os.path.join(self.folder, "began")


def give_up(error: BaseException) -> NoReturn:
    """The script must not go on unsheltered or without its fix, even if it catches errors."""
    traceback.print_exception(type(error), error, error.__traceback__)
    sys.stderr.flush()
    os._exit(1)
