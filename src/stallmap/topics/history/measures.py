"""Training logs, as `compare` times them."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stallmap.model.measure import PARTS, InputKind, Measure, Series, as_parts
from stallmap.model.profile import Profile
from stallmap.model.statistics import Floats
from stallmap.topics.history.analysis import history
from stallmap.topics.history.schema import TIMERS


def step_series(name: str, run: Profile) -> list[Series]:
    """A pause with a beat is no noise, so its cost is spread over all steps."""
    if (steps := run.memo(history)) is None:
        return []
    rows, counts = steps.rows, steps.rows["steps"].to_numpy()
    times = rows["calm_ns"].to_numpy().copy()
    parts: dict[tuple[str, str], Floats] = {}
    for pause in steps.pauses:
        cost = np.full(rows.height, pause.total_ns / counts.sum() if pause.every else 0.0)
        if not pause.every:
            cost[pause.rows["place"].to_numpy()] = pause.rows["extra_ns"] / pause.rows["steps"]
        times += cost
        parts["pause", pause.cause] = parts.get(("pause", pause.cause), 0) + cost
    for column, label in TIMERS.items():
        timer = rows.select(pl.when("calm").then(column).forward_fill().backward_fill()).to_series()
        if timer.count():
            parts["timer", label] = timer.to_numpy()
    frames = [
        pl.DataFrame(
            {"kind": kind, "name": label, "time_ns": _evenly(values, counts)}
        ).with_row_index("position")
        for (kind, label), values in parts.items()
    ]
    made_of = as_parts(pl.concat(frames)) if frames else PARTS.to_frame()
    return [Series(name, _evenly(times, counts), made_of, warm_up=0)]


def _evenly(values: Floats, counts: NDArray[np.int64]) -> Floats:
    """As many means, over equal numbers of steps, since lines may stand for unequal ones."""
    edges, sums = (np.append(0, np.cumsum(part)) for part in (counts, values * counts))
    even = np.linspace(0, edges[-1], len(edges))
    return np.asarray(np.diff(np.interp(even, edges, sums)) / np.diff(even))


KIND = InputKind(
    "training log",
    lambda run: run.memo(history) is not None,
    [Measure("step time", "logged step", step_series)],
)
