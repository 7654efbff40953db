"""What a rank's host was doing: which threads drive the training, and their time by activity."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model import recording_format as labels
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.span_arrays import NONE, Mask, SpanArrays

PAUSES = {
    "evaluation": rf"^{labels.EVALUATION}$|^(?:eval|evaluate|evaluation|validate|validation)"
    r"(?:_?(?:loop|step|epoch))?$|\.validation_step$",
    # A bare "checkpoint" in an operator's name is activation checkpointing, which is ordinary work.
    "checkpoint": r"checkpoint.?sav|sav(?:e|ing).?(?:checkpoint|ckpt)|^torch\.save"
    r"|serialization\.py.*: save$",
    "recompile": rf"^{labels.COMPILE}|dynamo_timed\)$|^_compile\."
    "|^backend_compile|^lower_sharding_computation|^trace_to_jaxpr",
    "worker_restart": f"^{labels.WORKER_START}$",
    "garbage_collection": r"garbage.?collect|^gc$|\bgc[._ ]collect|built-in function collect>",
}
"""The names of ranges in which training stands still. Where they nest, the first counts."""
MAKES_DATA = re.compile(
    r"^aten::(?:rand\w*|normal_?|uniform_|random_|bernoulli|sort|argsort|unique\w*)$"
)
ALLOCATOR = re.compile(
    r"^(?:cuda|cu|hip)(?:Malloc|MemAlloc|Host(?:Alloc|Malloc)|(?:Mem|Host)?Free)(?!\w*Async)"
)
_BACKWARD = re.compile(r"^autograd::|Backward")
_LAYER = re.compile(
    rf"{_BACKWARD.pattern}|Compiled|^aten::_?(?:linear|matmul|b?mm|addmm|conv|embedding|lstm|gru"
    r"|scaled_dot|(?:layer|batch|group)_norm)"
)
_UPDATE = re.compile(r"^aten::_(?:fused|foreach)_")
_LONG_OPERATOR_NS = 100_000


class Host:
    """The training thread, with any that launch kernels while it waits, such as autograd's.

    Other threads are left out. A thread that prefetches batches is always in the loader, or waits
    for a stream of its own, and that costs nothing.
    """

    def __init__(self, spans: SpanArrays) -> None:
        self.spans = spans
        self._lane = spans.codes("lane")

    @cached_property
    def is_operator(self) -> Mask:
        """Work on the host, as against labels, Python frames, waits and the profiler's own."""
        spans = self.spans
        own = ~spans.is_frame & ~spans.of_category("overhead")
        return np.asarray(spans.on_host & spans.of_kind("host", "compute") & own)

    @cached_property
    def is_layer(self) -> Mask:
        """The operators that only a forward or a backward pass has."""
        return self.spans.named(self.is_operator & self.driving, _LAYER.search)

    @cached_property
    def is_model(self) -> Mask:
        """The operators of a model, as against those of bookkeeping or of making data."""
        spans, operators = self.spans, self.is_operator & self.driving
        long = operators & (spans.end - spans.start >= _LONG_OPERATOR_NS)
        return self.is_layer | (long & ~spans.named(long, MAKES_DATA.search))

    @cached_property
    def runs_the_model(self) -> bool:
        """Whether PyTorch computes on this thread, and not on a device that went unrecorded.

        Only with a device does autograd have a thread of its own.
        """
        spans = self.spans
        if len(spans.work):
            return False
        elsewhere = spans.named(self.is_operator & ~self.training, _BACKWARD.search)
        calls = spans.frame["category"].cast(pl.String).unique().str.contains("_(runtime|driver)$")
        if elsewhere.any() or calls.any():
            return False
        return bool(spans.named(self.training, lambda name: name.startswith("aten::")).any())

    @cached_property
    def training(self) -> Mask:
        """The spans of the thread with the step markers, or failing that the best sign of it."""
        spans = self.spans
        signs = (spans.is_step, self._is_optimizer, spans.of_kind("launch"), self.is_operator)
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
        own = spans.start[calls[self.training[calls]]]
        others = map(self._on_lane, lanes.tolist())
        return [*(other for other in others if not self._runs_beside(other, own)), self.training]

    @cached_property
    def driving(self) -> Mask:
        return np.logical_or.reduce(self.threads)  # type: ignore[no-any-return]

    @cached_property
    def is_labelled(self) -> Mask:
        """The driving threads' operators, calls and ranges."""
        return self.driving & ~self.spans.is_frame & ~self.spans.is_step

    @cached_property
    def labelled_time(self) -> Intervals:
        return self.spans.union(self.is_labelled)

    @cached_property
    def pauses(self) -> dict[str, Intervals]:
        """Each of `PAUSES`. None overlaps another."""
        spans, found, claimed = self.spans, {}, Intervals.of()
        named = spans.named(self.driving, re.compile("|".join(PAUSES.values()), re.I).search)
        for name, words in PAUSES.items():
            own = spans.named(named, re.compile(words, re.I).search) if named.any() else named
            time = spans.union(own)
            if name == "worker_restart" and time:
                time |= self._loading_around(time)
            found[name] = time - claimed
            claimed |= time
        return found

    @cached_property
    def activities(self) -> dict[str, Intervals]:
        """When a driving thread was in each activity. Where they overlap, the first one counts."""
        spans, paused = self.spans, Intervals.of()
        for time in self.pauses.values():
            paused |= time
        # TensorFlow asks for a batch on a thread of its pool, while the training thread waits.
        pooled = spans.named(spans.of_kind("input"), lambda name: "IteratorGetNext" in name)
        return {
            "input": spans.union((spans.of_kind("input") & self.driving) | pooled) - paused,
            "pause": paused,
            "sync": spans.union(spans.of_kind("sync") & self.driving),
            "comm": spans.union(spans.of_kind("comm") & self.driving),
            "optimizer": self._updating(),
            "launch": spans.union(spans.of_kind("launch") & self.driving),
            "operators": spans.union(self.is_operator & self.driving),
        }

    @cached_property
    def _is_optimizer(self) -> Mask:
        ranges = self.spans.on_host & self.spans.of_kind("annotation")
        return self.spans.named(ranges, lambda name: name.lower().startswith("optimizer"))

    def _updating(self) -> Intervals:
        """The optimizer's ranges, without the forward and backward pass of a closure in them."""
        spans, operators = self.spans, self.is_operator & self.driving
        ranges = spans.union(self._is_optimizer & self.driving)
        if not ranges:
            return ranges
        passes = spans.named(operators, _BACKWARD.search)
        if not passes.any() and spans.named(operators, _UPDATE.search).any():
            passes = self.is_layer
        ends = np.append(0, np.sort(spans.end[passes], kind="stable"))
        last = ends[np.searchsorted(ends, ranges.ends, side="right") - 1]
        return Intervals.of(np.maximum(ranges.starts, last), ranges.ends)

    def _loading_around(self, starting: Intervals) -> Intervals:
        """The wait in which the old workers stop, and that for the first batch of the new."""
        spans = self.spans
        rows = np.flatnonzero(spans.of_kind("input") & self.driving)
        rows = rows[np.argsort(spans.start[rows], kind="stable")]
        following = np.searchsorted(spans.start[rows], starting.ends)
        beside = np.append(following - 1, following)
        return spans.union(rows[beside[(beside >= 0) & (beside < len(rows))]])

    def _runs_beside(self, thread: Mask, launches: np.ndarray) -> bool:
        """Whether the training thread goes on launching while this one is busy."""
        if len(launches) < 2:
            return False
        busy = self.spans.union(thread & ~self.spans.is_frame & ~self.spans.of_kind("annotation"))
        meanwhile = np.count_nonzero(busy.within(launches, launches + 1))
        return bool(2 * meanwhile * np.ptp(launches).astype(float) > len(launches) * busy.total)

    def _on_lane(self, lane: int) -> Mask:
        return self.spans.on_host & (self._lane == lane)  # type: ignore[no-any-return]
