"""Find the ends of training steps, and the moments at which a profiler can start and stop."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .patches import Patches, being_traced

if TYPE_CHECKING:
    from .patches import Observation

BACKWARD = (
    "torch.autograd:_engine_run_backward"
    if hasattr(torch.autograd, "_engine_run_backward")
    else "torch.autograd:backward"
)
GRAD_SCALER = (
    "torch.amp.grad_scaler:GradScaler.step"
    if hasattr(torch.amp, "GradScaler")
    else "torch.cuda.amp.grad_scaler:GradScaler.step"
)
_RANGE = "torch.autograd.profiler:record_function"
_GRAPH = "torch.cuda.graphs:CUDAGraph"
_PATIENCE = 50
"""Calls of another optimizer, with none of the closing one, after which that one has retired."""


class _Open(threading.local):
    def __init__(self) -> None:
        self.calls: set[int] = set()
        """What this thread is inside of, and must leave before a step can end."""


class Cadence:
    """A step ends when the outermost call around its last update returns.

    That call is `optimizer.step`, a GradScaler's or DeepSpeed's step, a backward pass whose hooks
    update, or the replay of a CUDA graph that holds an update. With several optimizers the last to
    appear closes the step: the generator's in a GAN, the outer one where one wraps another.
    """

    def __init__(
        self,
        on_step: Callable[[bool], None],
        on_safe_point: Callable[[], None],
        may_change: Callable[[], bool],
    ) -> None:
        """`on_step` is told whether the step is a new one, or the last one ending again.

        It ends again when another optimizer, or a CUDA graph, takes over. So a rank counts the same
        steps however many optimizers it has. `may_change` says whether an optimizer may do so now.
        """
        self._on_step, self._on_safe_point, self._may_change = on_step, on_safe_point, may_change
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.open_ranges: set[int] = set()
        """The script's `record_function` ranges that began under a profiler and have not ended."""
        self.uses_graphs = False
        self._closing: Callable[[], Any] = lambda: None
        self._calls: Counter[int] = Counter()
        self._open = _Open()
        self._due: bool | None = None
        self._traced: Any = None
        self._stepping_graphs: weakref.WeakSet[Any] = weakref.WeakSet()

    def attach(self, patches: Patches) -> None:
        after_call = patches.shielded(self._after_call)

        def hook(optimizer: Any, *_: object) -> None:
            if being_traced():  # compiled code repeats an assignment, and needs no graph break
                self._traced = optimizer
            else:
                after_call(optimizer)

        patches.never_compile(hook)
        patches.callback(register_optimizer_step_post_hook(hook).remove)
        patches.observe(f"{_RANGE}.__enter__", self._range_begins)
        patches.observe(f"{_RANGE}.__exit__", self._range_ends)
        patches.observe(BACKWARD, self._backward)
        patches.observe(GRAD_SCALER, self._scaled_step)
        patches.observe("deepspeed.runtime.engine:DeepSpeedEngine._take_model_step", self._zero)
        patches.observe(f"{_GRAPH}.capture_begin", self._graph_begins)
        patches.observe(f"{_GRAPH}.capture_end", self._graph_ends)
        patches.observe(f"{_GRAPH}.replay", self._replay)

    def is_safe(self) -> bool:
        """Autograd restores its thread's profiler after each task, and graphs allow no waiting."""
        return not self._open.calls and torch._C._current_graph_task_id() == -1

    def _settle(self) -> None:
        if self.is_safe():
            due, self._due = self._due, None
            if due is None:
                self._on_safe_point()
            else:
                self._on_step(due)

    def _inside(self) -> Observation:
        token = object()
        self._open.calls.add(id(token))
        try:
            yield
        finally:
            self._open.calls.discard(id(token))

    def _after_call(self, optimizer: Any) -> None:
        self._updated(optimizer)
        self._settle()

    def _updated(self, optimizer: Any) -> None:
        closing = self._closing()
        if optimizer is not closing:
            new = optimizer not in self.optimizers
            self.optimizers.add(optimizer)
            self._calls[id(optimizer)] += 1
            retired = closing is None or self._calls[id(optimizer)] > _PATIENCE
            if not (retired or (new and self._may_change())):
                return
            self._closing = weakref.ref(optimizer)
            self._due = retired or bool(self._due)
        else:
            self._due = True
        self._calls.clear()

    def _range_begins(self, label: Any) -> Observation:
        """Hooks run inside PyTorch's `Optimizer.step` range, which a step's marker must not cut."""
        yield
        if label.name.startswith("Optimizer.step#"):
            self._open.calls.add(id(label))
        elif torch.autograd._profiler_enabled():
            self.open_ranges.add(id(label))

    def _range_ends(self, label: Any, *_: object) -> Observation:
        self.open_ranges.discard(id(label))
        if id(label) in self._open.calls:
            self._open.calls.discard(id(label))
            yield
            self._settle()

    def _backward(self, *_: object, **__: object) -> Observation:
        traced, self._traced = self._traced, None
        if traced is not None:
            self._after_call(traced)
        yield from self._inside()
        self._settle()

    def _scaled_step(self, _: object, optimizer: Any, *__: object, **___: object) -> Observation:
        """After an overflow the scaler skips the optimizer, and the step ends all the same."""
        yield from self._inside()
        if self._due is None and self._closing() in (optimizer, None):
            self._updated(optimizer)
        self._settle()

    def _zero(self, *_: object, **__: object) -> Observation:
        """ZeRO calls the optimizer once for each group of parameters, or never on an overflow."""
        yield from self._inside()
        self._due = True
        self._settle()

    def _graph_begins(self, graph: Any, *_: object, **__: object) -> Observation:
        self.uses_graphs = True
        yield
        self._open.calls.add(id(graph))

    def _graph_ends(self, graph: Any) -> Observation:
        self._open.calls.discard(id(graph))
        yield
        if self._due is not None:  # the update has not run, and will with each replay
            self._stepping_graphs.add(graph)
            self._due = False

    def _replay(self, graph: Any) -> Observation:
        self.uses_graphs = True
        self._settle()
        yield
        if graph in self._stepping_graphs:
            self._due = True
            self._settle()
