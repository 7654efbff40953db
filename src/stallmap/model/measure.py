"""What every kind of input is reduced to before it is compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stallmap.model.profile import Profile
from stallmap.model.units import counted

PARTS = pl.Schema(
    {
        "kind": pl.Categorical(),
        "name": pl.Categorical(),
        "position": pl.Int64(),  # in `times`
        "rank": pl.Int32(),  # where there are several, each has its share of the mean over them
        "time_ns": pl.Float64(),
        "calls": pl.Float64(),
    }
)


@dataclass(frozen=True)
class Series:
    """One run's measurements of one thing, in the order that they were taken."""

    run: str
    times: NDArray[np.float64]
    parts: pl.DataFrame = field(default_factory=PARTS.to_frame)
    """What each time was spent in. A part without a row at a position took no time there."""
    case: tuple[tuple[str, object], ...] = ()
    """The settings that it ran with, where an input measures several, such as message sizes."""
    warm_up: int | None = None
    """How many of the first times are warm-up, where the timeline has said so."""
    input_wait_ns: float | None = None

    @classmethod
    def once(cls, run: str, time_ns: float, **case: object) -> "Series":
        return cls(run, np.array([time_ns], dtype=np.float64), case=tuple(case.items()))


@dataclass(frozen=True)
class Measure:
    """One way to time a run. `Measured` describes the fields."""

    name: str
    noun: str
    series: Callable[[str, Profile], list[Series]]
    warms_up: bool = False
    caveat: str | None = None
    made_of: tuple[str, ...] | None = None


@dataclass(frozen=True)
class InputKind:
    name: str
    fits: Callable[[Profile], bool]
    measures: Sequence[Measure]
    """The first that both sides have is used."""


@dataclass(frozen=True)
class Measured:
    """Both inputs, in the same terms."""

    measure: str
    """What a time is, such as `step time`."""
    noun: str
    """What one time belongs to, such as `step`."""
    before: list[Series]
    after: list[Series]
    warms_up: bool = False
    """The times are of equal work done one after the other, so the first may be slow."""
    made_of: tuple[str, ...] | None = None
    """The kinds of part that count in a time, if not all do."""
    notes: tuple[str, ...] = ()

    def count(self, times: int) -> str:
        """`1 step`, `20 batches`."""
        return counted(times, self.noun, self.noun + ("es" if self.noun[-1] in "hs" else "s"))


def as_parts(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows that may lack `rank` and `calls`, in the form of `Series.parts`."""
    whole = rows.with_columns(
        pl.col("name").fill_null("(unnamed)"),
        **{name: pl.lit(None) for name in PARTS if name not in rows.columns},
    )
    typed = whole.select(pl.col(name).cast(dtype) for name, dtype in PARTS.items())
    return typed.drop_nulls("time_ns")


def input_wait_ns(runs: Sequence[Series]) -> float | None:
    waits = [run.input_wait_ns for run in runs if run.input_wait_ns is not None]
    return float(np.mean(waits)) if waits else None
