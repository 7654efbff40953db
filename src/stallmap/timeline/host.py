"""What a rank's host was doing: which threads drive the training, and their time by activity."""

import re
from functools import cached_property

import numpy as np

from stallmap.timeline.intervals import Intervals
from stallmap.timeline.span_arrays import NONE, Mask, SpanArrays

COLLECTION = re.compile(r"garbage.?collect|^gc$|\bgc[._ ]collect|built-in function collect>", re.I)
# A bare "checkpoint" in an operator's name is activation checkpointing, which is ordinary work.
SAVING = re.compile(
    r"checkpoint.?sav|sav(e|ing).?(checkpoint|ckpt)|^torch\.save|serialization\.py.*: save$", re.I
)


class Host:
    """The training thread, with any other threads that launch kernels, such as autograd's.

    Other threads are left out. A thread that prefetches batches is always in the loader, and
    that costs nothing.
    """

    def __init__(self, spans: SpanArrays) -> None:
        self.spans = spans
        self._lane = spans.codes("lane")

    @cached_property
    def is_operator(self) -> Mask:
        """Work on the host, as against labels, Python frames and waits."""
        spans = self.spans
        return spans.on_host & spans.of_kind("host", "compute") & ~spans.is_frame

    @cached_property
    def is_optimizer(self) -> Mask:
        ranges = self.spans.on_host & self.spans.of_kind("annotation")
        return self.spans.named(ranges, lambda name: name.lower().startswith("optimizer"))

    @cached_property
    def training(self) -> Mask:
        """The spans of the thread with the step markers, or failing that the best sign of it."""
        spans = self.spans
        signs = (spans.is_step, self.is_optimizer, spans.of_kind("launch"), self.is_operator)
        for sign in (*signs, spans.on_host):
            rows = np.flatnonzero(sign & spans.on_host)
            if len(rows):
                time = np.bincount(self._lane[rows], spans.end[rows] - spans.start[rows] + 1)
                return self._on_lane(int(time.argmax()))
        return spans.on_host

    @cached_property
    def threads(self) -> list[Mask]:
        """The spans of each driving thread. The training thread is last: it waits for the rest."""
        spans = self.spans
        calls = spans.calls[(spans.calls != NONE) & ~spans.of_kind("memory")[spans.work]]
        lanes = np.flatnonzero(np.bincount(self._lane[calls[~self.training[calls]]]))
        return [*map(self._on_lane, lanes.tolist()), self.training]

    @cached_property
    def driving(self) -> Mask:
        return np.logical_or.reduce(self.threads)  # type: ignore[no-any-return]

    @cached_property
    def activities(self) -> dict[str, Intervals]:
        """When a driving thread was in each activity. Where they overlap, the first one counts."""
        spans = self.spans
        chosen = {
            "sync": spans.of_kind("sync"),
            "comm": spans.of_kind("comm"),
            "optimizer": self.is_optimizer,
            "launch": spans.of_kind("launch"),
            "operators": self.is_operator,
        }
        named = spans.named(self.driving, lambda n: COLLECTION.search(n) or SAVING.search(n))
        # TensorFlow asks for a batch on a thread of its pool, while the training thread waits.
        pooled = spans.named(spans.of_kind("input"), lambda name: "IteratorGetNext" in name)
        pauses = spans.union(named)
        return {
            "input": spans.union((spans.of_kind("input") & self.driving) | pooled) - pauses,
            "pause": pauses,
            **{name: spans.union(mask & self.driving) for name, mask in chosen.items()},
        }

    def _on_lane(self, lane: int) -> Mask:
        return self.spans.on_host & (self._lane == lane)  # type: ignore[no-any-return]
