"""Each job's hang, from its dumps, its stacks and its logs together."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from stallmap.model.profile import Profile
from stallmap.timeline.stacks import Frame, own_frame
from stallmap.topics.hangs.analysis import logs
from stallmap.topics.hangs.analysis.culprits import (
    communicates,
    find_blames,
    find_waits,
    last_calls,
)
from stallmap.topics.hangs.analysis.dumps import Dumps
from stallmap.topics.hangs.analysis.lateness import Straggler, straggler
from stallmap.topics.hangs.analysis.waits import Blame, Hang, Stack, ordered
from stallmap.topics.hangs.schema import MOST_RANKS

_SAME_JOB_NS = 600 * 10**9
"""How far apart the last calls in two folders of dumps may be, for them to be of one hang."""


def hangs(profile: Profile) -> list[Hang]:
    """Dumps say more than logs, so a log decides only where they do not."""
    errors = profile.table("comm_errors")
    told = [
        logs.judge(episode, _world_size(profile, [episode.run]))
        for episode in (logs.episodes(errors) if errors.height else ())
    ]
    found = []
    for runs in jobs(profile):
        hang = _from_dumps(profile, runs)
        own = [other for other in told if other.run in runs]
        if own and not _decided(hang) and (not hang.blames or _decided(own[-1])):
            continue
        told = [other for other in told if other.run not in runs]
        for log in own[-1:]:
            hang = replace(hang, errors=log.errors, waited_ns=log.waited_ns, messages=log.messages)
        found.append(hang)
    return found + told


def stragglers(profile: Profile) -> dict[str, Straggler]:
    """By run. A trace shows them far better, so this is for dumps alone."""
    healthy = {hang.run for hang in profile.memo(hangs) if not hang.blames}
    return {
        runs[0]: late
        for runs in jobs(profile)
        if runs[0] in healthy and not any(part.run in runs for part in profile.ranks)
        if (late := straggler(rows_of(profile, "comm_calls", runs)))
    }


def _decided(hang: Hang) -> bool:
    return any(blame.cause != "undecidable" for blame in hang.blames)


@dataclass
class _Job:
    runs: list[str]
    ranks: set[int]
    end_ns: int | None


def jobs(profile: Profile) -> list[list[str]]:
    """The runs of each job. One with a folder for each host has a run for each."""
    tables = (profile.table(name).select("run", "rank") for name in ("comm_groups", "stalls"))
    parts = pl.concat(tables).drop_nulls().group_by("run").agg(pl.col("rank").unique())
    ends = {}
    if parts.height > 1:
        ends = dict(profile.table("comm_calls").group_by("run").agg(pl.max("time_ns")).rows())
    found: list[_Job] = []
    for run, ranks in sorted(
        parts.rows(), key=lambda part: (ends.get(part[0]) is None, min(part[1]), part[0])
    ):
        end = ends.get(run)
        for job in found:
            near = end is None or job.end_ns is None or abs(end - job.end_ns) <= _SAME_JOB_NS
            if near and job.ranks.isdisjoint(ranks):
                job.runs.append(run)
                job.ranks.update(ranks)
                break
        else:
            found.append(_Job([run], set(ranks), end))
    return [job.runs for job in found]


def rows_of(profile: Profile, table: str, runs: list[str]) -> pl.DataFrame:
    rows = profile.table(table)
    return rows if len(runs) == len(profile.runs) else rows.filter(pl.col("run").is_in(runs))


def _world_size(profile: Profile, runs: list[str]) -> int:
    stated = rows_of(profile, "facts", runs).filter(name="world_size")["value"]
    sizes = [*stated.cast(pl.Int32, strict=False), *rows_of(profile, "stalls", runs)["world_size"]]
    return min(max(filter(None, sizes), default=0), MOST_RANKS)


def _from_dumps(profile: Profile, runs: list[str]) -> Hang:
    calls, groups = (rows_of(profile, name, runs) for name in ("comm_calls", "comm_groups"))
    stacks = dict(_stacks(rows_of(profile, "stalls", runs)))
    dumps = Dumps(calls, groups, _world_size(profile, runs))
    waits = find_waits(dumps)
    blames = find_blames(dumps, waits, stacks)
    if any(stack.resumed for stack in stacks.values()):  # no job outlives the other causes
        blames = [blame for blame in blames if blame.cause == "never_arrived"]
    if stacks and not blames:
        blames = [_by_stacks(stacks)]
    return Hang(
        runs[0],
        max(dumps.world_size, max(stacks, default=0) + 1),
        ordered(dumps.ranks or stacks),
        waits,
        blames,
        last_calls(dumps),
        stacks,
        waited_ns=max((stack.idle_ns or 0 for stack in stacks.values()), default=None),
        from_dumps=bool(dumps.ranks),
    )


def _stacks(stalls: pl.DataFrame) -> Iterator[tuple[int, Stack]]:
    for (rank,), rows in stalls.drop_nulls("rank").sort("rank", "depth").group_by("rank"):
        known = rows.drop_nulls("file").select("file", "line", pl.col("function").fill_null(""))
        frames = [Frame(*row) for row in known.rows()]
        own = own_frame(frames)
        idle_ns, last_step, resumed = rows.select("idle_ns", "last_step", "resumed").row(0)
        innermost = frames[0].location if frames else None
        yield (
            rank,
            Stack(idle_ns, last_step, bool(resumed), own.location if own else None, innermost),
        )


def _by_stacks(stacks: dict[int, Stack]) -> Blame:
    """No collective is under way. At fault is who does not wait for a peer, or stands apart."""
    busy = {rank: stack.own for rank, stack in stacks.items() if not communicates(stack)}
    if not busy:
        note = "Every rank is inside torch.distributed, in a call that is in no dump."
        return Blame("undecidable", (), notes=(note,))
    [(usual, count)] = Counter(busy.values()).most_common(1)
    if len(busy) == len(stacks) and len(busy) > count > len(busy) / 2:
        busy = {rank: place for rank, place in busy.items() if place != usual}
    return Blame("stalled", ordered(busy))
