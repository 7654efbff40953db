"""The waits of a hang, drawn from the victims to the culprits."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from stallmap.api.runs import MOST_RUNS
from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import Block, Column, Section, Stat, Stats, Table, Text, Widget
from stallmap.timeline.stacks import describe
from stallmap.topics.hangs.analysis import hangs, stragglers
from stallmap.topics.hangs.analysis.lateness import Straggler
from stallmap.topics.hangs.analysis.waits import Blame, Hang, Wait, distances, ordered
from stallmap.topics.hangs.wording import called, named

_MOST_BOXES = 40
_STATES = {"never_arrived": "never arrived", "no_dump": "left no dump", "gpu_fault": "GPU stopped"}


def sections(profile: Profile) -> list[Section]:
    if not profile.memo(hangs):
        return []
    late = profile.memo(stragglers)
    found = sorted(profile.memo(hangs), key=lambda hang: (not hang.blames, hang.run not in late))
    return [
        Section("hangs", "Who waits for whom", list(_blocks(hang, late.get(hang.run))), hang.run)
        for hang in found[:MOST_RUNS]
    ]


def _blocks(hang: Hang, late: Straggler | None) -> Iterator[Block]:
    guilty = ordered(rank for blame in hang.blames for rank in blame.ranks)
    heard = "With a dump" if hang.from_dumps else "Heard from"
    stats = [Stat(heard, f"{len(hang.seen):,} of {units.counted(hang.world_size, 'rank')}")]
    if not hang.blames:
        yield Stats(stats)
        yield Text("No rank waits in a collective, and no call is missed.")
        if late:
            yield _lateness_table(late)
        return
    waiting = {rank for wait in hang.waits for rank in wait.waiters}.difference(guilty)
    yield Stats(
        [
            *stats,
            Stat("Waiting", units.counted(len(waiting), "rank")),
            Stat("At fault", named(guilty) if guilty else "undecided"),
        ]
    )
    if hang.waits:
        yield _drawing(hang)
        yield _waits_table(hang, guilty)
    if hang.stacks:
        yield _stacks_table(hang)
    if hang.messages:
        yield _messages_table(hang)


def _culprit_boxes(hang: Hang, blame: Blame) -> Iterator[dict[str, Any]]:
    if blame.cause.endswith("mismatch"):
        calls = (call for wait in blame.waits for call in wait.calls)
        odd = [call for call in calls if set(call.ranks) <= set(blame.ranks)]
        yield from ({"ranks": call.ranks, "lines": [f"called {called(call)}"]} for call in odd)
    elif blame.ranks and blame.cause in _STATES:
        singly = len(blame.ranks) <= 4
        for ranks in [(rank,) for rank in blame.ranks] if singly else [blame.ranks]:
            stack = hang.stacks.get(ranks[0]) if singly else None
            place = [describe(stack.own)] if stack and stack.own else []
            yield {"ranks": ranks, "lines": [_STATES[blame.cause], *place]}


def _drawing(hang: Hang) -> Widget:
    """A box for each set of ranks in one call. Its level is its distance from the culprits."""
    boxes: list[dict[str, Any]] = [
        box | {"level": 0, "guilty": True, "needs": ()}
        for blame in hang.blames
        for box in _culprit_boxes(hang, blame)
    ]
    guilty = {rank for box in boxes for rank in box["ranks"]}
    blamed = {rank for blame in hang.blames for rank in blame.ranks}
    roots = (
        guilty
        or blamed
        or {*next((w for w in hang.waits if not w.blockers), hang.waits[0]).waiters}
    )
    levels = distances(hang.waits, roots)
    for index, wait in enumerate(hang.waits):
        if ranks := tuple(rank for rank in wait.waiters if rank not in guilty):
            own = next((call for call in wait.calls if ranks[0] in call.ranks), wait.calls[0])
            number = "" if wait.seq is None else f" #{wait.seq}"
            at_root = not roots.isdisjoint(ranks)
            boxes.append(
                {
                    "ranks": ranks,
                    "lines": [f"{own.op}{number}", wait.group],
                    "level": 0 if at_root else levels.get(index, 0) + 1,
                    "guilty": blamed.issuperset(ranks),
                    "needs": (*wait.blockers, *guilty.intersection(wait.waiters)),
                }
            )
    shown = sorted(boxes, key=lambda box: (box["level"], box["ranks"]))[:_MOST_BOXES]
    where = {rank: index for index, box in enumerate(shown) for rank in box["ranks"]}
    for box in shown:
        box["needs"] = sorted({where[rank] for rank in box["needs"] if rank in where})
        box["ranks"] = named(box["ranks"])
    left = len(boxes) - len(shown)
    note = "An arrow leads from ranks that wait to those that they wait for."
    cut = f" It leaves out {units.counted(left, 'call')} further from the cause." * bool(left)
    script = Path(__file__).with_name("waits.js")
    return Widget(
        "The waits", script, {"boxes": shown}, note + cut, ("outlier",), evidence_for=("hang",)
    )


def _waits_table(hang: Hang, guilty: tuple[int, ...]) -> Table:
    levels = distances(hang.waits, guilty)
    nearest = sorted(range(len(hang.waits)), key=lambda index: levels.get(index, -1))
    labels = ("Ranks", "Call", "Group", "Number", "Waits for")
    rows = [row for index in nearest for row in _rows(hang.waits[index])]
    frame = pl.DataFrame(rows, dict.fromkeys(labels, pl.String), orient="row")
    columns = [Column(label, label) for label in labels]
    note, claims = "Those nearest to the cause come first.", ("op", "size", "dtype")
    return Table(
        "Unfinished calls", frame, columns, note, evidence_for=[f"{c}_mismatch" for c in claims]
    )


def _rows(wait: Wait) -> Iterator[tuple[str | None, ...]]:
    waiters = set(wait.waiters)
    blockers = named(wait.blockers) if wait.blockers else None
    for call in wait.calls:
        if ranks := [rank for rank in call.ranks if rank in waiters]:
            number = None if wait.seq is None else str(wait.seq)
            yield named(ranks), called(call), wait.group, number, blockers


def _stacks_table(hang: Hang) -> Table:
    alike: dict[tuple[str | None, ...], list[int]] = {}
    for rank, stack in sorted(hang.stacks.items()):
        places = tuple(describe(place) if place else None for place in (stack.own, stack.innermost))
        alike.setdefault(places, []).append(rank)
    labels = ("Ranks", "Own code", "Innermost frame")
    rows = [
        (named(ranks), *places) for places, ranks in sorted(alike.items(), key=lambda p: len(p[1]))
    ]
    frame = pl.DataFrame(rows, dict.fromkeys(labels, pl.String), orient="row")
    return Table(
        "Where each rank is",
        frame,
        [Column(label, label) for label in labels],
        evidence_for=("stalled",),
    )


def _messages_table(hang: Hang) -> Table:
    rows = pl.DataFrame(hang.messages, {"rank": pl.Int32, "text": pl.String}, orient="row")
    columns = [Column("rank", "Rank", "id"), Column("text", "Message")]
    note, claims = "In the order of the log.", () if hang.waits else ("hang",)
    return Table("What the logs say", rows, columns, note, terminal_rows=0, evidence_for=claims)


def _lateness_table(late: Straggler) -> Table:
    columns = [
        Column("rank", "Rank", "id"),
        Column("total", "Late in all", "ns"),
        Column("span", "Over", "ns"),
    ]
    note = "Behind the first rank in each collective, less a steady offset, which may be its clock."
    return Table("Who comes late", late.ranks, columns, note, evidence_for=("straggler",))
