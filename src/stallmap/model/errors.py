"""The errors that stallmap raises on purpose. The command line turns each into exit code 2."""

import importlib
from types import ModuleType
from typing import Any


class StallmapError(Exception):
    """A problem that the user can fix. The message is complete without a traceback."""


class UsageError(StallmapError):
    """An option or argument is wrong, or asks for something that the input cannot give."""


class InputError(StallmapError):
    """An input file cannot be read."""

    def __init__(self, path: str, cause: str, line: int | None = None) -> None:
        self.place = path if line is None else f"{path}, line {line}"
        super().__init__(f"{self.place}: {cause}")
        self.path = path
        self.cause = cause
        self.line = line

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process boundaries, and the default would call __init__ with the message.
        return type(self), (self.path, self.cause, self.line)


class OutputError(StallmapError):
    """A result cannot be written."""


class MissingExtraError(StallmapError):
    """A feature needs an optional dependency that is not installed."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f'In the stallmap checkout, run: pip install ".[{extra}]"'
        ) from error
