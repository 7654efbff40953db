"""Waits that leave no record. They show as a silence on the host that ends when some work does.

    training thread   [backward   ]            [optimizer]
    gloo's thread           [all_reduce       ]

Nothing names the gap after `backward`, but it ends with the all-reduce, so it is a wait for it. Had
it kept its length in steps where the all-reduce ended sooner, it would be Python code instead.
"""

import re

import numpy as np
import polars as pl

from stallmap.timeline.host import Host
from stallmap.timeline.intervals import Intervals, Times
from stallmap.timeline.span_arrays import NONE, Mask, Rows
from stallmap.timeline.work import SLACK_NS, Work

WAKE_NS = 500_000
"""A thread that waits for a collective usually resumes within this time of its end."""
_WAITING = re.compile(r"wait|c10d|barrier", re.IGNORECASE)

Found = tuple[Times, Times, Rows]
"""The start and end of each wait, and the work that it waited for."""


def until_drained(host: Host, work: Work, known: Intervals) -> Found:
    """The host stood still until just when the device ran dry, outside the `known` waits."""
    order = work.launched
    issued, drained = work.issued[order], np.maximum.accumulate(work.end[order])
    last = np.maximum.accumulate(np.where(work.end[order] == drained, np.arange(len(order)), 0))
    idle = np.append(issued[1:] >= drained[:-1] - SLACK_NS, True)[: len(order)]
    # A host that is just slower than its kernels also resumes as each ends. It has no queue.
    queued = np.append(False, ~idle[:-1])[: len(order)]
    moments = np.flatnonzero(idle & queued & (drained - issued >= WAKE_NS))
    end = drained[moments]
    moments = moments[(known | host.activities["input"]).within(end - SLACK_NS, end) == 0]
    if not (len(moments) and host.driving.any()):
        return issued[:0], issued[:0], order[:0]
    stamps = np.append(work.spans.start[host.driving], work.spans.end[host.driving])
    stamps.sort(kind="stable")
    end = drained[moments]
    gap = (np.searchsorted(stamps, end - SLACK_NS) - 1).clip(0, len(stamps) - 2)
    since, until = np.maximum(stamps[gap], issued[moments]), stamps[gap + 1]
    waits = (np.abs(until - end) <= SLACK_NS) & (end - since >= WAKE_NS)
    return since[waits], until[waits], order[last[moments[waits]]]


def for_host_collectives(host: Host, work: Work, place: Rows) -> Found:
    """The profiler records no wait for gloo."""
    spans, comms = work.spans, np.flatnonzero(work.on_host)
    own = np.flatnonzero(host.driving & ~spans.of_kind("comm")) if len(comms) else comms
    if not len(own):
        return work.start[:0], work.end[:0], own
    stamps, source = _stamps(work, own)
    start, end, issued = work.start[comms], work.end[comms], work.issued[comms]
    gap = _silence(stamps, start, end)
    since, until = stamps[gap], stamps[gap + 1]
    waited, tail = np.minimum(end, until) - since, until - end
    alongside, code_follows = _across_repeats(place[comms], until - since, tail)
    ends_with_it = (tail <= np.maximum(WAKE_NS, waited // 4)) & ~alongside
    # A blocking call can be followed by code that leaves no record, which prolongs the silence.
    last_begun = np.sort(spans.start[own[~spans.is_frame[own]]], kind="stable")
    called = np.where(work.call[comms] == NONE, issued, spans.end[work.call[comms]])
    straight = np.searchsorted(last_begun, called) >= np.searchsorted(last_begun, since, "right")
    blocked = straight & ~alongside
    # A silence inside an operator that began later is that operator's own work.
    inside = np.where(spans.start[source[gap]] == since, source[gap], spans.parent[source[gap]])
    computing = host.is_operator & ~spans.named(host.is_operator, _WAITING.search)
    busy = (inside != NONE) & computing[inside] & (spans.start[inside] > issued)
    busy |= host.activities["input"].within(since, until) > 0
    waits = (ends_with_it | blocked) & ~busy & (waited > 0) & (issued < until)
    resumed = np.where(ends_with_it & ~code_follows, until, np.minimum(end, until))[waits]
    since = np.maximum(since, issued)[waits]
    return since, resumed, comms[waits]


def _stamps(work: Work, rows: Rows) -> tuple[Times, Rows]:
    """The starts and ends of these spans in order, and the span of each."""
    stamps = np.append(work.spans.start[rows], work.spans.end[rows])
    order = np.argsort(stamps, kind="stable")
    return stamps[order], rows[order % len(rows)]


def _silence(stamps: Times, start: Times, end: Times) -> Rows:
    """The gap between stamps in which each collective ended.

    gloo wakes the waiting thread before it closes its own range, and on a busy machine the thread
    then runs first. So a longer gap that ends a little earlier is preferred.
    """
    lengths = np.diff(stamps)
    best = (np.searchsorted(stamps, end) - 1).clip(0, len(lengths) - 1)
    for share in (0.02, 0.1, 0.25, 0.5):
        earlier = end - np.minimum((end - start) * share, 20 * WAKE_NS).astype(np.int64)
        gap = (np.searchsorted(stamps, earlier) - 1).clip(0, len(lengths) - 1)
        covered = np.minimum(end, stamps[best + 1]) - stamps[best]
        best = np.where(lengths[gap] > covered + SLACK_NS, gap, best)
    return best


def _across_repeats(place: Rows, silence: Times, tail: Times) -> tuple[Mask, Mask]:
    """What the repeats of each collective show about the silence around its end.

    It ran alongside other code if the silence keeps its length however the collective varies. Code
    follows it if the silence usually goes on for longer than a thread takes to wake.
    """
    silences, tails = pl.col("silence"), pl.col("tail")
    steadier = (silences - silences.median()).abs().median() < (
        tails - tails.median()
    ).abs().median()
    usual = pl.DataFrame({"place": place, "silence": silence, "tail": tail}).select(
        alongside=(steadier & (pl.len() >= 3)).over("place"),
        follows=(tails.median() > 2 * WAKE_NS).over("place"),
    )
    return usual["alongside"].to_numpy() & (tail > WAKE_NS), usual["follows"].to_numpy()
