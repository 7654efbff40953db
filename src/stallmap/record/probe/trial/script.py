"""The running script, as a fix can change it."""

from __future__ import annotations

import functools
import importlib
import inspect
import random
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from ..imports import replace
from ..patches import Patches, being_traced
from ..plan import launcher_rank
from .order import NUDGED, RESEEDED, Order, give_up
from .stopwatch import Stopwatch

_SEED, _OTHER_SEED = 1_000_003, 2_000_003


class Script:
    """Unlike `record`, this lets a fix raise: the script then fails as it would with the code."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._patches = Patches(give_up)
        self.stopwatch = Stopwatch(order, self._patches)
        self._model_actions: list[Callable[[Any], object]] = []
        self._seen: set[int] = set()
        self._reseeded = False

    def attach(self) -> None:
        _seed(_SEED)  # for a script that does not, so that its runs can be compared
        for name, options in self._order.fixes:
            importlib.import_module(f"{__package__}.fixes.{name}").apply(self, **options)
        if self._order.twist == NUDGED:
            self.stopwatch.after_first_step.append(self._nudge)
        elif self._order.twist == RESEEDED:
            self.stopwatch.after_first_step.append(self._reseed)
            self.before("torch.utils.data:DataLoader.__iter__", self._reseed)
        self.stopwatch.attach()

    def before(self, target: str, action: Callable[..., object]) -> None:
        """Call `action` with the arguments of each call of `module:name`."""

        def call(original: Any, *arguments: Any, **options: Any) -> Any:
            action(*arguments, **options)
            return original(*arguments, **options)

        self.around(target, call)

    def override(self, target: str, changes: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """`changes` gets the arguments of a call by name, and returns those to replace."""
        signature = functools.lru_cache(inspect.signature)

        def call(original: Any, *arguments: Any, **options: Any) -> Any:
            given = signature(original).bind(*arguments, **options)
            given.apply_defaults()
            given.arguments.update(changes(given.arguments))
            return original(*given.args, **given.kwargs)

        self.around(target, call)

    def around(self, target: str, call: Callable[..., Any]) -> None:
        """`call` gets the original, and then its arguments."""

        def wrapped(original: Any) -> Any:
            @functools.wraps(original)
            def changed(*arguments: Any, **options: Any) -> Any:
                return call(original, *arguments, **options)

            self._patches.never_compile(changed)
            return changed

        self._patches.never_compile(call)
        replace(target, wrapped)

    def with_each_model(self, action: Callable[[Any], object]) -> None:
        """Call it with each outermost module that trains, before that first runs."""
        if not self._model_actions:
            meet = self._patches.shielded(self._meet)

            def hook(module: Any, _: object) -> None:
                if not being_traced():
                    meet(module)

            self._patches.never_compile(hook)
            self.stopwatch.after_first_step.append(register_module_forward_pre_hook(hook).remove)
            self.before(
                "torch.nn.parallel:DistributedDataParallel.__init__",
                lambda _, module, *__, **___: meet(module),
            )
        self._model_actions.append(action)

    def _meet(self, module: Any) -> None:
        if id(module) in self._seen:
            return
        parts = [part for part in module.modules() if id(part) not in self._seen]
        self._seen.update(map(id, parts))
        if any(own.requires_grad for part in parts for own in part.parameters(recurse=False)):
            for action in self._model_actions:
                action(module)

    def _nudge(self) -> None:
        """By one rounding error, as another order of summation would."""
        for optimizer in self.stopwatch.cadence.optimizers:
            for weights in (own for group in optimizer.param_groups for own in group["params"]):
                if weights.is_floating_point():
                    weights.data.mul_(1 + torch.finfo(weights.dtype).eps)

    def _reseed(self, loader: Any = None) -> None:
        """After the model is made, so that only batches, augmentation and dropout differ."""
        if not self._reseeded:
            self._reseeded = True
            _seed(_OTHER_SEED)
            if getattr(loader, "generator", None) is not None:
                loader.generator.manual_seed(_OTHER_SEED)


def _seed(seed: int) -> None:
    seed += launcher_rank()[0]
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    torch.cuda.manual_seed_all(seed)  # it waits for CUDA to start
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
