"""Python samples as nested spans to draw, and as the time that each line of code takes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.finding import Location
from stallmap.model.profile import Profile
from stallmap.model.tables.samples import TRAINING, frame_of
from stallmap.timeline.shared_steps import SharedSteps
from stallmap.topics.viewer.analysis.bars import SAMPLED
from stallmap.topics.viewer.analysis.facts import Fact, place_text

OWN, LIBRARY = "your code", "library call"
"""The categories of sampled spans."""
_MOST_WORKERS = 4

Stack = tuple[Location, ...]


@dataclass
class _Call:
    """Neighbouring samples that were in one function, and came there by the same lines."""

    name: str
    category: str
    caller: Location | None
    depth: int
    parent: int | None
    start_ns: int
    end_ns: int = 0
    lines: Counter[Location | None] = field(default_factory=Counter)

    def facts(self) -> Iterator[Fact]:
        if line := self.lines.most_common(1)[0][0]:
            yield "Most sampled line", place_text(line.file, line.line, line.function)
        if caller := self.caller:
            yield "Called from", place_text(caller.file, caller.line, caller.function)
        yield "Seen in", f"{units.counted(self.lines.total(), 'sample')}, so its ends are rough"


def sampled_spans(
    run: Profile, rank: int | None, spans: pl.DataFrame
) -> tuple[pl.DataFrame, dict[int, list[Fact]]]:
    """The rank's spans with a lane for each sampled thread, and the facts of the new ones by id."""
    samples = _timed(run).filter(pl.col("rank").eq_missing(rank))
    if samples.is_empty() or spans.is_empty():
        return spans, {}
    first = (spans.select(pl.max("id")).item() or 0) + 1
    rows: list[dict[str, Any]] = []
    facts = {}
    for thread in samples.sort("worker", "time_ns").partition_by("worker")[: 1 + _MOST_WORKERS]:
        worker, offset = thread["worker"][0], first + len(rows)
        for number, call in enumerate(_calls(thread), offset):
            facts[number] = list(call.facts())
            rows.append(
                {key: getattr(call, key) for key in ("name", "category", "depth", "start_ns")}
                | {
                    "id": number,
                    "parent": None if call.parent is None else offset + call.parent,
                    "duration_ns": call.end_ns - call.start_ns,
                    "lane": SAMPLED + ("Python" if worker is None else f"worker {worker}"),
                    "kind": "annotation",
                }
            )
    return pl.concat([spans, pl.DataFrame(rows, spans.schema)]), facts


def _calls(thread: pl.DataFrame) -> list[_Call]:
    stacks = _stacks(thread["stack"])
    calls: list[_Call] = []
    running: list[int] = []
    # A function began and ended somewhere between two samples, so each reaches half way.
    moment, reach = pl.col("time_ns"), pl.col("duration_ns") // 2
    rows = thread.select(
        "stack", "callee", start=moment - reach.shift(fill_value=0), end=moment + reach
    )
    for text, callee, start, end in rows.iter_rows():
        stack = stacks.get(text, ())
        names = [(frame.function or "", OWN) for frame in stack]
        names += [(callee, LIBRARY)] * bool(callee)
        keys = [(*name, caller) for name, caller in zip(names, (None, *stack), strict=False)]
        for depth, at in enumerate(running):
            call = calls[at]
            was_sampled_on = start - call.end_ns <= end - start
            if (
                not was_sampled_on
                or [(call.name, call.category, call.caller)] != keys[depth : depth + 1]
            ):
                del running[depth:]
                break
        for key in keys[len(running) :]:
            calls.append(_Call(*key, len(running), running[-1] if running else None, start))
            running.append(len(calls) - 1)
        for at, line in zip(running, (*stack, None), strict=False):
            calls[at].end_ns = end
            calls[at].lines[line] += 1
    return calls


def time_by_line(run: Profile, steps: SharedSteps) -> pl.DataFrame:
    """Each line's and its function's time in a steady step, with all that they call.

    They are means over the sampled ranks, and `rank` is the one where the function takes longest.
    """
    windows = pl.DataFrame(
        {
            "rank": pl.Series(steps.ranks, dtype=pl.Int32).gather(
                np.repeat(np.arange(len(steps.ranks)), len(steps.numbers))
            ),
            "start": steps.start_ns.ravel(),
            "end": steps.end_ns.ravel(),
        }
    )
    samples = (
        _timed(run)
        .filter(thread=TRAINING)
        .sort("time_ns")
        .join_asof(
            windows.sort("start"),
            left_on="time_ns",
            right_on="start",
            by="rank",
            check_sortedness=False,
        )
        .filter(pl.col("time_ns") < pl.col("end"))
    )
    totals = samples.group_by("rank", "stack").agg(pl.sum("duration_ns") / len(steps.numbers))
    frames = pl.DataFrame(
        [
            (text, frame.file, frame.function, frame.line)
            for text, stack in _stacks(totals["stack"]).items()
            for frame in set(stack)
        ],
        {"stack": pl.String, "file": pl.String, "function": pl.String, "line": pl.Int64},
        orient="row",
    )
    rows, ranks = totals.join(frames, "stack"), totals["rank"].n_unique()
    function, time = ("file", "function"), pl.col("duration_ns")
    functions = (
        rows.unique(["rank", "stack", *function])
        .group_by("rank", *function)
        .agg(time.sum())
        .sort(time, "rank", descending=[True, False])
        .group_by(function)
        .agg(pl.first("rank"), function_ns=time.sum() / ranks, rank_ns=time.first())
    )
    lines = rows.group_by(*function, "line").agg(line_ns=time.sum() / ranks)
    return lines.join(functions, function).sort(-pl.col("line_ns"), *function, "line")


def _timed(run: Profile) -> pl.DataFrame:
    return run.stored("samples").drop_nulls(["time_ns", "duration_ns"])


def _stacks(texts: pl.Series) -> dict[str, Stack]:
    """Without the lines that all begin with, which only lead to the loop."""
    stacks = {
        text: tuple(filter(None, map(frame_of, text.splitlines())))
        for text in texts.drop_nulls().unique()
    }
    shared = takewhile(lambda alike: len(set(alike)) == 1, zip(*stacks.values(), strict=False))
    outer = min(len(list(shared)), min(map(len, stacks.values()), default=1) - 1)
    return {text: stack[max(outer, 0) :] for text, stack in stacks.items()}
