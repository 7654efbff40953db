"""From the waits in a job's dumps to the ranks at their ends."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import polars as pl

from stallmap.topics.hangs.analysis.dumps import Dumps, Group, Key, call_of
from stallmap.topics.hangs.analysis.waits import (
    Blame,
    Call,
    Ranks,
    Stack,
    Wait,
    cycle,
    merged,
    mismatch,
    ordered,
    waits_for,
)

_UNEVEN_SHARDS = ("all_gather", "reduce_scatter")
_INFERRED = "The ranks at fault are found by elimination: every other rank is accounted for."
_AFTER_TIMEOUT = (
    "Gloo marks a call that timed out as finished, so this assumes that the dumps were taken after "
    "the job had stopped, and not at different moments of a running job."
)


def find_waits(dumps: Dumps) -> list[Wait]:
    """Each rank waits in its oldest unfinished call: the host may have run far ahead of it."""
    meetings: dict[Key, list[int]] = {}
    for rank, (name, seq, peer, _) in dumps.oldest.items():
        if peer is None:
            meetings.setdefault((name, seq), []).append(rank)
    for rank, key in _failed(dumps).items():
        meetings.setdefault(key, []).append(rank)
    calls = dumps.calls_at(list(meetings))
    waits = [
        dumps.wait_at(key, calls[key], ordered(meetings[key]))
        for key in sorted(meetings)
        if key in calls
    ]
    return [*waits, *_transfers(dumps)]


def _failed(dumps: Dumps) -> dict[int, Key]:
    """A Gloo call that is marked finished, though a member never made it, has timed out."""
    failed = {}
    for name, group in sorted(dumps.groups.items()):
        seq = dumps.first_missed(group)
        seq = min([seq, *group.first_open.values()])
        for rank, last in group.entered.items() if group.gloo else ():
            if last >= seq and rank not in dumps.oldest:
                failed[rank] = name, seq
    return failed


def _transfers(dumps: Dumps) -> Iterator[Wait]:
    peers = {}
    for rank, (name, _, peer, _) in dumps.oldest.items():
        members = dumps.groups[name].stated if name in dumps.groups else ()
        if peer is not None:
            peers[rank] = members[peer] if peer < len(members) else None
    for rank, peer in sorted(peers.items()):
        name, _, _, op = dumps.oldest[rank]
        met = peer is not None and peers.get(peer) == rank and dumps.oldest[peer][3] != op
        blockers = () if peer is None or met else (peer,)
        group = dumps.groups.get(name, Group(name))
        yield Wait(group.label, None, (Call(op, (rank,)),), (rank,), blockers)


def find_blames(dumps: Dumps, waits: list[Wait], stacks: Mapping[int, Stack]) -> list[Blame]:
    blames = list(_mismatches(dumps))
    taken = {rank for blame in blames for call in blame.waits[0].calls for rank in call.ranks}
    stopped = [(rank, key) for rank, key in dumps.stopped() if rank not in taken]
    blames += _stopped(dumps, stopped)
    waiting = {rank for wait in waits for rank in wait.waiters}
    needed = {rank for wait in waits for rank in wait.blockers} - waiting - taken
    cut_off = dumps.cut_off(needed - stacks.keys())
    idle = dumps.ranks - waiting - cut_off
    if late := _not_communicating(needed & idle, idle, stacks):
        caveat = None if dumps.oldest or stacks else _AFTER_TIMEOUT
        held = waits_for(waits, {*late}) or waits_for(waits, needed)
        blames.append(Blame("never_arrived", late, held, caveat=caveat))
    if blames or not waits:
        return merged(blames)
    if ring := cycle(waits):
        return [_cycle(dumps, ring)]
    return [_unseen(dumps, waits, needed - cut_off, idle, cut_off)]


def _mismatches(dumps: Dumps) -> Iterator[Blame]:
    """Each group's first disagreement, unless the job went on untroubled."""
    keys = []
    limits = {name: dumps.first_missed(group) for name, group in dumps.groups.items()}
    for name, seq in dumps.disagreements():
        group = dumps.groups[name]
        troubled = group.first_open or (group.gloo and seq >= limits[name] - 1)
        if troubled and seq <= limits[name]:
            keys.append((name, seq))
    calls, told = dumps.calls_at(keys), set()
    for key in keys:
        group = dumps.groups[key[0]]
        if key[0] in told:
            continue
        ranks = ordered(rank for call in calls[key] for rank in call.ranks)
        blame = mismatch(Wait(group.label, key[1], calls[key], ranks))
        uneven = calls[key][0].op in _UNEVEN_SHARDS and not group.gloo
        if blame and blame.cause == "size_mismatch" and uneven:
            open_here = key[1] in group.first_open.values()
            blame = blame if open_here and not dumps.absent(key) else None
        if blame:
            told.add(key[0])
            yield blame


def _stopped(dumps: Dumps, held: list[tuple[int, Key]]) -> Iterator[Blame]:
    """Each rank's oldest call first, as the one to show."""
    holders: dict[Key, list[int]] = {}
    for rank, key in sorted(held, key=lambda pair: dumps.oldest[pair[0]][:2] != pair[1]):
        holders.setdefault(key, []).append(rank)
    calls = dumps.calls_at(list(holders))
    for key, ranks in holders.items():
        yield Blame("gpu_fault", ordered(ranks), (dumps.wait_at(key, calls[key], ordered(ranks)),))


def _not_communicating(late: set[int], idle: frozenset[int], stacks: Mapping[int, Stack]) -> Ranks:
    """Gloo records no sends or receives, so only its stack shows a rank that waits in one."""
    inside = {rank for rank, stack in stacks.items() if communicates(stack)}
    return ordered(late and ((late - inside) or (idle - inside) or late))


def communicates(stack: Stack) -> bool:
    return stack.innermost is not None and "torch/distributed/" in stack.innermost.file


def _cycle(dumps: Dumps, ring: list[Wait]) -> Blame:
    """At fault is who broke its own habit, or else the one side that is smaller than the rest."""
    needed = {rank for wait in ring for rank in wait.blockers}
    members = ordered(rank for wait in ring for rank in wait.waiters if rank in needed)
    odd = _out_of_habit(dumps, members)
    if 0 < len(odd) <= len(members) / 2:
        note = "No earlier step of the rank at fault has its last calls in this order."
        return Blame("wait_cycle", odd, tuple(ring), members, (note,))
    fewest, *rest = sorted((wait.waiters for wait in ring), key=len)
    alone = len(ring) == 2 and len(fewest) < len(rest[0]) and set(rest[0]) <= needed
    return Blame("wait_cycle", fewest if alone else (), tuple(ring), members)


def _out_of_habit(dumps: Dumps, ranks: Ranks) -> Ranks:
    """The ranks whose latest calls have an order that their earlier ones never had."""
    kind = pl.struct("group_name", "op", "peer", "line").hash()
    rows = dumps.calls.filter(pl.col("rank").is_in(ranks)).group_by("rank").agg(kind)
    odd = []
    for rank, series in zip(*rows.get_columns(), strict=True):
        kinds = series.to_list()
        recent = len(set(kinds))  # about one step
        habits = set(pairwise(kinds[:-recent]))
        if len(kinds) > 3 * recent and not habits.issuperset(pairwise(kinds[-recent - 1 :])):
            odd.append(rank)
    return ordered(odd)


def _unseen(
    dumps: Dumps, waits: list[Wait], lost: set[int], idle: frozenset[int], cut_off: set[int]
) -> Blame:
    """No rank with a dump is missed. That leaves those without one, and the network."""
    ends = tuple(wait for wait in waits if not wait.blockers)
    missing = ordered(set(range(dumps.world_size)) - dumps.ranks)
    unlisted = {group.label for group in dumps.groups.values() if not group.stated}
    if not lost and (cut_off or any(wait.group in unlisted for wait in ends)):
        note = "Ranks wait, or have failed, in groups whose other members the dumps do not list."
        if missing and len(missing) <= len(dumps.ranks):
            return Blame("no_dump", missing, notes=(note,), caveat=_INFERRED)
        if idle and not missing and not cut_off:
            return Blame("never_arrived", ordered(idle), notes=(note,), caveat=_INFERRED)
        note += " A rank whose dump is not here may have died."
        return Blame("undecidable", (), tuple(waits), missing, (note,))
    if lost and len(missing) <= len(dumps.ranks):
        return Blame("no_dump", ordered(lost), waits_for(waits, lost))
    if lost:
        note = "Most ranks left no dump, so a missing one is no sign of guilt."
        return Blame("undecidable", (), waits_for(waits, lost), ordered(lost), (note,))
    note = (
        "Every rank known to be in the group made the same call, and none finished it. That points "
        "to the network or a GPU, or to a member whose dump is not here."
    )
    return Blame("undecidable", (), ends or tuple(waits), notes=(note,))


def last_calls(dumps: Dumps) -> dict[int, Call]:
    rows = dumps.last_calls.iter_rows(named=True)
    return {row["rank"]: call_of(row, (row["rank"],)) for row in rows}
