"""What a reader module provides, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from stallmap.execute.executor import InProcess, Sharing
from stallmap.io.source import Source
from stallmap.model.options import ReadOptions
from stallmap.model.reading import Reading


def _ignore(_: float) -> None:
    pass


@dataclass(frozen=True)
class Context:
    options: ReadOptions = field(default_factory=ReadOptions)
    executor: Sharing = field(default_factory=InProcess)
    """Has several workers only when the file is big and is being read on its own."""
    progress: Callable[[float], None] = _ignore
    """Takes the share of the file that has been read, from 0 to 1."""


class Reader(Protocol):
    """A reader module.

    It may also define `combine(readings) -> list[Reading]`, which gets all its readings from one
    folder, for formats whose files repeat or complete each other, and `sniff_with(source,
    options)`, for files that only an option describes.
    """

    def sniff(self, source: Source) -> bool:
        """Whether the file looks like this format: by its start, unless that is `in_job_logs`.

        The name is never evidence.
        """

    def read(self, source: Source, context: Context) -> list[Reading]:
        """Convert the file, or raise `InputError`."""
