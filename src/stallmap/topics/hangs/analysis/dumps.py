"""The dumps of one job: each group's members, and how far each member has come in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from stallmap.timeline.stacks import location_in
from stallmap.topics.hangs.analysis.waits import Call, Ranks, Wait, may_differ_in_size, ordered
from stallmap.topics.hangs.schema import MOST_RANKS

_ROOTED = ("broadcast", "reduce", "gather", "scatter", "coalesced")
"""A member can finish these before the others have begun."""
_PLACE = ("file", "line", "function")
_COLLECTIVE = pl.col("peer").is_null()
Key = tuple[str, int]
"""A collective: its group and its number."""


@dataclass
class Group:
    name: str
    description: str | None = None
    gloo: bool = False
    stated: Ranks = ()
    """In the group's own order."""
    entered: dict[int, int] = field(default_factory=dict)
    """The number of each member's last collective, where that is known."""
    first_open: dict[int, int] = field(default_factory=dict)

    @cached_property
    def members(self) -> Ranks:
        return self.stated or ordered(self.entered)

    @property
    def is_default(self) -> bool:
        return self.description == "default_pg" or self.name == "0"

    @property
    def label(self) -> str:
        return group_label(self.name, self.description)


def group_label(name: str | None, description: str | None) -> str:
    if name == "0" or description == "default_pg":
        return "the default group"
    told = description and description != "undefined"
    return f"group {name}" + f" ({description})" * bool(told) if name else "an unnamed group"


def call_of(row: dict[str, Any], ranks: Ranks) -> Call:
    elements = None if may_differ_in_size(row["op"]) else row["elements"]
    place = location_in(row)
    return Call(row["op"], ranks, row["sizes"] or "", elements, row["dtypes"] or "", place)


class Dumps:
    def __init__(self, calls: pl.DataFrame, groups: pl.DataFrame, world_size: int) -> None:
        self.calls = calls.drop("run", "source")
        self.ranks = frozenset(groups["rank"].drop_nulls())
        self.groups: dict[str, Group] = {}
        lists = {text: _members(text) for text in groups["members"].drop_nulls().unique()}
        highest = max(max(ranks, default=0) for ranks in (self.ranks, *lists.values()))
        self.world_size = max(world_size, highest + 1)
        self.oldest: dict[int, tuple[str, int, int | None, str]] = {}
        """Each rank's oldest unfinished call: its group, number, peer and operation."""
        self.partial: set[int] = set()
        """The ranks whose earlier calls are gone from their dumps."""
        self._note_groups(groups.drop_nulls("group_name"), lists)
        self._note_progress(groups.drop_nulls(["group_name", "rank"]))

    def _note_groups(self, rows: pl.DataFrame, lists: dict[str, Ranks]) -> None:
        firsts = pl.col("description", "backend", "members").drop_nulls().first()
        for name, description, backend, members in rows.group_by("group_name").agg(firsts).rows():
            group = Group(name, description, backend == "gloo", lists.get(members, ()))
            if group.is_default and not group.stated:
                group.stated = tuple(range(self.world_size))
            self.groups[name] = group

    def _note_progress(self, counters: pl.DataFrame) -> None:
        seq, finished = pl.col("seq"), pl.col("finished")
        ends = (
            self.calls.lazy()
            .group_by("rank", "group_name", _COLLECTIVE.alias("collective"))
            .agg(seq.max(), done=pl.when(finished).then(seq).max(), first=seq.min())
            .collect(engine="streaming")
        )
        with_p2p = set(ends.filter(~pl.col("collective"))["group_name"])
        self.partial.update(ends.filter(pl.col("first") > 1)["rank"])
        idle = set()
        for rank, name, enqueued, completed in counters.select(
            "rank", "group_name", "enqueued", "completed"
        ).rows():
            group = self.groups[name]
            if enqueued is not None and name not in with_p2p:  # sends move the counters too
                group.entered[rank] = enqueued
            if enqueued is not None and enqueued == completed and not group.gloo:
                idle.add((rank, name))
        passed = {}
        for rank, name, _, last, done, _ in ends.filter("collective").rows():
            group = self.groups.setdefault(name, Group(name))
            group.entered[rank] = last
            passed[rank, name] = -1 if done is None or group.gloo else done
        unfinished = self.calls.filter(~finished).select("rank", "group_name", "seq", "peer", "op")
        for rank, name, number, peer, op in unfinished.iter_rows():
            if peer is None and number > passed[rank, name]:  # a GPU runs a group's calls in order
                self.groups[name].first_open.setdefault(rank, number)
            elif peer is None or (rank, name) in idle:
                continue
            self.oldest.setdefault(rank, (name, number, peer, op))

    def cut_off(self, ranks: set[int]) -> set[int]:
        """Those whose last call was in a group that seems to lack a member.

        Gloo lists no members, and marks a call finished that failed because its peer died.
        """
        covered: dict[tuple[str | None, int], set[int]] = {}
        for group in self.groups.values():
            if group.gloo and not group.stated:
                covered.setdefault((group.description, len(group.members)), set()).update(
                    group.members
                )
        short = {
            kind
            for kind, members in covered.items()
            if members < self.ranks and (kind[0], kind[1] + 1) in covered
        }
        lasts = self.last_calls.filter(pl.col("rank").is_in(ranks)).select("rank", "group_name")
        groups = ((rank, self.groups.get(name, Group(name))) for rank, name in lasts.rows())
        return {r for r, g in groups if not g.stated and (g.description, len(g.members)) in short}

    @cached_property
    def last_calls(self) -> pl.DataFrame:
        return self.calls.filter(pl.col("rank").ne_missing(pl.col("rank").shift(-1)))

    def absent(self, key: Key) -> list[int]:
        """The members that left a dump and never made this call."""
        group = self.groups[key[0]]
        return [m for m in group.members if m in self.ranks and group.entered.get(m, 0) < key[1]]

    def first_missed(self, group: Group) -> int:
        """The number of the first collective that a member is known not to have made."""
        whole = (m for m in group.members if m in self.ranks and m not in self.partial)
        present = [*group.entered.values(), *(0 for m in whole if m not in group.entered)]
        return min(present, default=0) + 1

    def finishers(self, key: Key) -> list[int]:
        group, seq = self.groups[key[0]], key[1]
        entered = (rank for rank, last in group.entered.items() if last >= seq)
        return [rank for rank in entered if group.first_open.get(rank, seq + 1) > seq]

    def calls_at(self, keys: list[Key]) -> dict[Key, tuple[Call, ...]]:
        """What the members called in each collective, the most common first."""
        schema = self.calls.select("group_name", "seq").schema
        wanted = pl.DataFrame(keys, schema, orient="row")
        rows = (
            self.calls.filter(_COLLECTIVE, pl.col("seq").is_in(wanted["seq"].implode()))
            .join(wanted, on=("group_name", "seq"), how="semi", maintain_order="left")
            .unique(["rank", "group_name", "seq"], keep="last", maintain_order=True)
            .sort("rank")
            .group_by("group_name", "seq", "op", "sizes", "dtypes", *_PLACE, maintain_order=True)
            .agg("rank", pl.col("elements").first())
            .sort(pl.col("rank").list.len(), descending=True, maintain_order=True)
        )
        found: dict[Key, list[Call]] = {}
        for row in rows.iter_rows(named=True):
            calls = found.setdefault((row["group_name"], row["seq"]), [])
            calls.append(call_of(row, tuple(row["rank"])))
        return {key: tuple(calls) for key, calls in found.items()}

    def disagreements(self) -> list[Key]:
        """The collectives whose members differ in operation, type or size, the earliest first."""
        ops = [op for op in self.calls["op"].unique() if op and may_differ_in_size(op)]
        aspects = {
            "op": pl.col("op").to_physical(),
            "dtypes": pl.when(pl.col("dtypes") != "").then(pl.col("dtypes").to_physical()),
            "elements": pl.when(~pl.col("op").is_in(ops)).then("elements"),
        }
        differing = (
            self.calls.lazy()
            .filter(_COLLECTIVE)
            .with_columns(**aspects)
            .group_by("group_name", "seq")
            .agg(
                pl.col(*aspects).min(),
                pl.col(*aspects).max().name.suffix("_most"),
                pl.col("time_ns").min(),
            )
            .filter(pl.any_horizontal(pl.col(name) != pl.col(f"{name}_most") for name in aspects))
            .sort("time_ns", "seq")
            .select("group_name", "seq")
        )
        return differing.collect(engine="streaming").rows()

    def stopped(self) -> Iterator[tuple[int, Key]]:
        """The ranks that still hold a collective which needed them, and which a peer finished."""
        held = [
            (rank, (name, seq))
            for name, group in sorted(self.groups.items())
            if not group.gloo and group.first_open
            for passed, missed in [(self._last_finished(group), self.first_missed(group))]
            for rank, seq in group.first_open.items()
            if seq <= passed and seq < missed
        ]
        calls = self.calls_at(list({key for _, key in held})) if held else {}
        for rank, key in held:
            if calls[key][0].op not in _ROOTED or self._all_else_finished(rank, key):
                yield rank, key

    def _last_finished(self, group: Group) -> int:
        ends = (group.first_open.get(rank, last + 1) - 1 for rank, last in group.entered.items())
        return max(ends, default=0)

    def _all_else_finished(self, rank: int, key: Key) -> bool:
        alone = len(self.finishers(key)) == len(self.groups[key[0]].members) - 1
        return alone and self.oldest[rank][:3] == (*key, None)

    def wait_at(self, key: Key, calls: tuple[Call, ...], waiters: Ranks) -> Wait:
        group, here = self.groups[key[0]], set(waiters)
        finishers = [] if group.gloo else self.finishers(key)
        queued = [rank for rank, first in group.first_open.items() if first <= key[1]]
        blockers = [*self.absent(key), *(rank for rank in queued if rank not in here)]
        lost = (rank for rank in group.members if rank not in self.ranks)
        return Wait(
            group.label, key[1], calls, waiters, ordered(blockers or lost), ordered(finishers)
        )


def _members(text: str) -> Ranks:
    return tuple(rank for rank in map(int, re.findall(r"\d{1,9}", text)) if rank < MOST_RANKS)
