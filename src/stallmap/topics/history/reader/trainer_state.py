"""Hugging Face's `trainer_state.json`, which mostly has one time for the whole run."""

import json
import re

import msgspec
import polars as pl

from stallmap.io.source import Source
from stallmap.topics.history.reader.scan import LEAST_RECORDS, Scan


class _Entry(msgspec.Struct):
    step: int = 0
    train_runtime: float | None = None
    eval_runtime: float | None = None


class _State(msgspec.Struct):
    log_history: list[_Entry]


def fits(source: Source) -> bool:
    head = source.head[:4096]
    return head.lstrip()[:1] == "{" and all(
        re.search(rf'"{key}"\s*:', head) for key in ("log_history", "global_step")
    )


def scan(source: Source) -> Scan:
    try:
        # A loss can be NaN, which only Python's own parser takes.
        entries = msgspec.convert(json.loads(source.text()), _State, strict=False).log_history
    except (ValueError, msgspec.ValidationError) as error:
        raise source.error(f"it is a damaged trainer state: {error}") from error
    rows, evaluation = [], 0.0
    for entry in entries:
        evaluation += (entry.eval_runtime or 0) * 1e9
        if entry.train_runtime and 0 < entry.train_runtime < 1e9 and 0 < entry.step < 2**40:
            rows.append((entry.step, entry.train_runtime * 1e9, evaluation > 0, evaluation or None))
            evaluation = 0.0
    if not rows:
        raise source.error(
            "a trainer state has no times until training has ended; use the job's console output "
            "or its TensorBoard file"
        )
    columns = ("step", "elapsed_ns", "evaluation", "evaluation_ns")
    types = (pl.Int64, pl.Float64, pl.Boolean, pl.Float64)
    frame = pl.DataFrame(rows, dict(zip(columns, types, strict=True)), orient="row")
    if len(rows) >= LEAST_RECORDS:
        return Scan(frame, {"log_dialect": "trainer state"})
    step = pl.col("step")
    whole = frame.tail(1).select(
        "step",
        "evaluation",
        "evaluation_ns",
        attempt=0,
        steps=step,
        timed_steps=step,
        step_ns=pl.col("elapsed_ns") / step,
    )
    warning = (
        "it has only the time of the whole run, so the mean step is all that can be given, and "
        "that is too low if the job was resumed; the console output has each step's time"
    )
    return Scan(whole, {"log_dialect": "trainer state"}, warnings=[warning])
