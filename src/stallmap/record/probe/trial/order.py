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
    writable: list[str]
    """Where the script's writes go through."""
    warmup: int
    steps: int
    fixes: list[tuple[str, dict[str, Any]]]
    """Each is a module of `fixes`, and the options of its `apply`."""
    twist: str | None
    """A harmless change to a baseline, which shows how far the loss may stray."""

    @property
    def shadows(self) -> str:
        return os.path.join(self.folder, "files")

    @property
    def began(self) -> str:
        """A file that exists once a process has imported torch."""
        return os.path.join(self.folder, "began")


def give_up(error: BaseException) -> NoReturn:
    """The script must not go on unsheltered or without its fix, even if it catches errors."""
    traceback.print_exception(type(error), error, error.__traceback__)
    sys.stderr.flush()
    os._exit(1)
