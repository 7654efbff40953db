"""Find the training steps, and the step of each span."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from stallmap.model.columns import frame_of, repeated
from stallmap.readers.timeline.events import NONE, Events, Numbers, user_pattern
from stallmap.readers.timeline.nesting import nearest
from stallmap.readers.timeline.repetition import infer_edges

_PROFILER_STEP = re.compile(r"^ProfilerStep\s*#\s*\d+")
_OPTIMIZER = re.compile(r"^Optimizer\.step#")
_BACKWARD = re.compile(r"^autograd::engine|Backward\d*$")
_PASS = re.compile(rf"{_BACKWARD.pattern}|^aten::(?:linear|conv\w*|embedding)$|GraphLaunch")
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,18})\D*$")
_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Steps:
    """In order of time, each with its own number."""

    source: str | None
    number: Numbers
    start: Numbers
    end: Numbers
    markers: Numbers
    """The spans that are the steps. There are none where steps are inferred."""
    warnings: tuple[str, ...] = ()

    def table(self, rank: int | None) -> pl.DataFrame:
        return frame_of(
            rank=repeated(rank, pl.Int32, len(self.number)),
            step=self.number,
            start_ns=self.start,
            duration_ns=self.end - self.start,
        )

    def at(self, times: Numbers) -> Numbers:
        """The number of the step that was running at each time, or `NONE`."""
        latest = np.searchsorted(self.start, times, side="right") - 1
        # Before the first step the index is -1, which finds the entry appended here.
        numbers, ends = np.append(self.number, NONE), np.append(self.end, 0)
        return np.where(times < ends[latest], numbers[latest], NONE)


def find(events: Events, step_name: str | None, call: Numbers, parent: Numbers) -> Steps:
    """From the first of: the user's pattern, PyTorch's markers, XLA's, optimizer calls, and
    repetition."""
    if step_name is None:
        return _find_unaided(events, call, parent)
    pattern = user_pattern("--step-name", step_name)
    rows = np.flatnonzero(events.on_host & events.named(pattern, frames=True))
    if len(rows):
        return _marked(events, rows, "step_name")
    steps = _find_unaided(events, call, parent)
    instead = f"; steps are taken from {steps.source}" if steps.source else ""
    return replace(steps, warnings=(f"no host range matches --step-name {step_name!r}{instead}",))


def assign(events: Events, steps: Steps, call: Numbers, owner: Numbers) -> Numbers:
    """A device can run far behind its host, so its work belongs to the step that launched it."""
    step = steps.at(events.start)
    if len(steps.markers):
        step[steps.markers] = steps.number
    origin = np.where(call != NONE, call, owner)
    known = origin != NONE
    own = step[events.hosts :]
    own[known] = step[origin[known]]
    if not known.all():
        # A stream runs in launch order, so other work follows the last that has a known origin.
        # Ahead of the first such work, it was launched before the recording began.
        edges = events.lane_edges[events.lane_edges >= events.hosts] - events.hosts
        lengths = np.diff(edges)
        previous = np.maximum.accumulate(np.where(known, np.arange(len(own)), NONE))
        followed = np.where(previous >= np.repeat(edges[:-1], lengths), own[previous], NONE)
        traced = np.repeat(np.logical_or.reduceat(known, edges[:-1]), lengths)
        own[traced] = followed[traced]
    return step


def _find_unaided(events: Events, call: Numbers, parent: Numbers) -> Steps:
    if len(rows := np.flatnonzero(events.on_host & events.named(_PROFILER_STEP))):
        return _marked(events, rows, "ProfilerStep")
    rows = events.having("step_num")
    if len(rows := rows[rows < events.hosts]):
        return _marked(events, rows, "step_num")
    rows = np.flatnonzero(events.on_host & events.named(_OPTIMIZER))
    # Optimizers that run inside the backward pass, one for each parameter, end no step.
    if len(rows) and (nearest(rows, events.named(_BACKWARD), parent) == NONE).any():
        return _between_optimizer_calls(events, _outermost(events, rows))
    if (edges := infer_edges(events, call, parent)) is not None:
        return Steps("repetition", np.arange(len(edges) - 1), edges[:-1], edges[1:], _NO_ROWS)
    return Steps(None, _NO_ROWS, _NO_ROWS, _NO_ROWS, _NO_ROWS)


def _marked(events: Events, rows: Numbers, source: str) -> Steps:
    numbers = events.numbers("step_num", rows)
    if source != "step_num":
        matches = map(_LAST_NUMBER.search, events.names(rows))
        named = np.array([int(match[1]) if match else NONE for match in matches])
        numbers = np.where(numbers == NONE, named, numbers)
    # A marker inside another repeats it, unless the profiler has given it a number of its own.
    distinct = source != "step_name" and len(set(numbers.tolist())) == len(rows)
    kept = rows[np.argsort(events.start[rows], kind="stable")]
    kept = kept if distinct else _outermost(events, rows)
    numbers = numbers[np.searchsorted(rows, kept)]
    if numbers.min() < 0 or len(set(numbers.tolist())) < len(kept):
        numbers = np.arange(len(kept))
    return Steps(source, numbers, events.start[kept], events.end[kept], kept)


def _outermost(events: Events, rows: Numbers) -> Numbers:
    """In order of time, without those that lie inside another."""
    rows = rows[np.lexsort((-events.end[rows], events.start[rows]))]
    ends = events.end[rows]
    return rows.compress(np.append(True, ends[1:] > np.maximum.accumulate(ends)[:-1]))


def _between_optimizer_calls(events: Events, rows: Numbers) -> Steps:
    """A step ends with its last optimizer. The first step begins with that thread's first span."""
    names = events.names(rows)
    counts = Counter(names)
    # The recording can stop between two optimizers of a step, so their counts may differ by one.
    regular = [name for name, count in counts.items() if count >= max(2, max(counts.values()) - 1)]
    closing = (regular or list(counts))[-1]
    rows = rows[[name == closing for name in names]]
    passes = np.sort(events.start[events.on_host & events.named(_PASS)])
    if len(passes):
        # Calls with no forward or backward pass between them are one step.
        rows = rows[np.append(np.diff(np.searchsorted(passes, events.end[rows])) > 0, True)]
    first = events.lane_edges[np.searchsorted(events.lane_edges, rows[0], side="right") - 1]
    ends = events.end[rows]
    starts = np.append(events.start[first], ends[:-1])
    return Steps("optimizer", np.arange(len(rows)), starts, ends, _NO_ROWS)
