"""From a log's step lines, with their repeats and resets, to rows of `history`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from stallmap.topics.history.reader.scan import FLAGS, LEAST_RECORDS, Scan, clock_of, keep
from stallmap.topics.history.schema import SCHEMA

_STEP, _ATTEMPT, _TOTAL = pl.col("step"), pl.col("attempt"), pl.col("total")
_SECOND = 10**9
_LONGEST_TAIL_NS = 6 * 3600 * _SECOND
_MOST_STEP, _MOST_NS = 2**40, 2.0**62
_FINE_TICKS, _MERGED_TICKS = 4, 10
_TIMER_RESET_STEPS = 20
"""Benchmarks start their clock again after warm-up. Later, that is a new process."""


def jobs(scan: Scan) -> Iterator[Scan]:
    """Each job in a log, with `rows` as the table. A job that ran to its end is not restarted."""
    rows = scan.rows.with_columns(
        *(pl.lit(None, pl.Int64).alias(n) for n in ("total", "end_ns") if n not in scan.rows),
        *(pl.lit(False).alias(name) for name in FLAGS if name not in scan.rows),
    )
    rows = rows.filter(_STEP.is_between(0, _MOST_STEP), pl.col(clock_of(rows)).abs() < _MOST_NS)
    if "bar" in rows.columns:
        rows = _training_bar(rows)
    if rows.height < LEAST_RECORDS - 1:
        return
    rows = _with_attempts(_through_epochs(rows))
    finished = (_STEP.cum_max().over("attempt") >= _TOTAL).shift().fill_null(False)
    anew = (_ATTEMPT.diff() > 0) & finished & (2 * _interval(rows) >= _STEP)
    parts = rows.with_columns(job=anew.fill_null(False).cum_sum()).partition_by("job")
    for index, part in enumerate(parts):
        facts = scan.facts | {"log_start_ns": None, "log_setup": None} if index else scan.facts
        last_ns = scan.last_ns if index == len(parts) - 1 else None
        yield _table(replace(scan, rows=part, facts=facts, last_ns=last_ns))


def _interval(rows: pl.DataFrame) -> int:
    rises = rows["step"].diff().filter(rows["step"].diff() > 0)
    return int(np.median(rises.to_numpy())) if len(rises) else 1


def _training_bar(rows: pl.DataFrame) -> pl.DataFrame:
    """Of the bars that run about as long as any, that with the most steps."""
    elapsed = pl.col("elapsed_ns")
    bars = (
        rows.filter(pl.col("bar").is_null())
        .group_by("total")
        .agg(time=elapsed.diff().clip(0).sum(), count=(_STEP.diff() > 0).sum())
        .filter(pl.col("time") >= pl.col("time").max() * 0.6)
    )
    training = pl.col("bar").is_null() & (bars.sort("count", "total")["total"].last() == _TOTAL)
    rows = rows.with_columns(training=training.fill_null(False))
    # An outer bar, of epochs, moves once between two steps. An evaluation's moves many times.
    inner = ~pl.col("training") & (_STEP.diff() > 0) & (_TOTAL.diff() == 0)
    rows = rows.with_columns(evaluation=pl.col("evaluation") | inner.fill_null(False))
    rows = keep(rows, pl.col("training"))
    return keep(rows, _STEP > 0)


def _through_epochs(rows: pl.DataFrame) -> pl.DataFrame:
    """Steps that are counted within each epoch, as one count."""
    back = (_STEP.diff() < 0).fill_null(False)
    turn = back & (_STEP.shift() >= 0.9 * _TOTAL).fill_null(False) if "bar" in rows else None
    if "epoch" in rows.columns and rows["epoch"].count():
        turn = back & (pl.col("epoch").forward_fill().diff() > 0).fill_null(False)
    if turn is None and _in_equal_laps(rows):
        turn = back
    if turn is None:
        return rows
    # Counted from 0, an epoch has one step more than its last number.
    length = pl.coalesce(_TOTAL.shift(), _STEP.shift() + (_STEP == 0) * _interval(rows))
    offset = pl.when(turn).then(length).otherwise(0).cum_sum()
    return rows.with_columns(
        step=_STEP + offset, total=pl.when(~turn.any()).then(_TOTAL), turn=turn
    )


def _in_equal_laps(rows: pl.DataFrame) -> bool:
    """Crashes do not all happen at the last step, so these are epochs that are not named."""
    back = _STEP.diff() < 0
    lap = (_STEP.shift() == _STEP.max()) & (_STEP.min() == _STEP) & _TOTAL.is_null()
    onward = (pl.col("end_ns").diff() >= 0).fill_null(True)
    repeated = (back.sum() > 1) | (_STEP.last() == _STEP.max())
    return bool(rows.select(back.any() & (lap & onward).filter(back).all() & repeated).item())


def _with_attempts(rows: pl.DataFrame) -> pl.DataFrame:
    """A step that goes back is a restart, unless it is another rank's line that came late."""
    rise, interval = _STEP.diff(), _interval(rows)
    clock = pl.col("end_ns").diff()
    usual = clock.filter(rise > 0).median()
    repeated = rows["step"].is_duplicated().sum() > 0.9 * rows.height
    buffered = repeated & ((rise < 0).sum() > 2) & (_STEP.filter(rise < 0).n_unique() > 2)
    late = (rise >= -2 * interval) & repeated | buffered
    echo = pl.coalesce(clock.abs() <= usual, late) | (repeated & (clock < 0).fill_null(False))
    restart = (rise < 0) & ~echo
    if "own_ns" in rows.columns:
        slow = pl.col("own_ns") > 2 * pl.col("own_ns").median()
        restart |= pl.col("resumed") & (rise >= 0) & (slow | (clock > 2 * usual))
    elif "elapsed_ns" in rows.columns:
        elapsed = pl.col("elapsed_ns")
        reset = (elapsed < elapsed.shift() / 2) & (rise > 0) & (_STEP > _TIMER_RESET_STEPS)
        restart |= reset & ~pl.col("turn") if "turn" in rows.columns else reset
    else:
        restart |= pl.col("resumed") & (rise >= 0) & (clock > 2 * usual)
    return rows.with_columns(attempt=restart.fill_null(False).cum_sum().cast(pl.Int32))


def _table(scan: Scan) -> Scan:
    every, clock = scan.rows, clock_of(scan.rows)
    rows = keep(every, (_STEP.cum_max().shift().over("attempt") < _STEP).fill_null(True))
    tail = 0
    if clock == "elapsed_ns":  # a bar is drawn again when the job ends
        tail = int(every[clock][-1] - rows[clock][-1])
    if scan.last_ns and rows["end_ns"][-1]:
        tail = scan.last_ns - rows["end_ns"][-1]
    ticks = clock != "own_ns" and (rows[clock] % _SECOND == 0).all()
    if ticks:
        rows = _coarsened(rows, pl.col(clock))
    first, interval = pl.col("attempt").diff().fill_null(1) > 0, _interval(rows)
    steps = pl.when(first).then(_STEP.clip(1, interval)).otherwise(_STEP.diff())
    spent: pl.Expr = pl.when(~first).then(pl.col(clock).diff())
    if clock == "elapsed_ns":
        spent = pl.when(spent >= 0).then(spent).otherwise(clock)
    step_ns = pl.col(clock) if clock == "own_ns" else spent / steps
    rows = rows.with_columns(
        attempt=_ATTEMPT - _ATTEMPT.min(),
        steps=steps,
        timed_steps=steps if scan.averaged else pl.lit(1),
        step_ns=pl.when(step_ns > 0).then(step_ns),
    )
    facts = scan.facts | {
        "log_tick_ns": _SECOND if ticks else None,
        "log_tail_ns": tail if 0 < tail < _LONGEST_TAIL_NS else None,
    }
    return replace(scan, rows=rows.select(n for n in SCHEMA if n in rows.columns), facts=facts)


def _coarsened(rows: pl.DataFrame, clock: pl.Expr) -> pl.DataFrame:
    """Whole seconds cannot time quick steps, so rows are joined until they span several."""
    passed = clock.diff()
    usual, total = rows.select(passed.median(), total=passed.clip(0).sum()).row(0)
    if usual is None or usual >= _FINE_TICKS * _SECOND:
        return rows
    window = min(max(total // 30 // _SECOND, 1), _MERGED_TICKS) * _SECOND
    odd = (passed > usual + 2 * _SECOND) | (passed < 0) | (_ATTEMPT.diff() > 0)
    # The first row of a new second is the one whose time is known best.
    turns = (clock // window).diff() != 0
    rows = keep(rows, (turns | odd | odd.shift(-1)).fill_null(True))
    ends = (_ATTEMPT.diff() != 0) | (_ATTEMPT.diff(-1) != 0)
    return keep(rows, ((passed != 0) | ends).fill_null(True))
