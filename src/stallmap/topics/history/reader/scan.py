"""What any kind of log is reduced to first, and how a very long one is kept small."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stallmap.io import long_logs
from stallmap.io.source import Source
from stallmap.model.statistics import Floats
from stallmap.model.tables.facts import Facts
from stallmap.topics.history.schema import MENTIONS

MOST_RECORDS = 100_000
LEAST_RECORDS = 3
FLAGS = (*MENTIONS, "resumed")
_USUAL_COMPRESSION = 10
_THREADS = min(2, pl.thread_pool_size())


class LogFacts(Facts, total=False):
    log_dialect: str
    log_omits: str | None
    """What its times leave out."""
    log_tick_ns: int | None
    """The resolution of its clock, where that is coarse."""
    log_start_ns: int | None
    """The first time stamp, on the clock of `end_ns`."""
    log_tail_ns: int | None
    """How long the log goes on after its last step."""
    log_setup: str | None
    """The longest timer before the first step: its nanoseconds, a space and its name."""


@dataclass
class Scan:
    """`rows` has `step`, and one or more of `own_ns` (a step's stated time), `elapsed_ns` (since
    training began) and `end_ns`. It may have `total`, `epoch`, `resumed`, `bar`, and any mention,
    timer and rate of the table. Rows are in the file's order, with repeats.
    """

    rows: pl.DataFrame
    facts: LogFacts
    averaged: bool = True
    last_ns: int | None = None
    """The log's last time stamp."""
    damaged: int = 0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Block:
    data: bytes
    index: int
    share: float
    """Of the whole log, about."""


def each_block(
    source: Source, size: int, convert: Callable[[Block], Scan], progress: Callable[[float], None]
) -> Iterator[Scan]:
    """In order. Polars lets go of the interpreter, so a few are converted at once."""
    expected, seen = source.size * (1 if source.plain_path else _USUAL_COMPRESSION), 0
    waiting: deque[Future[Scan]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for index, data in enumerate(long_logs.blocks(source, size)):
            seen += len(data)
            alone = index == 0 and len(data) < size // 2
            share = 1 if alone else len(data) / max(expected, seen)
            waiting.append(pool.submit(convert, Block(data, index, share)))
            if len(waiting) > _THREADS:
                yield waiting.popleft().result()
                progress(min(1, seen / expected))
        yield from (future.result() for future in waiting)


def clock_of(rows: pl.DataFrame) -> str:
    return next(name for name in ("own_ns", "elapsed_ns", "end_ns") if name in rows.columns)


def keep(rows: pl.DataFrame, kept: pl.Expr) -> pl.DataFrame:
    """What the dropped rows mention passes to the next that stays."""
    said = [name for name in (*FLAGS, "evaluation_ns") if name in rows.columns]
    sums = rows.with_columns(pl.col(said).cast(pl.Float64).fill_null(0).cum_sum(), kept=kept)
    since = {name: pl.col(name) - pl.col(name).shift(fill_value=0) for name in said}
    return sums.filter("kept").with_columns(
        (value > 0 if name in FLAGS else pl.when(value > 0).then(value)).alias(name)
        for name, value in since.items()
    )


def quota_of(share: float) -> int:
    return max(16, int(MOST_RECORDS * share))


def slowest(pace: Floats, stride: int) -> NDArray[np.bool_]:
    """Those that stand out, but no more than a quarter as many as one in `stride`."""
    slow = pace > 1.1 * np.median(pace[:: max(1, len(pace) // 500)])
    if (count := int(slow.sum())) > (most := max(1, len(pace) // stride // 4)):
        slow &= pace >= np.partition(pace[slow], count - most)[count - most]
    return np.asarray(slow)


def thinned(rows: pl.DataFrame, share: float) -> pl.DataFrame:
    """Rows within about that share of `MOST_RECORDS`, each standing for those dropped before it.

    The slowest rows stay as they are, and so do those around any break in the count of steps.
    """
    if rows.height <= 2 * (quota := quota_of(share)):
        return rows
    rows = rows.filter(pl.col("step").diff().fill_null(1) != 0)
    if (factor := math.ceil(rows.height / quota)) == 1:
        return rows
    steps = np.diff(rows["step"].to_numpy(), prepend=np.iinfo(np.int32).max).astype(np.float64)
    stated = "own_ns" in rows.columns
    times = rows[clock_of(rows)]
    spent = times.to_numpy() * steps if stated else times.diff().fill_null(0).to_numpy()
    pace = spent / np.maximum(steps, 1)
    odd = (steps <= 0) | (pace < 0) | slowest(pace, factor)
    if "total" in rows.columns:
        odd |= rows["total"].diff().fill_null(0).to_numpy() != 0
    kept = odd | np.append(odd[1:], True)
    kept[::factor] = True
    at = np.flatnonzero(kept)
    if not stated:
        return rows[at]
    starts = np.append(0, at[:-1] + 1)
    merged = np.add.reduceat(spent, starts) / np.add.reduceat(steps, starts)
    return rows[at].with_columns(own_ns=np.where(at == starts, times.to_numpy()[at], merged))
