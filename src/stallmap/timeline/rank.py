"""The reducer: one rank's time by device, by step and by cause of idling."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline import occupancy, sites
from stallmap.timeline.host import Host
from stallmap.timeline.intervals import Intervals, Times
from stallmap.timeline.launches import count_launches
from stallmap.timeline.occupancy import MEASURES, Occupancy
from stallmap.timeline.span_arrays import NONE, SpanArrays
from stallmap.timeline.windows import device_windows, host_windows

_MEASURED = dict.fromkeys(("start_ns", *MEASURES), pl.Int64())
_SCHEMAS = {
    "whole": pl.Schema({"device": pl.Int32(), **_MEASURED}),
    "steps": pl.Schema({"device": pl.Int32(), "step": pl.Int64(), **_MEASURED}),
    "sites": pl.Schema({"device": pl.Int32(), **sites.SCHEMA}),
}


@reducer("timeline", needs_times=True)
def reduce_rank(trace: Trace) -> Reduced:
    """`whole`, `steps` and `sites` for each device, or for the training thread without any.

    `coverage` is one row for the rank.
    """
    parts = {name: [pl.DataFrame(schema=schema)] for name, schema in _SCHEMAS.items()}
    host = Host(SpanArrays(trace.spans))
    steps, places = host_windows(trace.steps), sites.Sites(host)
    stalled = span = 0
    for device, occupied, (starts, ends) in _workers(host, steps):
        stalled, span = stalled + occupied.stalled_ns(), span + occupied.last_ns - occupied.first_ns
        judged = Intervals.of(starts, ends) or Intervals.of([occupied.first_ns], [occupied.last_ns])
        # The whole recording is measured as one more window, ahead of the steps.
        starts, ends = np.append(occupied.first_ns, starts), np.append(occupied.last_ns, ends)
        measures = occupied.measure(starts, ends)
        columns = {"step": np.append(0, steps[0]), "start_ns": starts, **measures}
        rows = pl.DataFrame({"device": [device] * len(starts), **columns}, _SCHEMAS["steps"])
        parts["whole"].append(rows.head(1).drop("step"))
        parts["steps"].append(rows.slice(1))
        charged = places.charge(occupied.starved(judged))
        parts["sites"].append(charged.select(pl.lit(device, pl.Int32).alias("device"), pl.all()))
    found = {name: pl.concat(frames, rechunk=True) for name, frames in parts.items()}
    counts = {**count_launches(host.spans), "stalled_ns": stalled, "span_ns": span}
    return {**found, "coverage": pl.DataFrame([counts])}


def _workers(
    host: Host, steps: tuple[Times, Times, Times]
) -> Iterator[tuple[int | None, Occupancy, tuple[Times, Times]]]:
    spans = host.spans
    work = spans.work
    if not len(work):
        if spans.on_host.any():
            yield None, occupancy.of_host(host), steps[1:]
        return
    devices = spans.frame["device"].gather(work).fill_null(NONE).to_numpy()
    calls = spans.calls
    for device in np.unique(devices):
        own = work[devices == device], calls[devices == device]
        yield int(device), occupancy.of_device(host, *own), device_windows(spans, *own, steps)
