"""Predict what a change of one's own would gain."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import polars as pl

from stallmap.api.loading import Data, as_profile
from stallmap.model.errors import UsageError
from stallmap.model.finding import Basis
from stallmap.model.profile import Profile
from stallmap.model.units import listed
from stallmap.topics.replay.analysis import Replay, replay, replay_of
from stallmap.topics.replay.job.balancing import like_peers
from stallmap.topics.replay.job.speedups import graph_with_savings, sped_up

_MOST_TASKS = 2_000_000


@dataclass(frozen=True)
class WhatIf:
    """A prediction. `gain` is the share of the mean step saved, and negative for a slowdown."""

    run: str
    gain: float
    basis: Basis
    step_ns: int
    predicted_step_ns: int
    replay_error: float


def what_if(
    data: Data,
    *,
    faster: Mapping[str, float] | None = None,
    like_others: int | Iterable[int] = (),
    without: str | Iterable[str] = (),
    run: str | None = None,
) -> WhatIf:
    """Replay a run with all of the given changes at once.

    `faster` maps part of a name, or a regular expression, to how many times faster the kernels,
    operators or collectives with that name become. `like_others` lists ranks that become like
    their peers, and `without` kinds or causes of finding that are fixed. `run` chooses among
    several runs.
    """
    profile = _one_run(as_profile(data), run)
    found = _with_savings(profile, faster) if faster else profile.memo(replay)
    if found is None:
        raise UsageError(f"{profile.runs[0]} has no stretch of time to replay")
    job = found.job
    state = job.recorded
    unwanted = {without} if isinstance(without, str) else set(without)
    # A straggler is chosen with `like_others`, and a kind can have several causes.
    removable = [cause for cause in found.causes if cause.kind not in ("straggler", "startup")]
    known = dict.fromkeys(word for c in removable for word in (c.kind, c.name) if word)
    if unknown := unwanted - known.keys():
        raise UsageError(f"without takes {listed(known, 50)}, not {min(unknown)!r}")
    for cause in removable:
        if unwanted & {cause.kind, cause.name} and cause.applies(state, 0):
            state = cause.removed(state)
    for rank in [like_others] if isinstance(like_others, int) else like_others:
        state = like_peers(job, found.phases, state, _member(found, rank), loading=True)
    gain, step = job.gain(sped_up(job, state) if faster else state), job.recorded_steps.mean()
    return WhatIf(
        run=profile.runs[0],
        gain=gain,
        basis="bound" if job.doubt or not profile.has_timeline else "simulated",
        step_ns=round(step),
        predicted_step_ns=round(step * (1 - gain)),
        replay_error=job.error,
    )


def _one_run(profile: Profile, name: str | None) -> Profile:
    timed = list(dict.fromkeys(part.run for part in profile.ranks))
    if name is None and len(timed) > 1:
        raise UsageError(f"choose one of the runs with run=: {listed(timed, 10)}")
    if name is None and not timed:
        raise UsageError(f"there are no spans to replay in {listed(profile.runs)}")
    return profile.only(timed[0] if name is None else name)


def _member(found: Replay, rank: int) -> int:
    ranks = found.job.ranks
    if rank not in ranks:
        raise UsageError(f"rank {rank} is not in the replay, which has {listed(ranks)}")
    if not found.phases.peers(ranks.index(rank)).any():
        raise UsageError(f"no other recorded rank does the same work as rank {rank}")
    return ranks.index(rank)


def _with_savings(run: Profile, factors: Mapping[str, float]) -> Replay | None:
    for pattern, factor in factors.items():
        if not (pattern and isinstance(factor, int | float) and factor > 0):
            raise UsageError(
                f"faster needs a name and a factor above 0, not {pattern!r}: {factor!r}"
            )
    # One kernel's speed can move the critical path within a block, so blocks are kept small.
    block_size = max(1, math.ceil(sum(part.rows for part in run.ranks) / _MOST_TASKS))
    stacks: dict[str, list[pl.DataFrame]] = {}
    for part in run.ranks:
        origin = {"run": pl.lit(part.run), "rank": pl.lit(part.rank, pl.Int32)}
        for name, table in graph_with_savings(run.trace(part), factors, block_size).items():
            stacks.setdefault(name, []).append(table.with_columns(**origin))
    if not stacks:
        return None
    tables = {name: pl.concat(parts) for name, parts in stacks.items()}
    matched = set(tables["matches"].filter(pl.col("spans") > 0)["pattern"])
    if missing := [repr(pattern) for pattern in factors if pattern not in matched]:
        raise UsageError(f"no span's name matches {listed(missing)}; `Profile.ops` lists the names")
    return replay_of(run, tables)
