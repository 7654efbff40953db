"""How much of a rank's recording could be linked up: launches, waits and collectives."""

import re
from collections.abc import Sequence

from stallmap.timeline.damage import Launches
from stallmap.timeline.host import ALLOCATOR
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.occupancy import Occupancy
from stallmap.timeline.rank import RankTimeline
from stallmap.timeline.span_arrays import NONE, SpanArrays

_COLLECTIVE = r"_?(?:all_?(?:reduce|gather|to_?all)|reduce|broadcast|barrier|send|recv)"
_BACKEND_RANGE = re.compile(rf"^[a-z]+:{_COLLECTIVE}")
_REQUEST = re.compile(rf"^c10d::{_COLLECTIVE}")


def count_links(
    rank: RankTimeline, launches: Launches, processors: Sequence[Occupancy], busy: Intervals
) -> dict[str, int]:
    """`blocked_ns` is time in synchronising calls beside a busy device, and `unexplained_ns` the
    part of it in which the awaited work is unknown."""
    spans, waits = rank.spans, rank.waits
    is_kernel = ~spans.of_kind("memory")[spans.work]
    blocked = rank.activities["sync"] & busy
    explained = Intervals.of(waits.start[waits.waiter], waits.end[waits.waiter])
    return {
        "kernels": int(is_kernel.sum()),
        "linked": int((is_kernel & (spans.calls != NONE)).sum()),
        "calls": int(spans.of_kind("launch").sum()),
        "lost_outside": int((rank.steps.index(spans.start[launches.lost]) == NONE).sum()),
        "on_host": int(spans.on_host.sum()),
        "unrecognised": _unrecognised(rank.spans),
        "allocator_ns": spans.union(spans.named(rank.host.driving, ALLOCATOR.search)).total,
        "optimizer_ns": rank.activities["optimizer"].total,
        "nan_checks": int(spans.named(rank.host.is_operator, "aten::_is_any_true".__eq__).sum()),
        "blocked_ns": blocked.total,
        "unexplained_ns": (blocked - explained).total,
        "stalled_ns": sum(occupied.stalled_ns() for occupied in processors),
        "span_ns": sum(occupied.last_ns - occupied.first_ns for occupied in processors),
    }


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
