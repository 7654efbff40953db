"""Act on a module once the script has imported it. The probe imports nothing on its behalf."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Awaited:
    """Calls `on_import` with the module, now or as soon as its code has run."""

    def __init__(
        self,
        name: str,
        on_import: Callable[[ModuleType], object],
        on_missing: Callable[[], None] = lambda: None,
    ) -> None:
        self._name, self._on_import, self._on_missing = name, on_import, on_missing
        self._searching = False
        if sys.modules.get(name) is not None:
            on_import(sys.modules[name])
        else:
            sys.meta_path = [self, *sys.meta_path]

    def cancel(self) -> None:
        # A new list, because an import in another thread may be going through this one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, *where: Any, **options: Any) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            for finder in sys.meta_path:
                if hasattr(finder, "find_spec") and (
                    spec := finder.find_spec(name, *where, **options)
                ):
                    return self._watched(spec)
        finally:
            self._searching = False
        self._on_missing()
        return None

    def _watched(self, spec: ModuleSpec) -> ModuleSpec:
        # Libraries look a module up without importing it, so only running it counts.
        loader: Any = spec.loader
        if not (hasattr(loader, "exec_module") and hasattr(loader, "__dict__")):
            return spec
        run_module = loader.exec_module

        def run_then_tell(module: ModuleType) -> None:
            run_module(module)
            if module.__name__ == self._name and self in sys.meta_path:
                self.cancel()
                self._on_import(module)

        loader.exec_module = run_then_tell
        return spec


def swap(module: ModuleType, path: str, wrapped: Callable[[Any], Any]) -> Callable[[], None]:
    """Put `wrapped(original)` at the dotted path, if it exists. The result takes that back."""
    *owners, name = path.split(".")
    owner: Any = functools.reduce(lambda outer, own: getattr(outer, own, None), owners, module)  # type: ignore[arg-type,return-value]
    if owner is None or (original := vars(owner).get(name)) is None:
        return lambda: None
    replacement = wrapped(original)

    def restore() -> None:
        if vars(owner).get(name) is replacement:  # else someone has built on it since
            setattr(owner, name, original)

    setattr(owner, name, replacement)
    return restore


def replace(target: str, wrapped: Callable[[Any], Any]) -> None:
    """`swap` at `module:path` for good, once the script has imported that module."""
    module, _, path = target.partition(":")
    Awaited(module, lambda found: swap(found, path, wrapped))
