"""`samples`: a row is one look at what a Python thread was running."""

import re

import polars as pl

from stallmap.model.finding import Location

TRAINING, WORKER = "training", "worker"
"""The values of `thread`."""

SCHEMA = pl.Schema(
    {
        "rank": pl.Int32,
        "thread": pl.String,
        "worker": pl.Int32,  # which of a DataLoader's workers
        "time_ns": pl.Int64,  # on the clock of the rank's spans
        "duration_ns": pl.Int64,  # from `time_ns` to the thread's next sample
        "file": pl.String,  # these three are the innermost frame of the user's own code
        "line": pl.Int32,
        "function": pl.String,
        "callee": pl.String,  # the library function that this frame called
        "leaf": pl.String,  # the innermost library function below that one
        "stack": pl.String,  # the user's frames, outermost first, one a line
        "lag_ns": pl.Int64,  # how long after `time_ns` Python let the sampler look
    }
)


def frame_text(file: str, line: int, function: str) -> str:
    """One line of `stack`."""
    return f"{function} ({file}:{line})"


def frame_of(text: str) -> Location | None:
    match = re.fullmatch(r"(.*?) \((.*):(\d{1,9})\)", text)
    return match and Location(match[2], int(match[3]), match[1])
