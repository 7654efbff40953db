"""Which readings are one run, and what each run is called."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from stallmap.io.text import printable_path
from stallmap.model.notice import Notice
from stallmap.model.reading import APART_NS, Reading
from stallmap.model.units import counted, duration

_SAME_START_NS = 10 * 10**9
"""How far apart the ranks of one job may begin recording, by their own clocks."""
_LOCKSTEP = 0.1
_SLASH = "\ue000"
"""Stands for a separator inside a stated name, which is never shortened."""


@dataclass
class Run:
    readings: list[Reading] = field(default_factory=list)
    claims: dict[tuple[str, int | None], str] = field(default_factory=dict)
    """The file that fills each table for each rank."""

    @cached_property
    def opening(self) -> tuple[object, int] | None:
        """For some of a job's ranks: what the others would have in common, and when it starts."""
        ranks = {rank for _, rank in self.claims}
        for reading in self.readings:
            steps, size = reading.tables.get("steps"), reading.facts.get("world_size")
            partial = len(ranks) < (size or 0) and None not in ranks
            if partial and reading.job and reading.ranks and steps is not None and steps.height:
                step, start = steps["step"][0], steps["start_ns"][0]
                return None if start is None else ((reading.job, size, step), start)
        return None

    def wanted_name(self) -> str:
        first = self.readings[0]
        if first.run:
            return f"{os.path.dirname(first.source)}{os.sep}{first.run.replace(os.sep, _SLASH)}"
        sources = {os.path.abspath(reading.source) for reading in self.readings}
        name = os.path.commonpath(sources) if len(sources) > 1 else first.source
        return name if first.part is None else f"{name}#{first.part}"


def group_runs(readings: Sequence[Reading], warn: Callable[[Notice], None]) -> list[Run]:
    runs: list[Run] = []
    jobs: dict[tuple[str, str | None], list[Run]] = {}
    clashes: list[str] = []
    by_source: dict[str, Run] = {}
    traced = {os.path.dirname(r.source): r.job for r in reversed(readings) if r.ranks and r.job}
    timed = [r.source for r in readings if r.ranks and not r.companion]
    counts = Counter(map(os.path.dirname, timed))
    lone = {os.path.dirname(path): path for path in timed if counts[os.path.dirname(path)] == 1}
    for reading in sorted(readings, key=lambda reading: reading.companion):
        folder = os.path.dirname(reading.source)
        beside = by_source.get(reading.source) or by_source.get(lone.get(folder, ""))
        if reading.companion and beside:
            beside.readings.append(reading)
            continue
        job = traced.get(folder, "companions") if reading.companion else reading.job
        candidates = [] if job is None else jobs.setdefault((folder, job), [])
        claims = _claims(reading)
        free = [run for run in candidates if run.claims.keys().isdisjoint(claims)]
        doubts = [_doubt(run.readings[0], reading) for run in free]
        fitting = [run for run, doubt in zip(free, doubts, strict=True) if doubt is None]
        run = min(fitting, key=lambda run: _distance(run.readings[0], reading), default=None)
        if run is None:
            if free:
                clashes.append(f"{free[0].readings[0].source} and {reading.source} {doubts[0]}")
            elif candidates and reading.rank is not None:
                first = next(filter(None, map(candidates[0].claims.get, claims)))
                clashes.append(f"{first} and {reading.source} both claim rank {reading.rank}")
            run = Run()
            runs.append(run)
            candidates.append(run)
        run.readings.append(reading)
        run.claims |= claims
        by_source[reading.source] = run
    if clashes:
        more = f", as do {counted(len(clashes) - 1, 'more pair')}" if len(clashes) > 1 else ""
        warn(Notice(f"{clashes[0]}{more}; they are analysed as separate runs"))
    return _across_folders(runs)


def _doubt(first: Reading, other: Reading) -> str | None:
    """Why two files are not ranks of one job."""
    if not (first.ranks and other.ranks):
        return None
    sizes = [reading.facts.get("world_size") for reading in (first, other)]
    if all(sizes) and sizes[0] != sizes[1]:
        return f"state world sizes of {sizes[0]} and {sizes[1]}"
    gap = _distance(first, other)
    if first.period and other.period:
        length = max(end - start for start, end in (first.period, other.period))
        if gap > max(APART_NS, length) and not _in_lockstep(first, other):
            return f"were recorded {duration(gap)} apart, and their steps do not agree"
    return None


def _distance(first: Reading, other: Reading) -> int:
    return abs(first.period[0] - other.period[0]) if first.period and other.period else 0


def _in_lockstep(*readings: Reading) -> bool:
    """Whatever their clocks say, ranks that meet in collectives take equally long for their steps.

    Ranks begin to record at different moments, so the first step does not count.
    """
    if not all(reading.tables.get("collectives", pl.DataFrame()).height for reading in readings):
        return False
    first, other = (reading.tables["steps"].select("step", "duration_ns") for reading in readings)
    both = first.join(other, on="step").drop_nulls().sort("step")
    own, others = both.slice(int(both.height > 1)).drop("step").sum().row(0)
    return bool(both.height and abs(own - others) <= _LOCKSTEP * own)


def _claims(reading: Reading) -> dict[tuple[str, int | None], str]:
    ranked = reading.rank is not None or "spans" in reading.tables
    return {(table, reading.rank): reading.source for table in reading.tables if ranked}


def _across_folders(runs: Sequence[Run]) -> list[Run]:
    """Join the parts of a job that has a folder for each host or rank."""
    kept: list[Run] = []
    jobs: dict[object, list[tuple[int, Run]]] = {}
    for run in runs:
        if run.opening is None:
            kept.append(run)
            continue
        job, start = run.opening
        fitting = [
            (abs(start - other_start), place)
            for place, (other_start, other) in enumerate(jobs.setdefault(job, []))
            if abs(start - other_start) <= _SAME_START_NS
            and other.claims.keys().isdisjoint(run.claims)
        ]
        if fitting:
            nearest = jobs[job][min(fitting)[1]][1]
            nearest.readings += run.readings
            nearest.claims |= run.claims
        else:
            jobs[job].append((start, run))
            kept.append(run)
    return kept


def run_names(runs: Sequence[Run]) -> list[str]:
    """The shortest end of each run's path that tells the runs apart."""
    paths = [os.path.abspath(run.wanted_name()).split(os.sep) for run in runs]
    names = [path[-1] for path in paths]
    for depth in range(2, max(map(len, paths), default=0)):
        owners: dict[str, set[tuple[str, ...]]] = {}
        for name, path in zip(names, paths, strict=True):
            owners.setdefault(name, set()).add(tuple(path))
        names = [
            "/".join(path[-depth:]) if len(owners[name]) > 1 else name
            for name, path in zip(names, paths, strict=True)
        ]
    names = [printable_path(name).replace(_SLASH, os.sep) for name in names]
    seen: Counter[str] = Counter()
    for index, name in enumerate(names):
        seen[name] += 1
        names[index] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return names
