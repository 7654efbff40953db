"""How much of a rank's recording could be linked up: launches, waits and collectives."""

import re
from collections.abc import Sequence

import numpy as np

from stallmap.timeline.intervals import Intervals
from stallmap.timeline.occupancy import Occupancy
from stallmap.timeline.rank import RankTimeline
from stallmap.timeline.span_arrays import NONE, SpanArrays

_COLLECTIVE = r"_?(?:all_?(?:reduce|gather|to_?all)|reduce|broadcast|barrier|send|recv)"
_BACKEND_RANGE = re.compile(rf"^[a-z]+:{_COLLECTIVE}")
_REQUEST = re.compile(rf"^c10d::{_COLLECTIVE}")


def count_links(rank: RankTimeline, processors: Sequence[Occupancy]) -> dict[str, int]:
    """`blocked_ns` is time in synchronising calls beside a busy device, and `unexplained_ns` the
    part of it in which the awaited work is unknown."""
    waits, busy = rank.waits, Intervals.of()
    for occupied in processors if rank.work.on_device else ():
        busy |= occupied.busy
    blocked = rank.activities["sync"] & busy
    explained = Intervals.of(waits.start[waits.waiter], waits.end[waits.waiter])
    return _launches(rank.spans) | {
        "unrecognised": _unrecognised(rank.spans),
        "blocked_ns": blocked.total,
        "unexplained_ns": (blocked - explained).total,
        "stalled_ns": sum(occupied.stalled_ns() for occupied in processors),
        "span_ns": sum(occupied.last_ns - occupied.first_ns for occupied in processors),
    }


def _launches(spans: SpanArrays) -> dict[str, int]:
    """`kernels`, those `linked` to a call, `launches`, those `lost`, and spans `on_host`."""
    is_kernel = ~spans.of_kind("memory")[spans.work]
    calls = spans.calls[is_kernel & (spans.calls != NONE)]
    launches = spans.named(spans.of_kind("launch"), lambda name: "LaunchKernel" in name)
    # A runtime call can enclose the driver call that the kernel is linked to.
    unanswered = launches.copy()
    unanswered[calls] = False
    outer = spans.parent[calls]
    unanswered[outer[outer != NONE]] = False
    lost = 0
    if len(calls):
        # A recording's two ends always cut some launches off from their kernels.
        times, answered = spans.start[unanswered], spans.start[calls]
        lost = int(np.count_nonzero((times > answered.min()) & (times < answered.max())))
    counts = {"kernels": is_kernel.sum(), "linked": len(calls), "launches": launches.sum()}
    counts |= {"lost": lost, "on_host": spans.on_host.sum()}
    return {name: int(count) for name, count in counts.items()}


def _unrecognised(spans: SpanArrays) -> int:
    """The collectives that the host asks for, and that no span of kind `comm` carries out.

    NCCL fuses calls, and runs no kernel for a group of one, so its calls count only if none ran.
    """
    others = spans.on_host & ~spans.is_frame & ~spans.of_kind("comm")
    ranges = spans.named(others, _BACKEND_RANGE.search)
    if not spans.of_kind("comm").any():
        return int(max(ranges.sum(), spans.named(others, _REQUEST.search).sum()))
    on_device = (spans.of_kind("comm") & ~spans.on_host).any()
    return 0 if on_device else int(ranges.sum())
