"""What a cause of slow kernels has to say for itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import polars as pl

from stallmap.model import units
from stallmap.model.columns import Texts
from stallmap.report.kernel_names import brief_name
from stallmap.topics.efficiency.analysis.kernels import Kernels

DURATION = pl.col("duration_ns")
OF_CALL = DURATION / pl.col("device_ns")
"""A kernel's share of its call's time."""
STREAM = ("member", "device", "lane")


class Words(NamedTuple):
    title: str
    """It gets the gain for its end."""
    evidence: Sequence[str | None]
    advice: str
    caveat: str
    """What the gain assumes."""


class Cause(ABC):
    name: ClassVar[str]
    label: ClassVar[str]
    """The change, in the table of what-ifs."""
    is_exclusive: ClassVar[bool] = True
    """Its kernels are not also blamed on a later cause that is exclusive."""

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels

    @abstractmethod
    def best_ns(self) -> pl.Expr:
        """Each kernel's duration after the fix, or null where it is not affected."""

    @abstractmethod
    def describe(self, affected: pl.DataFrame, gain_of: Callable[[pl.Expr], float]) -> Words:
        """`gain_of` replays the job with other durations."""

    def time(self, rows: pl.DataFrame) -> str:
        """`12 ms a step, 40% of kernel time`."""
        total, kernels = float(rows["duration_ns"].sum()), self.kernels
        each = units.duration(total / kernels.device_steps) + " a step" * kernels.job.steps.marked
        return f"{each}, {total / max(kernels.total_ns, total):.0%} of kernel time"

    def longest(self, rows: pl.DataFrame, by: pl.Expr, most: int = 3) -> str | None:
        """A sentence on the values of `by` that take the most time."""
        totals = rows.group_by(set(by.meta.root_names())).agg(DURATION.sum())
        totals = totals.group_by(key=by.cast(pl.String)).agg(DURATION.sum()).drop_nulls()
        top = totals.sort("duration_ns", "key", descending=[True, False]).head(most)
        each = self.kernels.device_steps
        named = [f"{brief_name(key)} ({units.duration(ns / each)})" for key, ns in top.iter_rows()]
        return (
            f"The longest {'are' if named[1:] else 'is'} {units.listed(named)}." if named else None
        )


def shaped_name() -> pl.Expr:
    """The operator with its shapes where they are known, and else the kernel."""
    call, shapes, name = (pl.col(key).cast(pl.String) for key in ("call_name", "shapes", "name"))
    return pl.coalesce(pl.format("{} of {}", call, shapes), name)


def named(column: str, pattern: str) -> pl.Expr:
    """Whether a dictionary-encoded name matches. Each distinct one is tested once."""

    def test(names: pl.Series) -> pl.Series:
        distinct, position = Texts(names).dense()
        return distinct.str.contains(pattern).fill_null(False).gather(position)

    return pl.col(column).map_batches(test, pl.Boolean)


def looked_up(column: str, values: Mapping[str, float]) -> pl.Expr:
    """The value for each of a dictionary-encoded column's few texts, or null."""
    found = (pl.when(pl.col(column) == key).then(float(value)) for key, value in values.items())
    return pl.coalesce(*found, pl.lit(None, pl.Float64))
