"""How a command ends when something goes wrong. Exit code 1 is kept for `--fail-over`."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

from stallmap.model.errors import StallmapError

BAD_INPUT = 2
_CLOSED_PIPE = 128 + 13
_INTERRUPTED = 128 + signal.SIGINT


@contextmanager
def clean_exits() -> Iterator[None]:
    """Turn errors into a message and an exit code, after `finally` blocks have tidied up."""
    if sys.stdout is None:
        _fail("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper) and isinstance(sys.stdout.buffer, io.FileIO):
        # Under PYTHONUNBUFFERED a write to a full disk is cut short, and raises nothing.
        sys.stdout = open(  # noqa: SIM115
            sys.stdout.fileno(), "w", 1, sys.stdout.encoding, sys.stdout.errors, closefd=False
        )
    try:
        with _terminated_by_exception():
            try:
                yield
            finally:
                sys.stdout.flush()
    except StallmapError as error:
        _fail(str(error))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        _drop_output()
        sys.exit(_CLOSED_PIPE)
    except SystemExit as stop:
        # Typer and Rich both answer a closed pipe with exit code 1.
        if stop.code == 1 and isinstance(stop.__context__, BrokenPipeError):
            _drop_output()
            sys.exit(_CLOSED_PIPE)
        raise
    except MemoryError:
        _fail("out of memory; try a lower --jobs, or fewer files at once")
    except OSError as error:
        _drop_output()
        where = f"{error.filename}: " if error.filename else "cannot write: "
        _fail(f"{where}{error.strerror or error}")


def _fail(message: str) -> NoReturn:
    from stallmap.report.terminal import print_line

    with suppress(OSError):
        print_line(f"error: {message}", "red", errors=True)
    sys.exit(BAD_INPUT)


def _drop_output() -> None:
    """Python flushes standard output once more at exit, and would report a second failure."""
    with suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _terminated_by_exception() -> Iterator[None]:
    """A scheduler's SIGTERM, or a closed terminal, unwinds the stack as Ctrl-C does."""

    def stop(number: int, _: FrameType | None) -> None:
        sys.exit(128 + number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
