"""Name what PyTorch's profiler leaves blank."""

from __future__ import annotations

import functools
import gc
import re
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .capture import close_range, open_range
from .patches import Patches
from .plan import Plan

if TYPE_CHECKING:
    from .patches import Observation

_CLIPPERS = "torch.nn.utils"
_LASTING = {
    # Scripts import these by name, and may compile them, so they are replaced once and early.
    f"{_CLIPPERS}:clip_grad_norm_": "CLIP_GRAD",
    f"{_CLIPPERS}:clip_grad_value_": "CLIP_GRAD",
    f"{_CLIPPERS}.clip_grad:clip_grad_norm_": "CLIP_GRAD",
    f"{_CLIPPERS}.clip_grad:clip_grad_value_": "CLIP_GRAD",
}
_DURING_CAPTURE = {
    # The public functions call these by name, so `from torch import save` is labelled too.
    "torch.serialization:_save": "CHECKPOINT_SAVE",
    # Truncating the last checkpoint, and closing the new one, can take as long as writing it.
    "torch.serialization:_open_zipfile_writer_file.__init__": "CHECKPOINT_SAVE",
    "torch.serialization:_open_zipfile_writer_file.__exit__": "CHECKPOINT_SAVE",
    "torch.distributed.checkpoint.state_dict_saver:_save_state_dict": "CHECKPOINT_SAVE",
    "safetensors.torch:serialize_file": "CHECKPOINT_SAVE",
    "torch.distributed.fsdp:FullyShardedDataParallel.clip_grad_norm_": "CLIP_GRAD",
    "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter.__init__": "WORKER_START",
    # Samples miss much of it: it is many short stretches of Python inside operators.
    "torch.fx.traceback:format_stack": "ANOMALY_TRACEBACK",
}
_FETCHERS = ("_MapDatasetFetcher", "_IterableDatasetFetcher")
_COMPILER = "torch._dynamo.convert_frame"
_VALUE = re.compile(r"(==|!=| in ) .*")
_LONGEST_REASON = 160


class Labels:
    """A call gets a profiler range. What is known only afterwards goes to `late`."""

    def __init__(self, plan: Plan) -> None:
        self._names = plan.labels
        self._thread: int | None = None
        self.late: list[tuple[str, int, int]] = []
        """Name, start and end of ranges on the training thread, which the recorder adds."""
        self._feeding: tuple[str | None, int] = None, 0
        self._sampled_at = 0
        self._evaluated: tuple[Any, int] | None = None
        self._reason = ""

    def attach(self, patches: Patches) -> None:
        for target, label in _LASTING.items():
            patches.observe(target, functools.partial(self._call, label))

    def start(self, patches: Patches) -> None:
        self._thread, self.late = threading.get_ident(), []
        patches.callback(setattr, self, "_thread", None)
        patches.callback(self.end_step)
        for target, label in _DURING_CAPTURE.items():
            patches.observe(target, functools.partial(self._call, label))
        for fetcher in _FETCHERS:
            patches.observe(f"torch.utils.data._utils.fetch:{fetcher}.fetch", self._fetch(patches))
        patches.observe("torch.nn:Module.eval", self._eval)
        patches.observe(f"{_COMPILER}:_compile", self._compile)
        for name in ("reason", "reasons"):
            patches.observe(f"{_COMPILER}:get_and_maybe_log_recompilation_{name}", self._explain)
        self._label_collections(patches)

    def sampled(self, feeder: str | None, due: int, now: int) -> None:
        """From the sampler's thread. A change happened halfway between two samples, on average."""
        change = (self._sampled_at + due) // 2 if self._sampled_at else due
        self._sampled_at = now
        waited_for, since = self._feeding
        if feeder != waited_for:
            self._feeding = feeder, change
            if waited_for is not None:
                self.late.append((self._names["ITERATOR"].format(waited_for), since, change))
        self._end_evaluation(change)

    def end_step(self) -> None:
        """A module that is still in evaluation mode is a frozen one."""
        self._end_evaluation(time.time_ns())
        self._evaluated = None

    def _call(self, label: str, *_: object, **__: object) -> Observation:
        if self._thread is not None:
            handle = open_range(self._names[label])
            try:
                yield
            finally:
                close_range(handle)

    def _fetch(self, patches: Patches) -> Callable[..., Observation]:
        labelled = patches.observing(functools.partial(self._call, "COLLATE"))

        def fetch(fetcher: Any, *_: object) -> Observation:
            collate = fetcher.collate_fn
            fetcher.collate_fn = labelled(collate)
            try:
                yield
            finally:
                fetcher.collate_fn = collate

        return fetch

    def _eval(self, module: Any) -> Observation:
        """Lightning goes back to training without a call, so the end is found by looking."""
        now = time.time_ns()
        self._end_evaluation(now)
        if threading.get_ident() == self._thread and module.training and not self._evaluated:
            yield
            self._evaluated = module, now

    def _end_evaluation(self, now: int) -> None:
        if (evaluated := self._evaluated) and evaluated[0].training:
            self._evaluated = None
            self.late.append((self._names["EVALUATION"], evaluated[1], now))

    def _compile(self, *_: object, **__: object) -> Observation:
        if threading.get_ident() == self._thread:
            start, self._reason = time.time_ns(), self._names["FIRST_COMPILE"]
            try:
                yield
            finally:
                self.late.append((self._names["COMPILE"] + self._reason, start, time.time_ns()))

    def _explain(self, *_: object, **__: object) -> Observation:
        if reasons := (yield):
            guard = (reasons if isinstance(reasons, str) else reasons[0]).splitlines()[0]
            guard = re.sub(r"^\S*\d: |\s+#.*", "", guard)
            self._reason = _VALUE.sub(r"\1 ...", guard)[:_LONGEST_REASON]

    def _label_collections(self, patches: Patches) -> None:
        running: list[object] = []

        def on_collection(phase: str, details: dict[str, int]) -> None:
            # The youngest generation takes microseconds, many times a step.
            if phase == "start" and details["generation"] > 0:
                running.append(open_range(self._names["GARBAGE_COLLECTION"]))
            elif running:
                close_range(running.pop())

        callback = patches.shielded(on_collection)
        gc.callbacks.append(callback)
        patches.callback(gc.callbacks.remove, callback)
