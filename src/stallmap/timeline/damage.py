"""What spoils a step: work that the profiler lost, the profiler's own costs, and a cold start."""

import re
from typing import NamedTuple

import numpy as np

from stallmap.timeline.host import ALLOCATOR, PAUSES
from stallmap.timeline.intervals import Intervals, Times
from stallmap.timeline.rank import RankTimeline
from stallmap.timeline.span_arrays import NONE, Mask, Rows, SpanArrays
from stallmap.timeline.work import SLACK_NS

COLD = {
    "module loading": r"Module ?Load|LibraryLoad|Lazy Function Loading|Driver Compiler",
    "compilation": rf"{PAUSES['recompile']}|^(?:XlaCompile|nvrtc)",
    "autotuning": r"(?i)autotun(?:e|ing)(?!r\.run)|cudnnFind|miopenFind|benchmark_all_configs",
}
COLD_COLUMNS = {
    name: f"cold_{number}_ns"
    for number, name in enumerate([*COLD, "first allocations", "first calls into the runtime"])
}
_PROFILER = re.compile(r"(?i)buffer request|flush|instrumentation|resource|cupti|profil")
_LAUNCH = re.compile(r"Launch(?:Cooperative)?Kernel|GraphLaunch")
_FIRST_USE_NS = 10_000_000
"""A call that takes this long once, beside an idle device, creates a context or loads code."""
_LEAST_SEEN = 10


class Launches(NamedTuple):
    every: Mask
    lost: Mask
    """Their kernel is missing."""
    pending: Mask
    """Their kernel was still queued as the recording ended."""


def step_damage(rank: RankTimeline, launched: Launches, busy: Intervals) -> dict[str, Times]:
    """For each step: `launches`, those `lost`, and the idle time that the profiler or a cold start
    explains."""
    spans, steps = rank.spans, rank.steps
    launches, lost, pending = launched
    lost = lost | (pending & steps.marked)

    def in_steps(chosen: Mask) -> Times:
        index = steps.index(spans.start[chosen]) if steps.marked else np.zeros(chosen.sum(), int)
        return np.bincount(index[index != NONE], minlength=len(steps.start))[: len(steps.start)]

    overhead = spans.union(spans.named(spans.of_category("overhead"), _PROFILER.search))
    cold = {
        COLD_COLUMNS[name]: time.within(rank.start, rank.end)
        for name, time in _cold_start(rank, busy).items()
    }
    return {
        "launches": in_steps(launches),
        "lost": in_steps(lost),
        "profiler_ns": (overhead - busy).within(rank.start, rank.end),
        "cold_ns": np.sum([*cold.values()], axis=0),
        **cold,
    }


def _cold_start(rank: RankTimeline, busy: Intervals) -> dict[str, Intervals]:
    """When the devices waited for something that a job does only once."""
    spans = rank.spans
    host = spans.on_host & ~spans.is_frame
    found = {name: spans.named(host, re.compile(words).search) for name, words in COLD.items()}
    allocator = spans.named(host, ALLOCATOR.search)
    frees = spans.named(allocator, lambda name: "Free" in name)
    allocates = allocator & ~frees
    # Memory that is freed again is allocated in every step. Freeing at exit does not count.
    last = spans.start[allocates].max(initial=0)
    found["first allocations"] = allocates & (
        2 * (spans.start[frees] < last).sum() < allocates.sum()
    )
    found["first calls into the runtime"] = _first_uses(spans)
    times, claimed = {}, Intervals.of()
    for name, chosen in found.items():
        time = spans.union(chosen) - claimed
        claimed |= time
        times[name] = time if name == "autotuning" else time - busy
    return times


def launches_of(rank: RankTimeline) -> Launches:
    spans, work = rank.spans, rank.work
    (launches, unanswered), unrecorded = _launches(spans), _after_the_last_call(spans)
    kept_busy = work.end.max(initial=0) + SLACK_NS >= spans.start[launches].max(initial=0)
    pending = (
        unanswered & kept_busy & (spans.start >= work.issued[work.on_main_lane].max(initial=0))
    )
    return Launches(launches | unrecorded, (unanswered & ~pending) | unrecorded, pending)


def _first_uses(spans: SpanArrays) -> Mask:
    """Long calls that are the first of their name, or the first to launch their kernel."""
    chosen = np.zeros(len(spans), bool)
    calls = spans.of_category("cuda_runtime", "cuda_driver")
    long = calls & (spans.end - spans.start >= _FIRST_USE_NS)
    if long.any():
        names, known = spans.codes("name"), spans.calls != NONE
        kernels = known & spans.of_kind("compute")[spans.work]
        others = calls & ~spans.named(calls, re.compile("Synchronize|Memcpy|Wait|Query").search)
        for rows, keys in (
            (np.flatnonzero(others), names[others]),
            (spans.calls[kernels], names[spans.work[kernels]]),
        ):
            order = np.argsort(spans.start[rows], kind="stable")
            chosen[rows[order][np.unique(keys[order], return_index=True)[1]]] = True
    return np.asarray(chosen & long)


def _launches(spans: SpanArrays) -> tuple[Mask, Mask]:
    """The launch calls, and those without a kernel if the rank has kernels at all."""
    calls = spans.calls[spans.calls != NONE]
    launches = spans.named(spans.of_kind("launch"), _LAUNCH.search)
    lost = launches & spans.of_kind("compute", "comm")[spans.work][spans.calls != NONE].any()
    # A runtime call can enclose the driver call that the kernel is linked to, or the reverse.
    answered = np.zeros(len(spans) + 1, bool)
    answered[calls] = True
    lost &= ~answered[spans.parent]
    answered[spans.parent[calls]] = True
    return launches, lost & ~answered[:-1]


def _after_the_last_call(spans: SpanArrays) -> Mask:
    """Operators that always launched work, and go on after all calls have stopped.

    When Kineto's buffers are full, it drops calls and kernels alike.
    """
    none = np.zeros(len(spans), bool)
    calls: Rows = spans.calls[spans.calls != NONE]
    if not len(calls):
        return none
    operators = spans.of_category("cpu_op")
    later = operators & (
        spans.start > spans.end[spans.of_kind("launch")].max(initial=spans.end[calls].max())
    )
    if later.sum() < _LEAST_SEEN:
        return none
    names, launched = spans.codes("name"), np.zeros(len(spans) + 1, bool)
    launched[spans.parent[spans.work]] = True
    earlier = operators & ~later
    seen = np.bincount(names[earlier], minlength=int(names.max()) + 1)
    launching = np.bincount(names[earlier & launched[:-1]], minlength=len(seen))
    lost = later & ((seen >= _LEAST_SEEN) & (launching >= 0.95 * seen))[names]
    return lost if lost.sum() >= _LEAST_SEEN else none
