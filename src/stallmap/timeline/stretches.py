"""Long times in which the host launches nothing, and neither waits nor does anything labelled.

Without a device, they are the times in which it runs no operator of the model.
"""

import re

import numpy as np

from stallmap.model.tables.spans import UPLOAD
from stallmap.timeline.host import MAKES_DATA, Host
from stallmap.timeline.intervals import Intervals, Times
from stallmap.timeline.span_arrays import Mask
from stallmap.timeline.step_bounds import StepBounds
from stallmap.timeline.work import Work

STRETCH_NS = 1_000_000
"""Dispatching an operator takes microseconds. A host that launches nothing for this long is busy
with something else."""


def find_stretches(
    host: Host, work: Work, steps: StepBounds, held: Intervals
) -> tuple[Intervals, Intervals]:
    """Those that look like a data loader without a label, and the rest."""
    known = held | host.activities["input"] | host.activities["pause"]
    issued, spans = work.issued[work.launched], host.spans
    if len(issued):
        issued = np.sort(np.concatenate([issued, steps.start[:1], steps.end[-1:]]))
    long = np.flatnonzero(np.diff(issued) >= STRETCH_NS)
    # Stretches that touch stay apart, as each ends with its own launch.
    pieces = Intervals.of(issued[long] + 1, issued[long + 1]) - known
    if host.runs_the_model:
        known |= spans.union(host.is_model) | host.activities["optimizer"] | host.activities["comm"]
        pieces = Intervals.of(steps.start, steps.end) - known
    lasting = pieces.lengths >= STRETCH_NS
    start, end = pieces.starts[lasting], pieces.ends[lasting]
    fetch = _fetches(work, steps, end) & (not host.activities["input"])
    if fetch.any():
        making = spans.union(spans.named(host.is_operator & host.driving, MAKES_DATA.search))
        fetch &= 2 * making.within(start, end) < end - start
    return Intervals(start[fetch], end[fetch]), Intervals(start[~fetch], end[~fetch])


def _fetches(work: Work, steps: StepBounds, end: Times) -> Mask:
    """The stretches that end with an upload, if most steps have one."""
    if not len(end) or len(steps.start) < 2:
        return np.zeros(len(end), bool)
    following = np.searchsorted(work.issued[work.launched], end)
    uploads = (work.is_bulk_copy & work.named(re.compile(UPLOAD)))[work.launched]
    fetch = np.append(uploads, False)[following]
    # Work between a download and an upload is done on the data, as by an offloaded optimizer.
    downloads = work.is_bulk_copy[work.launched] & ~uploads
    fetch &= ~np.append(downloads, False)[following - 1]
    return np.asarray(fetch & (2 * len(np.unique(steps.index(end[fetch] - 1))) > len(steps.start)))
