"""One rank's timeline, and the reductions that let a job be analysed a rank at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import polars as pl

Reduced = Mapping[str, pl.DataFrame]
T = TypeVar("T")


@dataclass(frozen=True)
class Reducer:
    """A function from one rank to a few small tables, without `run` and `rank`.

    It must accept a trace with no rows. With a name, its results are cached, so it must then depend
    on nothing but the trace.
    """

    function: Callable[["Trace"], Reduced]
    name: str | None = None
    needs_times: bool = False
    """It means nothing for spans that were laid end to end."""


_NAMES: set[str] = set()


def reducer(
    name: str, *, needs_times: bool = False
) -> Callable[[Callable[["Trace"], Reduced]], Reducer]:
    if name in _NAMES:
        raise ValueError(f"two reducers are named {name!r}")
    _NAMES.add(name)
    return lambda function: Reducer(function, name, needs_times)


@dataclass(frozen=True)
class Trace:
    """The rows of one rank of one run. `spans` has dictionary-encoded text and no `run`."""

    run: str
    rank: int | None
    spans: pl.DataFrame
    steps: pl.DataFrame
    collectives: pl.DataFrame
    reduced: dict[str, Reduced] = field(default_factory=dict)
    _memo: dict[object, Any] = field(default_factory=dict)

    def reduce(self, reducer: Reducer) -> Reduced:
        if reducer.name is None:
            return reducer.function(self)
        if reducer.name not in self.reduced:
            self.reduced[reducer.name] = reducer.function(self)
        return self.reduced[reducer.name]

    def memo(self, view: Callable[["Trace"], T]) -> T:
        """`view(self)`, computed once, so that reducers share the work."""
        if view not in self._memo:
            self._memo[view] = view(self)
        return cast(T, self._memo[view])


@dataclass(frozen=True)
class RankSpans:
    """A handle on one rank's spans, which stay out of memory until `load` is called."""

    run: str
    rank: int | None
    source: str
    rows: int
    load: Callable[[], pl.DataFrame]
    reduced: dict[str, Reduced] = field(default_factory=dict)
