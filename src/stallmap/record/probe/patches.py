"""Watch other people's functions in a way that cannot hurt them, and take the changes back.

The probe's code never stands between a caller and the function that it called: an *observer* runs
before and after, and whatever it raises goes to `on_fault`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from .imports import Awaited, swap
from .plan import Plan

if TYPE_CHECKING:
    Observation = Generator[None, Any, None]
    """Yields once, for the call, and is sent its result. It is closed if the call raises."""

being_traced: Callable[[], bool] = getattr(
    torch.compiler, "is_dynamo_compiling", torch._utils.is_compiling
)
"""True only in code that `torch.compile` is reading. It must meet nothing of the probe's there."""

_set_compiler = torch._C._dynamo.eval_frame.set_eval_frame


class Patches(ExitStack):
    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        super().__init__()
        self._on_fault = on_fault

    @classmethod
    def of_part(cls, part: str, plan: Plan) -> Patches:
        """For a part that the recording can do without."""
        return cls(functools.partial(plan.note_fault, part))

    def shielded(self, action: Callable[..., Any]) -> Callable[..., Any]:
        """The action, hidden from `torch.compile`. Once it has failed it does nothing."""
        broken = False

        def shield(*arguments: Any, **options: Any) -> Any:
            nonlocal broken
            if broken:
                return None
            compiler = _set_compiler(None)
            try:
                return action(*arguments, **options)
            except Exception as error:
                broken = True
                with suppress(Exception):
                    self._on_fault(error)
                return None
            finally:
                _set_compiler(compiler)

        self.never_compile(shield)
        return shield

    def observe(self, target: str, observer: Callable[..., Observation]) -> None:
        """Run `observer` with the arguments of each call of `module:name`, if there is one."""
        self.replace(target, self.observing(observer))

    def observing(self, observer: Callable[..., Observation]) -> Callable[[Any], Any]:
        """A decorator. An observer that returns before it yields has no interest in the call."""

        def begin(*arguments: Any, **options: Any) -> Observation | None:
            observation = observer(*arguments, **options)
            return observation if next(observation, True) is None else None

        before, after = self.shielded(begin), self.shielded(_resume)

        def wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(original)
            def observed(*arguments: Any, **options: Any) -> Any:
                if being_traced():
                    return original(*arguments, **options)
                observation = before(*arguments, **options)
                try:
                    result = original(*arguments, **options)
                except BaseException:
                    after(observation)
                    raise
                after(observation, result)
                return result

            self.never_compile(observed)
            return observed

        return wrapped

    def replace(self, target: str, wrapped: Callable[[Any], Any]) -> None:
        """Put `wrapped(original)` at `module:name`, once the script has imported that module."""
        module, _, path = target.partition(":")

        def patch(module: ModuleType) -> None:
            self.callback(swap(module, path, wrapped))

        self.callback(Awaited(module, self.shielded(patch)).cancel)

    def never_compile(self, function: Callable[..., Any]) -> None:
        """After a graph break, `torch.compile` would take up each function that is called."""
        code = function.__code__
        if code not in _skipped:
            _skipped.add(code)

            def skip(frames: ModuleType) -> None:
                with suppress(Exception):
                    frames.skip_code(code)

            Awaited("torch._dynamo.eval_frame", skip)


_skipped: set[object] = set()


def _resume(observation: Observation | None, *result: object) -> None:
    if observation is None:
        return
    if not result:
        observation.close()
        return
    with suppress(StopIteration):
        observation.send(*result)
