"""Computation against communication, for each iteration and each step."""

import numpy as np
import polars as pl

from stallmap.model.columns import NONE, filled, frame_of, known, rows_at
from stallmap.model.profile import Profile
from stallmap.model.tables.spans import SCHEMA
from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline import breakdown
from stallmap.timeline.groups import grouped
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.occupancy import Occupancy
from stallmap.timeline.span_arrays import Rows, SpanArrays, span_arrays

_TIMES = ("compute_ns", "comm_ns", "comm_exposed_ns")
_KEYS = {"step": ("step",), "iteration": ("step", "iteration")}
_NOTHING = {
    keys: pl.DataFrame(
        schema={key: SCHEMA[key] for key in keys} | dict.fromkeys(("spans", *_TIMES), pl.Int64())
    )
    for keys in _KEYS.values()
}


def balance(run: Profile, key: str) -> pl.DataFrame:
    """By `step`, with its `wall_ns`, or by `iteration`. Times are means over a rank's devices."""
    labelled = run.reduce(by_label)[key].drop("run")
    if key != "step":
        return labelled
    steps, on = run.steps.select("rank", "step", wall_ns="duration_ns"), ("rank", "step")
    if (windows := breakdown.steps(run)).height:
        means = _mean(*_TIMES), _mean("span_ns").alias("wall_ns")
        steps, labelled = windows.group_by(on).agg(means), labelled.drop(_TIMES)
    return labelled.join(steps, on=on, how="left", nulls_equal=True)


@reducer("balance")
def by_label(trace: Trace) -> Reduced:
    spans = trace.memo(span_arrays)
    # Many traces have no collectives, and need no pass over their spans.
    work = np.flatnonzero(spans.of_kind("compute", "comm") if trace.collectives.height else [])
    return {name: _measured(spans, work, keys) for name, keys in _KEYS.items()}


def _measured(spans: SpanArrays, rows: Rows, keys: tuple[str, ...]) -> pl.DataFrame:
    """Iterations can interleave, so each is moved to a time of its own, and measured there."""
    for key in keys:
        rows = rows[known(spans.frame[key])[rows]]
    if not len(rows):
        return _NOTHING[keys]
    values = [filled(own, NONE) for own in rows_at(spans.frame, rows, *keys, "device")]
    group, example = grouped(*values)
    start, end = spans.start[rows], spans.end[rows]
    first, last = start[example], end[example]
    np.minimum.at(first, group, start)
    np.maximum.at(last, group, end)
    until = np.cumsum(last - first)
    shift = (until - last)[group]
    start, end, is_comm = start + shift, end + shift, spans.of_kind("comm")[rows]
    compute, comm = (Intervals.of(start[own], end[own]) for own in (~is_comm, is_comm))
    times = Occupancy(0, 0, compute, comm, Intervals.of(), {}).measure(
        until - (last - first), until
    )
    label, one = grouped(*(own[example] for own in values[:-1]))
    means = {name: np.bincount(label, times[name]) / np.bincount(label) for name in _TIMES}
    return frame_of(
        **{key: own[example[one]] for key, own in zip(keys, values, strict=False)},
        spans=np.bincount(label[group]),
        **{name: np.rint(mean).astype(np.int64) for name, mean in means.items()},
    )


def _mean(*columns: str) -> pl.Expr:
    return pl.col(columns).mean().round().cast(pl.Int64)
