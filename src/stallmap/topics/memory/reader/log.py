"""PyTorch's out-of-memory message, in each wording that it has had, among any other lines."""

import re
from dataclasses import asdict
from typing import Any

import polars as pl

from stallmap.io.search import lines_with, rank_in
from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.units import listed, size
from stallmap.readers.base import Context
from stallmap.timeline.stacks import Frame, own_frame
from stallmap.topics.memory.schema import ERRORS

_SIGN = b"Tried to allocate "
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SIZE = rf"(\d{{1,9}}(?:\.\d{{1,9}})?) ({'|'.join(_UNITS)})"
_START = re.compile(rf"out of memory\. Tried to allocate {_SIZE}\.? \(?[A-Z]PU (\d{{1,4}})\b")
_FIGURES = {
    name: re.compile(pattern.replace("SIZE", _SIZE))
    for name, pattern in {
        "total_bytes": "total capaci?ty of SIZE|SIZE total capacity",
        "free_bytes": "SIZE (?:is )?free",
        "allocated_bytes": "SIZE (?:is allocated by|already allocated)",
        "idle_bytes": "SIZE (?:is reserved by PyTorch but|cached)",
        "reserved_bytes": "SIZE reserved in total",
        "private_bytes": "SIZE allocated in private pools",
        "allowed_bytes": "SIZE allowed",
        "process_bytes": "this process has SIZE",
    }.items()
}
_PROCESS = re.compile(rf"Process (\d+) has {_SIZE}")
_FRAME = re.compile(r'File "([^"]+)", line (\d{1,9}), in (\S+)')
_MOST_FRAMES = 1000


def sniff(source: Source) -> bool:
    return any(_START.search(line) for line in lines_with(source, [_SIGN]))


def read(source: Source, context: Context) -> list[Reading]:
    rows: list[dict[str, Any]] = []
    messages: dict[object, dict[int | None, dict[str, Any]]] = {}
    tracebacks: dict[int | None, list[Frame]] = {}
    for line in lines_with(source, [_SIGN, b'File "', b"Traceback (most"]):
        starts = list(_START.finditer(line))
        if frame := _FRAME.search(line):
            frames = tracebacks.setdefault(rank_in(line), [])
            frames[:] = [*frames[-_MOST_FRAMES:], Frame(frame[1], int(frame[2]), frame[3])]
        elif not starts:
            tracebacks.pop(rank_in(line), None)
        for start, end in zip(starts, [*(s.start() for s in starts[1:]), None], strict=False):
            figures = _figures(start, line[start.end() : end])
            rank = rank_in(line[: start.start()])
            own = own_frame(reversed(tracebacks.pop(rank, [])))
            # A launcher's summary repeats a rank's message, without the rank.
            alike = messages.setdefault(tuple(figures.values()), {})
            key = next(iter(alike), None) if rank is None else rank
            row = alike.pop(None, None) or alike.get(key)
            if row is None:
                rows.append(row := figures | {"repeats": 0} | (asdict(own.location) if own else {}))
            alike[key] = row
            row.update(rank=key, repeats=row["repeats"] + 1)
    table = pl.DataFrame(rows, ERRORS)
    return [Reading(source=source.path, tables={"memory_errors": table}, companion=True)]


def _bytes(number: str, unit: str) -> int:
    return round(float(number) * _UNITS[unit])


def _figures(start: re.Match[str], text: str) -> dict[str, Any]:
    row: dict[str, Any] = {"device": int(start[3]), "requested_bytes": _bytes(start[1], start[2])}
    for name, pattern in _FIGURES.items():
        found = pattern.search(text)
        row[name] = found and _bytes(*filter(None, found.groups()))
    reserved, allocated = row.pop("reserved_bytes"), row["allocated_bytes"] or 0
    if reserved is not None:
        row["idle_bytes"] = max(0, reserved - allocated)
    others = {pid: _bytes(number, unit) for pid, number, unit in _PROCESS.findall(text)}
    if row["process_bytes"] is None:
        # In a container the process does not know its own id, and lists itself among the others.
        least = 0.99 * (allocated + (row["idle_bytes"] or 0))
        if fitting := [pid for pid, used in others.items() if used >= least]:
            row["process_bytes"] = others.pop(min(fitting, key=others.__getitem__))
    largest = sorted(others, key=others.__getitem__, reverse=True)
    return row | {"others": listed(f"{pid} ({size(others[pid])})" for pid in largest) or None}
