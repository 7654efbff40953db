"""Temporary folders. Each is locked while in use, so a later run can tell those that a kill
left."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import IO

from stallmap.model.errors import OutputError

_PREFIX = ".stallmap-scratch-"


@contextmanager
def temporary_folder(parent: str | os.PathLike[str] | None = None) -> Iterator[Path]:
    """An empty private folder, by default under `TMPDIR`."""
    sweep_once(None if parent is None else os.fspath(parent))
    outer, owner = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)), os.getpid()
    try:
        with (outer / "new").open("w") as lock:
            with suppress(OSError):  # without locks it is never swept
                _lock(lock)
                os.rename(outer / "new", outer / "lock")
            (outer / "files").mkdir()
            yield outer / "files"
    finally:
        # A forked child, such as a data loader's worker, inherits the finalizer.
        if os.getpid() == owner:
            shutil.rmtree(outer, ignore_errors=True)


def sweep(parent: str | None) -> None:
    """Remove those that no process has locked."""
    with suppress(OSError):
        for old in Path(parent or tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError), (old / "lock").open("r+") as lock:
                _lock(lock)
                shutil.rmtree(old)


sweep_once = cache(sweep)


def _lock(file: IO[str]) -> None:
    if sys.platform == "win32":
        raise OSError("no locks")
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


class Scratch:
    """It is made on first use, and removed when it is collected or the process exits."""

    @cached_property
    def path(self) -> str:
        stack = ExitStack()
        try:
            path = stack.enter_context(temporary_folder())
        except OSError as error:
            raise OutputError(
                f"cannot make a temporary folder: {error.strerror or error}; set TMPDIR"
            ) from error
        weakref.finalize(self, stack.close)
        return str(path)

    def new_folder(self) -> str:
        return tempfile.mkdtemp(dir=self.path)
