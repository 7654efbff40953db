"""Complete a saved trace with what the probe could only know beside it or after it.

This runs in the recorder, so that the training process pays nothing for it.
"""

import gzip
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from stallmap.record.journals import Journal

_STEP = "ProfilerStep#"
_OPERATORS = ("cpu_op", "user_annotation")
_SHAPES = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")
_COLLECTIVES = ("gloo:", "nccl:", "c10d::", "record_param_comms")
_LOADER = "enumerate(DataLoader)"
_GAP = 0.01
"""Microseconds that keep two edges apart, whatever the rounding."""
_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: Raw = Raw(b"{}")


_Calls = dict[str, list[int]]
"""For each operator's name, the positions of its events in order of time."""


@dataclass
class _Trace:
    root: dict[str, Any]
    texts: list[Any]
    events: list[_Event]

    @classmethod
    def read(cls, path: str) -> "_Trace":
        root = msgspec.json.decode(gzip.decompress(Path(path).read_bytes()), type=dict[str, Raw])
        texts = msgspec.json.decode(root["traceEvents"], type=list[Raw])
        return cls(root, texts, msgspec.json.decode(root["traceEvents"], type=list[_Event]))

    def write(self, path: str, scratch: str) -> None:
        with gzip.open(scratch, "wb", compresslevel=1) as file:
            file.write(msgspec.json.encode(self.root | {"traceEvents": self.texts}))
        os.replace(scratch, path)

    def microseconds(self, time_ns: int) -> float:
        return (time_ns - int(bytes(self.root.get("baseTimeNanoseconds", b"0")))) / 1e3

    def operators(self) -> list[int]:
        found = (
            at for at, own in enumerate(self.events) if own.cat in _OPERATORS and own.ph == "X"
        )
        return sorted(found, key=lambda at: self.events[at].ts)

    def steps(self) -> dict[int, _Calls]:
        steps: dict[int, _Calls] = {}
        calls, end = defaultdict(list), float("-inf")
        for at in self.operators():
            event = self.events[at]
            if event.name.startswith(_STEP):
                calls = steps[int(event.name.removeprefix(_STEP))] = defaultdict(list)
                calls[_STEP], end = [at], event.ts + event.dur
            elif event.ts < end:
                calls[event.name].append(at)
        return steps


def finish_trace(journal: Journal, scratch: str) -> None:
    if journal.trace is None or not (journal.ranges or journal.window):
        return
    trace = _Trace.read(journal.trace)
    if journal.window:
        window = _Trace.read(journal.window)
        _copy_shapes(window, trace, journal.batches)
        trace.texts += _memory_events(window, trace)
    trace.texts += _late_ranges(trace, journal.thread, journal.ranges)
    trace.write(journal.trace, scratch)


def _copy_shapes(window: _Trace, trace: _Trace, batches: Mapping[int, int]) -> None:
    """A call gets the shapes that its counterpart had in each of the window's last two steps.

    Its step must have made as many calls of that operator, on batches of the same shapes.
    """
    *_, (earlier_number, earlier), (number, later) = window.steps().items()
    steady: dict[str, list[dict[str, Raw] | None]] = {}
    for name, calls in later.items():
        if name != _STEP and len(earlier.get(name, ())) == len(calls):
            pairs = zip(earlier[name], calls, strict=True)
            steady[name] = [_common_shapes(window.events[a], window.events[b]) for a, b in pairs]
    for step, own in trace.steps().items():
        # A loop may fetch one batch ahead, so the step before counts too.
        fed = (step - 1, step, earlier_number, number)
        alike = len({batches[at] for at in fed if at in batches}) <= 1
        for name, shapes in steady.items():
            if len(own.get(name, ())) == len(shapes) and (alike or name.startswith(_COLLECTIVES)):
                for at, known in zip(own[name], shapes, strict=True):
                    if known:
                        arguments = known | _fields(trace.events[at].args)
                        event = _fields(trace.texts[at]) | {"args": arguments}
                        trace.texts[at] = Raw(msgspec.json.encode(event))


def _common_shapes(first: _Event, second: _Event) -> dict[str, Raw] | None:
    one, other = _fields(first.args), _fields(second.args)
    common = {key: one[key] for key in _SHAPES if key in one and one[key] == other.get(key)}
    return common if _SHAPES[0] in common else None


def _memory_events(window: _Trace, trace: _Trace) -> Iterator[object]:
    """Each of the window's steps is laid over one of the last captured, operator by operator."""
    events = [own for own in window.events if own.name == "[memory]"]
    times = np.array([own.ts for own in events])
    pairs = zip(reversed(window.steps().values()), reversed(trace.steps().values()), strict=False)
    for theirs, ours in reversed(list(pairs) if events else []):
        names = [name for name in theirs if len(theirs[name]) == len(ours.get(name, ()))]
        there, here = (
            np.sort([edge for name in names for at in calls[name] for edge in _edges(own, at)])
            for own, calls in ((window, theirs), (trace, ours))
        )
        inside = np.flatnonzero((times >= there[0]) & (times <= there[-1]))
        for at, time in zip(inside, np.interp(times[inside], there, here).tolist(), strict=True):
            event = msgspec.structs.asdict(events[at]) | {"ts": round(time, 3), "s": "t"}
            del event["dur"]
            yield event


def _edges(trace: _Trace, at: int) -> tuple[float, float]:
    return trace.events[at].ts, trace.events[at].ts + trace.events[at].dur


def _late_ranges(
    trace: _Trace, thread: int, ranges: Sequence[tuple[str, int, int]]
) -> Iterator[_Event]:
    """Each is fitted between the thread's operators, since ranges must nest."""
    own = [trace.events[at] for at in trace.operators() if trace.events[at].tid == thread]
    if not own:
        return
    starts = np.array([event.ts for event in own])
    ends = starts + [event.dur for event in own]
    loads = [(span.ts, span.ts + span.dur) for span in own if span.name.startswith(_LOADER)]
    for name, first, last in sorted(ranges, key=lambda late: late[2] - late[1]):
        start, end = trace.microseconds(first), trace.microseconds(last)
        if name.startswith("enumerate("):
            start, end = _beside(start, end, loads)
        start, end = _fitted(start, end, starts, ends)
        if end > start:
            starts, ends = np.append(starts, start), np.append(ends, end)
            place = own[0].pid, thread, round(start, 3), round(end - start, 3)
            yield _Event("X", "user_annotation", name, *place)


def _beside(start: float, end: float, spans: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The longer side of each span that it meets, so that no wait is counted twice."""
    for first, last in spans:
        if first < end and last > start:
            start, end = (start, first - _GAP) if first - start > end - last else (last + _GAP, end)
    return start, end


def _fitted(start: float, end: float, starts: Any, ends: Any) -> tuple[float, float]:
    """Of a span that crosses an end, take in or leave out whichever moves that end less."""
    middle = (start + end) / 2
    around = (starts <= middle) & (ends >= middle) & (ends - starts > end - start)
    if around.any():
        start, end = max(start, starts[around].max() + _GAP), min(end, ends[around].min() - _GAP)
    if len(cut := np.flatnonzero((starts < start) & (ends > start) & (ends < end))):
        first, last = starts[cut].min(), ends[cut].max()
        start = first - _GAP if start - first < last - start else last + _GAP
    if len(cut := np.flatnonzero((starts > start) & (starts < end) & (ends > end))):
        first, last = starts[cut].min(), ends[cut].max()
        end = first - _GAP if end - first < last - end else last + _GAP
    return float(start), float(end)
