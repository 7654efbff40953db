"""Put right what no device can do: run work before its launch, or two things on one stream."""

from collections.abc import Iterator

import numpy as np

from stallmap.model.notice import Notice
from stallmap.model.statistics import Floats
from stallmap.model.units import counted, duration, shorten
from stallmap.readers.timeline.events import NONE, Events, Mask, Numbers

TOLERANCE_NS = 100_000
"""The clocks of a host and its device commonly disagree by less than this."""
LATENCY_NS = 10_000
"""An idle device starts a kernel about this long after its launch call begins."""
_LEAST_WITNESSES = 3
_LEAST_WAKINGS = 10
_OFTEN_IDLE = 0.1
_BINS = 16
_MOST_DRIFT = 0.02
_LEAST_OVERRUN_NS = 1_000_000


def repair(events: Events, call: Numbers) -> list[Notice]:
    """Correct the times of device rows, whose launch calls are `call`."""
    work = np.arange(events.hosts, len(events))
    own = (call != NONE) & ~events.of_category("cuda_sync")[work]
    if not own.any():
        return []
    start, end = events.start.copy(), events.end.copy()
    rows, called = work[own], events.start[call[own]]
    lane = np.searchsorted(events.lane_edges, rows, side="right")
    said = list(_replace_strays(start, end, rows, called, lane))
    devices = events.frame["device"][events.hosts :].to_numpy()
    for device in np.unique(devices[own]):
        here = devices[own] == device
        said += _set_clock(start, end, work[devices == device], rows[here], called[here])
    said += _clip_overruns(events, start, end, rows, called, lane)
    if said:
        events.retime(start, end)
    return said


def _replace_strays(
    start: Numbers, end: Numbers, rows: Numbers, called: Numbers, lane: Numbers
) -> Iterator[Notice]:
    """A few wrong stamps, such as 0, must not be taken for a wrong clock."""
    early = start[rows] < called - TOLERANCE_NS
    following = np.where(lane == np.roll(lane, -1), np.roll(called, -1), called)
    out_of_turn = np.append(called[:-1] > following[:-1] + TOLERANCE_NS, False)
    lag = start[rows] - called
    out_of_turn |= lag < np.quantile(lag, 0.1) - (called.max() - called.min()) - 10**9
    stray = early if early.sum() < min(_LEAST_WITNESSES, len(rows)) else early & out_of_turn
    if stray.any():
        shift = called[stray] + LATENCY_NS - start[rows[stray]]
        start[rows[stray]] += shift
        end[rows[stray]] += shift
        yield Notice(
            f"{counted(int(stray.sum()), 'kernel')} had a time before the launch call, and now "
            "follow it",
            "stray kernels",
        )


def _set_clock(
    start: Numbers, end: Numbers, every: Numbers, rows: Numbers, called: Numbers
) -> Iterator[Notice]:
    """The delay from launch to start has a floor, which work on an idle device touches."""
    origin = called.min()
    time, lag = (called - origin).astype(np.float64), (start[rows] - called).astype(np.float64)
    level, slope = _floor(time, lag)
    floor = level + slope * time
    if floor.min() >= -TOLERANCE_NS:
        # Long delays are a queue, unless an idle device keeps starting after just that delay.
        gaps = _idle_before(start, end, every)
        touching = (lag - floor < TOLERANCE_NS)[gaps[np.searchsorted(every, rows)] > LATENCY_NS]
        often_idle = gaps.sum() > _OFTEN_IDLE * np.ptp(start[every])
        sure = touching.sum() >= (
            _LEAST_WITNESSES if often_idle else max(_LEAST_WAKINGS, len(touching) / 2)
        )
        if floor.max() <= 3 * TOLERANCE_NS or not sure:
            return
    moment = (start[every] - origin - level) / (1 + slope)
    shift = np.round(LATENCY_NS - level - slope * moment).astype(np.int64)
    start[every] += shift
    end[every] += shift
    worst = floor[np.abs(floor).argmax()] - LATENCY_NS
    drift = f", and drifts by {abs(slope) * 1e6:,.0f} ppm" if slope else ""
    yield Notice(
        f"the device's clock is {'up to ' * bool(slope)}{duration(abs(worst))} "
        f"{'ahead of' if worst > 0 else 'behind'} the host's{drift}. Its work is shifted to follow "
        "its launches",
        "device clock",
    )


def _floor(time: Floats, lag: Floats) -> tuple[float, float]:
    """The level and slope of a line under all points. It slopes only if many of them lie on it."""
    order = np.argsort(time, kind="stable")
    lowest = [part[lag[part].argmin()] for part in np.array_split(order, min(_BINS, len(order)))]
    x, y = time[lowest], lag[lowest]

    def touching(slopes: Floats) -> Mask:
        above = y - slopes[:, None] * x
        return np.asarray(above - above.min(axis=1, keepdims=True) < TOLERANCE_NS / 2)

    slope = 0.0
    level = touching(np.zeros(1)).sum()
    if (least := max(4, 2 * level)) <= len(x):
        a, b = np.triu_indices(len(x), 1)
        slopes = (y[b] - y[a]) / np.maximum(x[b] - x[a], 1)
        near = max(touching(slopes[np.abs(slopes) < _MOST_DRIFT]), key=np.count_nonzero, default=())
        if np.count_nonzero(near) >= least:
            slope = float(np.polyfit(x[near], y[near], 1)[0])
    return float((lag - slope * time).min()), slope


def _idle_before(start: Numbers, end: Numbers, rows: Numbers) -> Numbers:
    order = np.argsort(start[rows], kind="stable")
    done = np.maximum.accumulate(end[rows][order])
    gap = np.zeros(len(rows), np.int64)
    gap[order[1:]] = (start[rows][order[1:]] - done[:-1]).clip(0)
    return gap


def _clip_overruns(
    events: Events, start: Numbers, end: Numbers, rows: Numbers, called: Numbers, lane: Numbers
) -> Iterator[Notice]:
    """Kernels of one graph launch, or of some devices, overlap as a rule. Those are left alone."""
    this, later = rows[:-1], rows[1:]
    overlaps = (lane[:-1] == lane[1:]) & (called[:-1] < called[1:]) & (end[this] >= end[later])
    overrun = overlaps & (end[this] - start[later] > _LEAST_OVERRUN_NS)
    overrun &= start[later] > start[this]
    if not overrun.any() or overlaps.sum() > max(_LEAST_WITNESSES, len(rows) // 100):
        return
    worst = this[overrun][(end - start)[this[overrun]].argmax()]
    name, claim = (
        shorten(events.names(np.array([worst]))[0], 60),
        duration(end[worst] - start[worst]),
    )
    end[this[overrun]] = start[later[overrun]]
    more = f", as do {int(overrun.sum()) - 1:,} more" if overrun.sum() > 1 else ""
    yield Notice(
        f"{name} claims {claim} while later work runs on its stream{more}. It is cut where the "
        "next begins",
        "overrun",
    )
