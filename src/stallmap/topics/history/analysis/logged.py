"""A run's one series of steps, and which of them stand for it."""

import numpy as np
import polars as pl

from stallmap.model.profile import Profile
from stallmap.model.statistics import Floats
from stallmap.timeline.steady import warm_up_steps

_STEP, _STEPS, _STEP_NS, _END = (pl.col(name) for name in ("step", "steps", "step_ns", "end_ns"))
_FIRST = pl.col("attempt").diff().fill_null(1) != 0
_AROUND_PROFILER = 2
"""Steps on each side of the profiled ones, in which it warms up and writes its trace."""


def logged_steps(run: Profile) -> pl.DataFrame:
    """A recording's own steps count before a log's: they know the profiler."""
    rows = run.stored("history").drop_nulls(["attempt", "step", "steps", "timed_steps"])
    rows = rows.filter(_STEPS > 0, pl.col("timed_steps") > 0)
    profiled = rows.filter("profiled")["step"].unique().sort()
    if rows["profiled"].count():
        rows = rows.drop_nulls("profiled")
        rows = max(rows.sort("rank", maintain_order=True).partition_by("rank", "source"), key=len)
    else:
        rows = rows.sort("attempt", maintain_order=True)
    return _marked(rows.drop("run", "source"), profiled)


def _marked(rows: pl.DataFrame, profiled: pl.Series) -> pl.DataFrame:
    """Adds which rows are `warming` up and which `steady`, and the pauses that the log times."""
    near = [profiled + apart for apart in range(-_AROUND_PROFILER, _AROUND_PROFILER + 1)]
    rows = rows.with_columns(
        pl.when(_STEP_NS.is_between(1, 1e18)).then(_STEP_NS).alias("step_ns"),
        line=pl.int_range(pl.len()),
        disturbed=_STEP.is_in(pl.concat(near).implode()),
        since_profiled=np.searchsorted(profiled.to_numpy(), rows["step"].to_numpy()),
    )
    warming = [_warming(part["step_ns"].to_numpy()) for part in rows.partition_by("attempt")]
    rows = rows.with_columns(warming=np.concatenate([np.zeros(0, bool), *warming]))
    spent = _STEP_NS * _STEPS
    gap: pl.Expr = pl.when(~_FIRST).then(_END.diff() - _STEP_NS * pl.col("timed_steps"))
    gap -= (_STEPS - pl.col("timed_steps")) * _STEP_NS.median()
    # Some programs stop their timer for evaluations and checkpoints, which the clock still shows.
    agrees = (gap.abs() / spent).median() < 0.5
    stated = pl.col("evaluation_ns").fill_null(0)
    inside = pl.when(stated < _STEP_NS * pl.col("timed_steps")).then(stated).otherwise(0)
    outside = pl.when(agrees, gap > pl.max_horizontal(2e9, 0.2 * spent, 10 * gap.abs().median()))
    return rows.with_columns(
        steady=~pl.col("warming") & ~pl.col("disturbed") & _STEP_NS.is_not_null(),
        warming=pl.col("warming") & ~pl.col("disturbed"),
        inside_ns=inside,
        outside_ns=outside.then(gap).otherwise(stated - inside),
    )


def _warming(times: Floats) -> np.ndarray:
    """An attempt's first row holds start-up and compilation, unless it is the only one."""
    later = times[1:]
    known = np.isfinite(later)
    count = 1 + warm_up_steps(np.where(known, later, np.median(later[known]))) if known.any() else 0
    return np.arange(len(times)) < count
