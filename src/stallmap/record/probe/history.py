"""The time of every step to the end of the job, and what the profiler added to them."""

from __future__ import annotations

import statistics
import threading
import time
from collections import deque

from .plan import Plan, append_lines, current_rank

_SETTLING_STEPS = 2
"""The first steps make the optimizer's state and DDP's buckets."""
_FEWEST = 3
_KEPT = 200
_SHORTEST_S = 60
_AT_FIRST_S = 300
"""Before a step's length is known. NCCL gives up after 600 s, and takes the process with it."""


class History:
    """The training thread only takes the time. Another writes, since a disk can block."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._unwritten: deque[dict[str, int]] = deque()
        self._writing = threading.Lock()
        self._path = ""
        self._place = 0, 1
        self._end_ns = 0
        self._began = time.monotonic()
        self.last_step: int | None = None
        self.ended_at: float | None = None
        """When a step last ended, by `time.monotonic`."""
        self.recent: deque[int] = deque(maxlen=_KEPT)
        self.durations: dict[str, deque[int]] = {
            when: deque(maxlen=_KEPT) for when in ("before", "during", "after")
        }

    def end_step(self, step: int | None, when: str | None) -> None:
        """`when` is a key of `durations`, or None for a step that paid for the profiler's
        set-up."""
        began, self._end_ns = self._end_ns, time.time_ns()
        before, self.ended_at = self.ended_at, time.monotonic()
        if not began:
            self._place = current_rank()
        if step is None:
            return
        self.last_step = step
        if before is None:  # nothing shows where the first step began
            return
        duration = round((self.ended_at - before) * 1e9)
        self.recent.append(duration)
        if when == "during" or (when and step >= _SETTLING_STEPS):
            self.durations[when].append(duration)
        profiled = when not in ("before", "after")
        self._unwritten.append(
            {"step": step, "end_ns": self._end_ns, "duration_ns": duration, "profiled": profiled}
        )

    def patience_s(self) -> float:
        """A step that lasts longer than this is far out of the ordinary."""
        if not (recent := list(self.recent)):
            return _AT_FIRST_S
        return max(_SHORTEST_S, 10 * statistics.median(recent) / 1e9, 2 * max(recent) / 1e9)

    def idle_s(self) -> float:
        return time.monotonic() - (self.ended_at or self._began)

    def write(self) -> None:
        if not self._unwritten or not self._writing.acquire(timeout=1):
            return
        try:
            steps = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
            if not self._path:
                rank, size = self._place
                self._path = self._plan.claim(f"steps.rank{rank}", ".jsonl")
                steps.insert(0, {"stallmap_steps": 1, "rank": rank, "world_size": size})
            append_lines(self._path, *steps)
        finally:
            self._writing.release()

    def settings(self) -> dict[str, object]:
        before, during, after = (list(self.durations[at]) for at in ("before", "during", "after"))
        outside = before[-self._plan.steps :] + after
        return {
            "profiled_step_ns": _median(during),
            "unprofiled_step_ns": _median(outside),
            "unprofiled_steps": len(outside),
            "step_before_ns": _median(before[-self._plan.steps :]),
            "step_after_ns": _median(after),
        }


def _median(durations: list[int]) -> int | None:
    return round(statistics.median(durations)) if len(durations) >= _FEWEST else None
