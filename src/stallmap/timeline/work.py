"""The work that a rank's host hands off: kernels, copies, and collectives on other threads."""

import re
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from stallmap.model.columns import filled, found_in, known
from stallmap.model.tables.spans import DOWNLOAD, UPLOAD
from stallmap.timeline.intervals import Times
from stallmap.timeline.span_arrays import NONE, Mask, Rows, SpanArrays

BACKLOG_NS = 1_000_000
"""An idle device starts a kernel within microseconds. One that takes this long was busy."""
NOTICEABLE_NS = 10_000
"""Work that starts this much later than it could have was waiting for something."""
LEAST_COPY_NS = 20_000
"""A shorter copy is all latency. It fetches a number, and its cost is the synchronisation."""
SLACK_NS = 100_000
"""How far the stamps of two lanes, or of a device and its host, may contradict each other."""
_LEAST_LAUNCHED = 0.2
_MOST_CANDIDATES = 24
_GLOO_THREADS = 2


class Work:
    """Work in lane order. On a lane, it is issued in order and never overlaps.

    Where launch calls were recorded, the host issues the work. Otherwise all that is known of the
    host is the gaps that it leaves.
    """

    def __init__(self, spans: SpanArrays) -> None:
        self.spans = spans
        chosen = spans.is_work | (spans.on_host & spans.of_kind("comm"))
        self.comm_rows, stand_in = _fused(spans, np.flatnonzero(chosen & spans.of_kind("comm")))
        chosen[self.comm_rows[stand_in != self.comm_rows]] = False
        self.rows, self.first = _in_lane_order(spans, np.flatnonzero(chosen))
        self.lane: Rows = np.cumsum(self.first) - 1
        self.end = self._along_lanes(np.maximum, spans.end[self.rows])
        began = spans.start[self.rows]
        self.previous_end: Times = np.where(self.first, began, np.roll(self.end, 1))
        self.start: Times = np.maximum(began, self.previous_end)
        self.on_host: Mask = spans.on_host[self.rows]
        self.is_comm: Mask = spans.of_kind("comm")[self.rows]
        comms = np.flatnonzero(self.is_comm)
        comms = comms[np.argsort(self.rows[comms])]
        self.comm_work: Rows = comms[np.searchsorted(self.rows[comms], stand_in)]
        """For each of `comm_rows`, the work that stands for it."""
        self.origin_ns = int(spans.start.min()) - 1 if len(spans) else 0
        """Before every step, which is when work was issued whose launch the recording missed."""
        self.call = self._calls()
        launched = self.call[~self.on_host] != NONE
        self.on_device = bool(len(launched))
        self.has_launches = bool(launched.sum() >= _LEAST_LAUNCHED * len(launched))

    def __len__(self) -> int:
        return len(self.rows)

    def end_by(self, work: Rows, times: Times) -> None:
        """Correct ends that were stamped late, by a thread that had to wait for a core."""
        np.minimum.at(self.end, work, np.maximum(times, self.start[work]))
        self.previous_end = np.where(self.first, self.previous_end, np.roll(self.end, 1))

    def named(self, pattern: re.Pattern[str]) -> Mask:
        return self.spans.named(self.spans.is_work, partial(found_in, pattern))[self.rows]

    @cached_property
    def is_staged(self) -> Mask:
        """Whether it is a whole operation of a pipeline stage, such as a forward pass."""
        return _is_staged(self.spans, self.rows)

    @cached_property
    def is_host_copy(self) -> Mask:
        spans = self.spans
        copies = spans.is_work & spans.of_kind("memory")
        return spans.named(copies, lambda n: re.search(UPLOAD, n) or re.search(DOWNLOAD, n))[
            self.rows
        ]

    @cached_property
    def is_bulk_copy(self) -> Mask:
        return np.asarray(self.is_host_copy & (self.end - self.start >= LEAST_COPY_NS))

    @cached_property
    def is_blocking(self) -> Mask:
        """Copies whose call stayed for most of them, as it does with pageable memory."""
        stayed = 2 * self.spans.end[self.call] > self.start + self.end
        waited = self.spans.of_kind("sync")[self.call] | (self.is_bulk_copy & stayed)
        return np.asarray(self.is_host_copy & (self.call != NONE) & waited)

    @cached_property
    def is_early(self) -> Mask:
        """Device work that was launched before the recording began."""
        launched = (self.call != NONE) & ~self.on_host
        if not (self.has_launches and launched.any()):
            return np.zeros(len(self), bool)
        none_yet = ~self._along_lanes(np.maximum, launched)
        more_to_come = self._along_lanes(np.maximum, launched, backwards=True)
        return np.asarray(
            none_yet & ~self.on_host & (more_to_come | (self.start < self.start[launched].min()))
        )

    @cached_property
    def issued(self) -> Times:
        """When the host handed it over."""
        if not (self.has_launches and len(self)):
            return self.start
        spans, linked = self.spans, self.call != NONE
        at_once = self.is_blocking | self.on_host
        called = np.where(at_once, spans.start[self.call], spans.end[self.call])
        issued = np.where(linked, np.minimum(called, self.start), self.start)
        # Work whose call was lost, and that followed its predecessor at once, was queued with it.
        queued = ~linked & ~self.first & (self.start - self.previous_end < SLACK_NS // 10)
        issued[queued | self.is_early] = self.origin_ns
        return self._along_lanes(np.maximum, issued)

    @cached_property
    def ready(self) -> Times:
        """When it could have started on an idle device."""
        idle = (self.call != NONE) & ~self.is_comm & ~self.is_host_copy
        idle &= ~self.first & (self.issued > self.previous_end)
        latency = int(np.median((self.start - self.issued)[idle])) if idle.any() else 0
        return np.minimum(self.issued + min(latency, SLACK_NS) * ~self.on_host, self.start)

    def last_done(self, issued_before: Times, done_by: Times, among: Mask | None = None) -> Rows:
        """For each query, the device work that ended last of that issued and done in time."""
        order = self._by_end if among is None else self._by_end[among[self._by_end]]
        ends = self.end[order]
        position = np.searchsorted(ends, done_by + SLACK_NS, side="right") - 1
        position = np.minimum(position, np.searchsorted(ends, done_by, side="right") + 1)
        found = np.full(len(done_by), NONE)
        open_ = np.flatnonzero(position >= 0)
        for _ in range(_MOST_CANDIDATES):
            if not len(open_):
                break
            work = order[position[open_]]
            overrun = self.end[work] - done_by[open_]
            fits = self.issued[work] < issued_before[open_]
            fits &= 4 * overrun <= self.end[work] - self.start[work]
            found[open_[fits]] = work[fits]
            position[open_] -= 1
            open_ = open_[~fits & (position[open_] >= 0)]
        return found

    @cached_property
    def behind(self) -> Rows:
        """The main lane's first work, if it was held up by work from before the recording."""
        head = np.flatnonzero(self.on_main_lane & ~self.is_early & self.has_launches)[:1]
        free = np.where(self.first[head], 0, self.previous_end[head])
        return head[self.start[head] - np.maximum(free, self.ready[head]) > BACKLOG_NS]

    @cached_property
    def launched(self) -> Rows:
        """The device work whose launch is within the recording, in order of issue."""
        found = np.flatnonzero(~self.on_host & ~self.is_early & self.has_launches)
        return found[np.argsort(self.issued[found], kind="stable")]

    @cached_property
    def on_main_lane(self) -> Mask:
        """The lane that computes the most."""
        time = np.where(self.is_comm | self.is_host_copy, 0, self.end - self.start)
        if not time.any():
            return np.zeros(len(self), bool)
        return np.equal(self.lane, np.bincount(self.lane, time).argmax())

    @cached_property
    def _by_end(self) -> Rows:
        order = np.argsort(self.end, kind="stable")
        return order[~self.on_host[order]]

    def _along_lanes(
        self, extreme: np.ufunc, values: np.ndarray, *, backwards: bool = False
    ) -> np.ndarray:
        """The running minimum or maximum on each lane."""
        running = values.copy()
        for first, after in pairwise([*np.flatnonzero(self.first), len(self)]):
            lane = running[first:after][:: -1 if backwards else 1]
            extreme.accumulate(lane, out=lane)
        return running

    def _calls(self) -> Rows:
        spans = self.spans
        calls = spans.rows_of(spans.frame["launch_id"][self.rows])
        lost = np.flatnonzero(self.on_host & (calls == NONE))
        if not len(lost):
            return calls
        # gloo's ranges carry no link to their `c10d::` calls, but start in the same order.
        asked = np.flatnonzero(spans.named(spans.on_host, lambda name: name.startswith("c10d::")))
        asked = asked[np.argsort(spans.start[asked], kind="stable")]
        lost = lost[np.argsort(self.start[lost], kind="stable")]
        latest = np.searchsorted(spans.start[asked], self.start[lost], side="right") - 1
        turn = np.arange(len(lost))
        own = np.minimum.accumulate((latest - turn)[::-1])[::-1] + turn
        if len(lost) > len(asked) + _GLOO_THREADS:  # some calls start several ranges
            own = latest
        calls[lost[own >= 0]] = asked[own[own >= 0]]
        return calls


def _is_staged(spans: SpanArrays, rows: Rows) -> Mask:
    stage = spans.frame["stage"]
    if stage.null_count() == len(stage):
        return np.zeros(len(rows), bool)
    return known(stage[rows])


def _fused(spans: SpanArrays, comms: Rows) -> tuple[Rows, Rows]:
    """Collectives by start, and the one that stands for each.

    A send and a receive that were issued as one share their start and end. They are one piece of
    work with two sets of peers.
    """
    comms = comms[np.lexsort((spans.end[comms], spans.start[comms]))]
    staged = _is_staged(spans, comms)
    start, end = spans.start[comms], spans.end[comms]
    repeats = staged & (start == np.roll(start, 1)) & (end == np.roll(end, 1))
    return comms, comms[np.maximum.accumulate(np.where(repeats, 0, np.arange(len(comms))))]


def _in_lane_order(spans: SpanArrays, rows: Rows) -> tuple[Rows, Mask]:
    """The rows in order, and which of them begin a lane."""
    device = filled(spans.frame["device"][rows], NONE).astype(np.int64)
    key = (device << 32) + spans.codes("lane")[rows]
    order = np.lexsort((spans.start[rows], key))
    rows, key = rows[order], key[order]
    # One thread can have several sends and receives in flight, and those do not queue.
    beside = spans.on_host[rows] & (spans.start[rows] < np.roll(spans.end[rows], 1))
    return rows, (np.diff(key, prepend=key[:1] - 1) != 0) | beside
