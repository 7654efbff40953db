"""The error for a sample that could not be made."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from stallmap.model.errors import StallmapError
from stallmap.tune.source import Source


class StepError(StallmapError):
    """A step raised, hung or took its worker down. `sample` is the item's place in the source."""

    def __init__(self, step: str, sample: int, cause: str) -> None:
        super().__init__(step, sample, cause)
        self.step = step
        self.sample = sample
        self.cause = cause
        self._label = f"sample {sample}"

    def __str__(self) -> str:
        return f"step {self.step!r} failed on {self._label}: {self.cause}"


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker."""

    @staticmethod
    def text(error: BaseException) -> str:
        return "\n" + "".join(traceback.format_exception(error.__cause__ or error))


class WrongGuess(Exception):
    """A short cut did not hold. It is not taken again, and the task must be done anew."""


@contextmanager
def naming_samples(source: Source) -> Iterator[None]:
    """Workers know only a sample's number. This adds its file or its text."""
    try:
        yield
    except StepError as error:
        name_sample(error, source)
        raise


def name_sample(error: StepError, source: Source) -> StepError:
    error._label = source.label(error.sample)
    return error
