"""Steps, and the places where a pipeline can be split."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from stallmap.model.errors import UsageError
from stallmap.tune import fingerprint
from stallmap.tune.seeding import Key
from stallmap.tune.source import Source

Keyed = tuple[Key, Any]
SOURCE = "source"
"""What messages call the fetching of an item."""


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[..., Any]
    deterministic: bool
    takes_rng: bool
    depends_on: tuple[str, ...]
    batched: bool
    """It takes and gives a whole batch. Such steps come last, and are never stored."""

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        name: str | None,
        deterministic: bool,
        depends_on: tuple[str, ...],
        batched: bool,
    ) -> "Step":
        if not callable(function):
            raise UsageError(f"a step must be a function, not a {type(function).__name__}")
        name = name or _name(function)
        takes_rng = _takes_rng(function)
        if takes_rng and deterministic:
            raise UsageError(f"step {name!r} takes `rng`, so it cannot be deterministic")
        step = cls(name, function, deterministic, takes_rng, depends_on, batched)
        if batched and step.is_generator:
            raise UsageError(f"step {name!r} is batched, so it must return its batch, not yield")
        return step

    @property
    def storable(self) -> bool:
        return self.deterministic and not self.batched

    @property
    def bar(self) -> str:
        """Why it is not `storable`."""
        return "is batched" if self.batched else "is not declared deterministic"

    @property
    def is_generator(self) -> bool:
        called = (self.function, type(self.function).__call__)
        return any(map(inspect.isgeneratorfunction, called))

    def digest(self) -> str:
        return fingerprint.of_step(self.function, self.depends_on)


def _name(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def _takes_rng(function: Callable[..., Any]) -> bool:
    if isinstance(function, partial) and "rng" in function.keywords:
        return False
    try:
        return "rng" in list(inspect.signature(function).parameters)[1:]
    except (TypeError, ValueError):  # some built-in functions have no signature
        return False


@dataclass(frozen=True)
class Recipe:
    """A source and its steps. A split is how many of the steps are stored."""

    source: Source
    steps: tuple[Step, ...]

    @property
    def deepest_split(self) -> int:
        online = (at for at, step in enumerate(self.steps) if not step.storable)
        return next(online, len(self.steps))

    @property
    def why_nothing_stored(self) -> str:
        return f"the first step {self.steps[0].bar}" if self.steps else "there are no steps"

    def split_name(self, split: int) -> str:
        """As PRESTO names its strategies."""
        return f"{split}-{self.steps[split - 1].name if split else 'fully-online'}"

    def find_split(self, wanted: int | str) -> int:
        """A split from its number, its name or the name of its last stored step."""
        names = [self.split_name(split) for split in range(len(self.steps) + 1)]
        for split, name in enumerate(names):
            if str(wanted) not in (name, *name.split("-", 1)):
                continue
            if split > self.deepest_split:
                step = self.steps[self.deepest_split]
                raise UsageError(f"split {name} would store step {step.name!r}, which {step.bar}")
            return split
        raise UsageError(f"there is no split {wanted!r}; there are {', '.join(names)}")
