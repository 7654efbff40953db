"""Which of a run's ranks the timeline holds, and which it draws first."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import polars as pl

from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.model.trace import RankSpans
from stallmap.report.summary import ranks_named

MOST_AT_ONCE = 4
MOST_BLAMED = 32
MOST_WHOLE = 8
"""A job of up to this many ranks is held whole. Of a larger one, few are ever loaded."""
_MOST_SPARE_ROWS = 1_000_000
"""A rank that nothing points at is worth holding only if it is quick to load."""


class Held(NamedTuple):
    part: RankSpans
    role: str
    """Why it is of interest, if it is."""


def held_ranks(run: Profile, findings: Sequence[Finding]) -> list[Held]:
    """The ranks in findings, a typical one, the slowest, and the rest of a small job."""
    parts = {part.rank: part for part in run.ranks}
    # Each finding's first rank comes before any finding's second.
    each = [ranks_named(finding) for finding in findings]
    named = dict.fromkeys([*(r for ranks in each for r in ranks[:1]), *chain.from_iterable(each)])
    roles: dict[int | None, str] = dict.fromkeys(list(named)[:MOST_BLAMED], "in a finding")
    for finding in findings:
        if finding.window_ns:
            roles.setdefault(finding.window_rank, "")
    pace = run.steps.group_by("rank").agg(pl.col("duration_ns").mean()).sort("duration_ns", "rank")
    paced = pace["rank"].to_list()
    if len(paced) > 2 and (others := [rank for rank in paced if rank not in roles]):
        roles[others[(len(others) - 1) // 2]] = "typical"
        roles.setdefault(paced[-1], "longest steps")
    held = {rank: Held(parts[rank], role) for rank, role in roles.items() if rank in parts}
    spare, most = _MOST_SPARE_ROWS, MOST_WHOLE if len(parts) <= MOST_WHOLE else MOST_AT_ONCE
    for rank, part in parts.items():
        if rank not in held and len(held) < most and (part.rows <= spare or len(held) < 2):
            held[rank] = Held(part, "")
            spare -= part.rows
    return list(held.values())


def drawn_first(held: Sequence[Held]) -> list[Held]:
    """The first ones, with room for a typical rank to hold them against."""
    typical = [one for one in held[MOST_AT_ONCE:] if one.role == "typical"]
    return [*held[: MOST_AT_ONCE - len(typical)], *typical]
