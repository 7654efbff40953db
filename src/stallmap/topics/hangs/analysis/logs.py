"""A hang as its logs tell it. Ranks that time out are victims, so the silent ones are suspects."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from stallmap.topics.hangs.analysis.dumps import group_label
from stallmap.topics.hangs.analysis.waits import (
    Blame,
    Call,
    Hang,
    Ranks,
    Wait,
    cycle,
    may_differ_in_size,
    merged,
    mismatch,
    ordered,
    waits_for,
)
from stallmap.topics.hangs.schema import MOST_RANKS

Row = dict[str, Any]
_OF_THE_FILE = ("launch", "filtered", "error")
_DEFAULT_TIMEOUT_NS = 600 * 10**9
_TRANSFERS = ("SEND", "RECV", "COALESCED")
_SILENCE = (
    "This rests on a rank's silence, so it assumes that every rank's output is here. A launcher "
    "can also kill a waiting rank before it reports."
)


@dataclass
class Episode:
    """The messages of one hang. A log can hold several, and one can spread over many logs."""

    run: str
    rows: list[Row]
    ranks: set[int] = field(default_factory=set)

    def of(self, *events: str) -> list[Row]:
        return [row for row in self.rows if row["event"] in events]

    def firsts(self, event: str) -> dict[int, Row]:
        return {row["rank"]: row for row in reversed(self.of(event)) if row["rank"] is not None}


def episodes(errors: pl.DataFrame) -> list[Episode]:
    found: list[Episode] = []
    for (run, _), rows in errors.group_by("run", "source", maintain_order=True):
        for part in _split(rows.to_dicts()):
            ranks = {row["rank"] for row in part if row["event"] not in _OF_THE_FILE} - {None}
            fits = (old for old in found if ranks.isdisjoint(old.ranks) and _meet(old, run, part))
            if (episode := next(fits, None)) is None:
                found.append(episode := Episode(run, []))
            episode.rows += part
            episode.ranks |= ranks
    return found


def _split(rows: list[Row]) -> list[list[Row]]:
    """After a restart, the next hang takes at least another timeout to show."""
    parts: list[list[Row]] = [[]]
    last = None
    for row in rows:
        if row["event"] == "timeout" and row["clock_ns"] is not None:
            if last is not None and abs(row["clock_ns"] - last) > (row["timeout_ns"] or 0):
                parts.append([])
            last = row["clock_ns"]
        if row["event"] not in _OF_THE_FILE:
            parts[-1].append(row)
    common = [row for row in rows if row["event"] in _OF_THE_FILE]
    return [part + common for part in parts if part]


def _meet(episode: Episode, run: str, rows: list[Row]) -> bool:
    a, b = episode.rows[0], rows[0]
    if a["clock_ns"] is not None and b["clock_ns"] is not None:
        return bool(abs(a["clock_ns"] - b["clock_ns"]) <= (a["timeout_ns"] or _DEFAULT_TIMEOUT_NS))
    return episode.run == run if None in (a["seq"], b["seq"]) else bool(a["seq"] == b["seq"])


def judge(episode: Episode, world_size: int) -> Hang:
    timeouts, stuck = episode.firsts("timeout"), episode.firsts("stuck")
    sizes = [row["world_size"] or (row["rank"] or 0) + 1 for row in episode.rows]
    world = max(world_size, *sizes)
    waits = list(_waits(episode, world))
    errors = {rank: row["text"] for rank, row in episode.firsts("error").items()}
    errors |= dict.fromkeys(stuck, "its watchdog was stuck, on a CUDA call or on the GIL")
    waited = [row["waited_ns"] or row["timeout_ns"] or 0 for row in timeouts.values()]
    blames = _blames(episode, waits, world)
    seen = ordered(episode.ranks)
    longest = max(waited, default=None)
    said = [
        (row["rank"], row["text"])
        for row in episode.rows
        if row["text"] and row["event"] != "absent"
    ]
    return Hang(
        episode.run, world, seen, waits, blames, errors=errors, waited_ns=longest, messages=said
    )


def _groups(episode: Episode) -> dict[tuple[str | None, int | None], list[Row]]:
    """The timeouts of each group. Some releases print no name, or one that groups share.

    The offset between global and local rank then tells them apart.
    """
    progress, named = episode.firsts("progress"), dict[str | None, list[Row]]()
    for rank, row in sorted(episode.firsts("timeout").items()):
        told = row if row["group_name"] else progress.get(rank, row)
        row = row | {key: told[key] for key in ("group_name", "description")}
        named.setdefault(row["group_name"], []).append(row)
    groups: dict[tuple[str | None, int | None], list[Row]] = {}
    for name, rows in named.items():
        is_one = name and len({row["group_rank"] for row in rows}) == len(rows)
        for row in rows:
            offset = 0 if row["group_rank"] is None else row["rank"] - row["group_rank"]
            groups.setdefault((name, None if is_one else offset), []).append(row)
    return groups


def _waits(episode: Episode, world: int) -> Iterator[Wait]:
    signals = episode.firsts("signal")
    for (name, offset), rows in _groups(episode).items():
        default = name == "0" or (name is None and offset == 0)
        members = tuple(range(world)) if default else _members(rows)
        counters = {rank: row for rank, row in signals.items() if default and row["enqueued"]}
        for seq in dict.fromkeys(row["seq"] for row in rows):
            here = [row for row in rows if row["seq"] == seq]
            later = [row["rank"] for row in rows if seq is not None and (row["seq"] or 0) > seq]
            later += [r for r, row in counters.items() if seq and (row["completed"] or 0) >= seq]
            came = {rank for rank, row in counters.items() if seq and row["enqueued"] >= seq}
            came |= {*later, *(row["rank"] for row in here)}
            absent = [rank for rank in members if rank not in came]
            paired = here[0]["op"] in _TRANSFERS
            yield Wait(
                group_label(name, here[0]["description"]),
                seq,
                _calls(here),
                tuple(row["rank"] for row in here),
                () if paired else _told_absent(episode, seq, members) or tuple(absent),
                () if paired else ordered(later),
            )


def _members(rows: list[Row]) -> Ranks:
    """A group's ranks are evenly spaced in nearly every job, so two of them place the rest."""
    known = {row["group_rank"]: row["rank"] for row in rows if row["group_rank"] is not None}
    if len(known) > 1:
        low, high = min(known), max(known)
        stride = (known[high] - known[low]) // (high - low)
        row, first = rows[0], known[low] - low * stride
        gathers = "ALLGATHER" in (row["op"] or "") and row["elements_in"] and row["elements_out"]
        size = max(high + 1, row["elements_out"] // row["elements_in"] if gathers else 0)
        even = all(rank == first + at * stride for at, rank in known.items())
        if even and first >= 0 and stride > 0 and size * stride <= MOST_RANKS:
            return tuple(range(first, first + size * stride, stride))
    return ordered(row["rank"] for row in rows)


def _told_absent(episode: Episode, seq: int | None, members: Ranks) -> Ranks:
    texts = (row["text"] or "" for row in episode.of("absent") if row["seq"] == seq)
    places = (int(word[:9]) for text in texts for word in text.replace(",", " ").split())
    return ordered(members[at] for at in places if at < len(members))


def _calls(rows: list[Row]) -> tuple[Call, ...]:
    alike: dict[tuple[str, int | None], list[int]] = {}
    for row in rows:
        op = (row["op"] or "a collective").lower()
        size = None if may_differ_in_size(op) else row["elements_in"]
        alike.setdefault((op, size), []).append(row["rank"])
    calls = (
        Call(op, tuple(ranks), "" if size is None else f"[{size}]", size)
        for (op, size), ranks in alike.items()
    )
    return tuple(sorted(calls, key=lambda call: -len(call.ranks)))


def _blames(episode: Episode, waits: list[Wait], world: int) -> list[Blame]:
    if episode.of("wrong_size"):
        note = "Gloo received more data than it expected. Its message does not name the sender."
        return [Blame("size_mismatch", (), notes=(note,))]
    collectives = [wait for wait in waits if wait.calls[0].op.upper() not in _TRANSFERS]
    if differing := list(filter(None, map(mismatch, collectives))):
        return merged(differing)
    waiting = {rank for wait in waits for rank in wait.waiters}
    silent = {rank for wait in waits for rank in wait.blockers} - waiting
    stuck = episode.firsts("stuck").keys() - waiting
    spoke = {rank for rank, row in episode.firsts("signal").items() if row["enqueued"]}
    if waits and not silent:  # a group's last members cannot be placed by those before them
        silent = _behind(episode) - waiting
        waits = [w if w.blockers else replace(w, blockers=ordered(silent)) for w in waits]
    lost = episode.firsts("peer_lost").keys()
    crashed = episode.firsts("error").keys() - waiting - lost
    silent |= crashed if lost else set()
    signs = (silent & ranks for ranks in (stuck, spoke, crashed))
    proven = silent if episode.of("absent") else next(filter(None, signs), set())
    few = len(silent) == 1 or len(silent) < len(waiting)
    if late := ordered(proven or (silent if few and not episode.of("filtered") else ())):
        caveat = None if proven else _SILENCE
        return [Blame("never_arrived", late, waits_for(waits, set(late)), caveat=caveat)]
    held = [w for w in collectives if len(w.finishers) >= len(w.waiters) and not w.blockers]
    if held:
        return merged(Blame("gpu_fault", wait.waiters, (wait,)) for wait in held)
    if not silent and (ring := cycle(waits)):
        return [Blame("wait_cycle", (), tuple(ring), ordered(r for w in ring for r in w.waiters))]
    suspects = ordered(stuck or set(range(world)) - waiting - lost)
    largest = tuple(sorted(waits, key=lambda wait: -len(wait.waiters)))
    return [Blame("undecidable", (), largest, suspects, (_why_not(episode, waits, suspects),))]


def _behind(episode: Episode) -> set[int]:
    """The ranks that, when told to dump, had nothing under way and had made fewer calls."""
    counted = {rank: row for rank, row in episode.firsts("signal").items() if row["enqueued"]}
    most = max((row["enqueued"] for row in counted.values()), default=0)
    return {rank for rank, row in counted.items() if row["completed"] == row["enqueued"] < most}


def _why_not(episode: Episode, waits: list[Wait], suspects: Ranks) -> str:
    if episode.of("filtered"):
        return "The launcher was told to show only some ranks, so silence says nothing."
    if not waits and episode.of("peer_lost"):
        return "Ranks lost their connection to a peer, which had probably died before them."
    if not waits and episode.of("stuck"):
        return "A watchdog was itself stuck, on a CUDA call or on the GIL, and nothing timed out."
    if not waits:
        return "Ranks were told of a timeout on another rank, whose own message is not here."
    if suspects:
        return "Too many ranks are silent for that to be a sign: their output may be elsewhere."
    return (
        "Every rank that the log names timed out. That points to the network or a GPU, or to a "
        "rank whose output is not here."
    )
