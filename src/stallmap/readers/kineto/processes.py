"""Take apart a file into which the traces of several ranks were merged."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.readers.kineto.columns import Signature
from stallmap.readers.timeline.events import NONE, Mask, Numbers

_OPERATORS = ("cpu_op", "operator")
_CALLS = ("cuda_runtime", "cuda_driver", "runtime")
_STEP = ("ProfilerStep#", "Optimizer.step#")
_RANK = re.compile(r"rank[ _:=#-]{0,2}(\d{1,7})(?!\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Process:
    rank: int | None
    rows: Mask
    """Its spans, among the file's timed events."""
    pids: tuple[str, ...]


def split(
    events: pl.DataFrame,
    kept: Mask,
    signature: Numbers,
    signatures: Sequence[Signature],
    titles: Mapping[tuple[str, str | None], str],
) -> list[Process]:
    """The ranks of a merged file, and none for the trace of one process."""
    pids = _training_processes(signatures)
    if len(pids) < 2:
        return []
    codes = {pid: code for code, pid in enumerate(pids)}
    origin = np.array([codes.setdefault(str(own.pid), len(codes)) for own in signatures])[signature]
    on_device = events["device"].is_not_null().to_numpy()
    own = np.where((origin < len(pids)) & ~on_device, origin, NONE)
    work = kept & on_device
    owner = _by_position(own, work)
    if owner is None:
        owner = _by_correlation(events.with_columns(origin=origin, own=own), len(codes))[origin]
    owner = np.where(own == NONE, owner, own)
    parts = {pid: kept & (owner == code) for code, pid in enumerate(pids)}
    parts = {pid: rows for pid, rows in parts.items() if rows.any()}
    stated = [_RANK.search(f"{pid} {titles.get((pid, None), '')}") for pid in parts]
    ranks = [int(match[1]) for match in stated if match]
    if len(set(ranks)) < len(parts):
        devices = [events["device"].filter(rows).min() or 0 for rows in parts.values()]
        ranks = np.argsort(np.argsort(np.array(devices), kind="stable")).tolist()
    found = [Process(rank, parts[pid], (pid,)) for rank, pid in zip(ranks, parts, strict=True)]
    return sorted(found, key=lambda process: process.rank or 0)


def _training_processes(signatures: Sequence[Signature]) -> list[str]:
    """Those that run operators, and call the device or mark steps. Loader workers do neither."""
    working, training = {}, set()
    for own in signatures:
        if own.cat == "python_function":
            continue
        if (category := own.cat.lower()) in _OPERATORS:
            working[str(own.pid)] = True
        if category in _CALLS or own.name.startswith(_STEP):
            training.add(str(own.pid))
    return [pid for pid in working if pid in training]


def _by_position(own: Numbers, work: Mask) -> Numbers | None:
    """For traces that were joined end to end, where each has its host's events first."""
    rows = np.flatnonzero(own != NONE)
    firsts = rows[np.diff(own[rows], prepend=NONE) != 0]
    if len(firsts) != own.max() + 1:
        return None
    block = np.searchsorted(firsts, np.arange(len(own)), side="right") - 1
    owner: Numbers = own[firsts][block.clip(min=0)]
    return owner if not work.any() or len(np.unique(owner[work])) == len(firsts) else None


def _by_correlation(events: pl.DataFrame, origins: int) -> Numbers:
    """For each `origin`, the process whose calls precede most of its work that has their ids.

    Ranks count alike, so several can fit. Each device then takes the first that has the fewest.
    """
    linked = events.filter(pl.col("correlation") >= 0)
    calls = linked.filter(pl.col("own") != NONE).select("correlation", "own", called="start_ns")
    work = linked.filter(pl.col("device").is_not_null()).select("origin", "correlation", "start_ns")
    owner, devices = np.zeros(origins, np.int64), np.zeros(origins, np.int64)
    for (origin,), rows in sorted(work.partition_by("origin", as_dict=True).items()):
        fitting = rows.join(calls, on="correlation").filter(pl.col("called") <= pl.col("start_ns"))
        if fitting.height:
            votes = np.bincount(fitting["own"].to_numpy())
            best = np.flatnonzero(votes == votes.max())
            owner[origin] = best[np.argmin(devices[best])]
            devices[owner[origin]] += 1
    return owner
