"""What NCCL's watchdog and Gloo print when a collective fails, among any other lines."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import polars as pl

from stallmap.io.search import lines_with, rank_in
from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.units import NS_PER, shorten
from stallmap.readers.base import Context
from stallmap.topics.hangs.schema import ERRORS, MOST_RANKS

_SIGNS = (b"atchdog ", b"gloo/transport/", b"dump signal")
_FURTHER = (
    b"ast enqueued",
    b"n't join coll",
    b"Error: ",
    b"(local_rank: ",
    b"torchrun",
    b"nranks ",
    b"orld_size",
    b"WORLD_SIZE",
)
_N = r"\d{1,12}(?!\d)"
_FAILURES = {
    "timeout": rf"Watchdog caught collective operation timeout: WorkNCCL\("
    rf"(?:SeqNum=(?P<seq>{_N}), )?OpType=(?P<op>\w+)"
    rf"(?:, NumelIn=(?P<elements_in>{_N}), NumelOut=(?P<elements_out>{_N}))?"
    rf".{{0,200}}?Timeout\(ms\)=(?P<timeout_ms>{_N})\) ran for (?P<waited_ms>{_N})",
    "gloo_timeout": rf"gloo/transport/.{{0,80}}Timed out waiting (?P<timeout_ms>{_N})ms",
    "peer_lost": r"gloo/transport/.{0,120}Connection (?:closed|reset) by peer",
    "wrong_size": r"gloo/transport/.{0,80}op\.preamble\.length <= op\.nbytes",
    "stuck": r"watchdog got stuck for (?P<waited_s>\d{1,9}) seconds",
    "signal": r"(?:Received a|Observed flight recorder) dump signal",
}
_PATTERNS = {
    event: re.compile(pattern)
    for event, pattern in {
        **_FAILURES,
        "progress": rf"(?:work|sequence id): (?P<seq>{_N}).{{0,20}}last enqueued",
        "absent": r"\[(?P<text>[\d, ]+)\] finished collective #\d+, but didn't join collective #"
        rf"(?P<seq>{_N})",
        "error": r"\[rank\d+\]: ?(?P<text>[\w.]*Error: .*)",
    }.items()
}
_COUNTERS = re.compile(
    rf"ast enqueued (?:NCCL )?work: (?P<enqueued>-?{_N}).{{0,80}}?"
    rf"last completed (?:NCCL )?work: (?P<completed>-?{_N})"
)
_GROUP = re.compile(
    r"\[(?:PG (?:ID \d+ PG GUID )?(?P<group_name>\w+) ?(?:\((?P<description>[^()\]]*)\))? )?"
    r"Rank (?P<group_rank>\d{1,6})\]"
)
_CLOCK = re.compile(r"\[[EWIF](\d\d?)(\d\d) (\d\d):(\d\d):(\d\d)")
_WORLD = re.compile(r"(?:nranks |\bworld_size\W{1,4}|\bWORLD_SIZE\W{1,4})(\d{1,6})\b")
_LAUNCHED = re.compile(r"--nproc[-_]per[-_]node[= ](\d{1,3})\b")
_NODES = re.compile(r"--nnodes[= ](\d{1,4})\b")
_EXITED = re.compile(r"rank +: (\d{1,6}) \(local_rank")
_FILTERED = re.compile(r"--local[-_]ranks[-_]filter")
_TEXT = ("op", "text", "group_name", "description")


def sniff(source: Source) -> bool:
    lines = lines_with(source, _SIGNS)
    return any(_PATTERNS[event].search(line) for line in lines for event in _FAILURES)


def read(source: Source, context: Context) -> list[Reading]:
    rows: dict[object, dict[str, Any]] = {}
    world, filtered = 0, False
    for line in lines_with(source, _SIGNS + _FURTHER):
        for row in _messages(line):
            # Messages repeat, in exceptions and in the launcher's summary.
            rows.setdefault(_identity(row), row)
        world = max(world, _least_world(line))
        filtered = filtered or _FILTERED.search(line) is not None
    launch = [{"event": "launch", "world_size": min(world, MOST_RANKS)}] * bool(world)
    launch += [{"event": "filtered"}] * filtered
    frame = pl.DataFrame([*rows.values(), *launch], ERRORS)
    return [Reading(source=source.path, tables={"comm_errors": frame}, companion=True)]


def _identity(row: dict[str, Any]) -> object:
    keys = ("event", "rank", "seq", "waited_ns", "enqueued")
    return (row["rank"],) if row["event"] == "error" else tuple(map(row.get, keys))


def _least_world(line: str) -> int:
    sizes = [int(size) for size in _WORLD.findall(line)]
    sizes += [int(rank) + 1 for rank in _EXITED.findall(line)]
    if launched := _LAUNCHED.search(line):
        nodes = _NODES.search(line)
        sizes.append(int(launched[1]) * (int(nodes[1]) if nodes else 1))
    return max(sizes, default=0)


def _messages(line: str) -> Iterator[dict[str, Any]]:
    """Ranks that share a terminal can write into each other's lines."""
    parts = re.split(r"(?<!\]:)(?=\[rank\d+\]:)", line)
    for part in parts:
        for event, pattern in _PATTERNS.items():
            if found := pattern.search(part):
                yield _row(event, part, found)
                break


def _row(event: str, line: str, found: re.Match[str]) -> dict[str, Any]:
    before = line[: found.end() if event == "error" else found.start()]
    fields: dict[str, str] = {}
    for match in (*_GROUP.finditer(before), _COUNTERS.search(line), found):
        fields |= {key: text for key, text in (match.groupdict() if match else {}).items() if text}
    row: dict[str, Any] = {"event": event.removeprefix("gloo_"), "clock_ns": _clock_ns(before)}
    for key, text in fields.items():
        name, _, unit = key.rpartition("_")
        if unit in NS_PER:
            row[f"{name}_ns"] = int(text) * NS_PER[unit]
        elif key in _TEXT:
            row[key] = text if event == "absent" else shorten(text, 300)
        else:
            row[key] = None if text.startswith("-") else int(text)
    rank = rank_in(before)
    start = max((group.end() for group in _GROUP.finditer(before)), default=found.start())
    row.setdefault("text", shorten(line[start:].strip(), 300))
    if rank is None and row.get("group_name", "0") == "0":  # old releases print no global rank
        rank = row.get("group_rank")
    return row | {"rank": rank}


def _clock_ns(text: str) -> int | None:
    """Since the start of the year, which the log does not name."""
    try:
        month, day, hour, minute, second = map(int, _CLOCK.findall(text)[-1])
        since = datetime(2000, month, day, hour, minute, second) - datetime(2000, 1, 1)
    except (IndexError, ValueError):
        return None
    return int(since.total_seconds()) * NS_PER["s"]
