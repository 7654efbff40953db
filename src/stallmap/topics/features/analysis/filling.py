"""Filling a table's gaps with what was learnt from training rows, and aligning new profiles."""

from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import numpy as np

from stallmap.model.errors import UsageError
from stallmap.topics.features.analysis.selection import Selection
from stallmap.topics.features.analysis.table import FeatureTable, column_means
from stallmap.topics.features.names import INDICATOR, Group, guess_group, split_column

Fill = Literal["mean", "complete", "none"]

FORMAT = "stallmap-filling"
VERSION = 1
"""1: `means` and `indicators`, each in column order."""


class _Stamp(msgspec.Struct):
    format: str
    version: int


class _Stored(_Stamp):
    means: dict[str, float]
    indicators: list[str]


@dataclass(frozen=True, repr=False)
class Filling:
    """The columns of a filled table, and the value that stands in for a gap in each."""

    means: dict[str, float]
    indicators: tuple[str, ...]
    """The kernels, calls and signals that get an `indicator_` column."""

    @classmethod
    def fit(
        cls,
        train: FeatureTable,
        fill: Literal["mean", "complete"] = "mean",
        selection: Selection | None = None,
    ) -> "Filling":
        """Learn from these rows alone. A column that none of them has is left out.

        With `complete`, so is every column with a gap; the means then serve only later rows.
        """
        if fill not in ("mean", "complete"):
            raise UsageError(f"a filling is mean or complete, not {fill!r}")
        if not train.files:
            raise UsageError("there are no training rows to fit the filling on")
        gaps = np.isnan(train.values).sum(axis=0)
        usable = gaps == 0 if fill == "complete" else gaps < len(train.files)
        means = dict(zip(train.columns, column_means(train.values).tolist(), strict=True))
        groups: dict[str, Group] = {
            name: train.groups[name] for name in train.columns_where(usable)
        }
        for column in train.columns_where(usable & (gaps > 0)):
            groups.setdefault(INDICATOR + split_column(column)[1], train.groups[column])
        return cls._of((selection or Selection()).among(groups, groups), means)

    def select(self, selection: Selection, table: FeatureTable) -> "Filling":
        """Fewer columns. The table says which group each name is in."""
        return self._of(selection.among(self.columns, self._groups(table)), self.means)

    @classmethod
    def _of(cls, kept: list[str], means: dict[str, float]) -> "Filling":
        return cls(
            {name: means[name] for name in kept if not name.startswith(INDICATOR)},
            tuple(sorted(split_column(name)[1] for name in kept if name.startswith(INDICATOR))),
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.means, *(INDICATOR + name for name in self.indicators))

    def apply(self, table: FeatureTable) -> FeatureTable:
        """Align any table: set the indicators, fill gaps, drop unknown columns, match the order."""
        measured = table.with_columns(list(self.means)).values
        filled = np.where(np.isnan(measured), np.array(list(self.means.values())), measured)
        values = np.hstack([filled, table.presence(self.indicators)])
        return replace(table, columns=self.columns, values=values, groups=self._groups(table))

    def _groups(self, table: FeatureTable) -> dict[str, Group]:
        known = {split_column(name)[1]: group for name, group in table.groups.items()}
        return {c: known.get(split_column(c)[1]) or guess_group(c) for c in self.columns}

    def to_json(self) -> str:
        stored = _Stored(FORMAT, VERSION, self.means, list(self.indicators))
        return msgspec.json.format(msgspec.json.encode(stored)).decode() + "\n"

    @classmethod
    def from_json(cls, text: str) -> "Filling":
        try:
            stamp = msgspec.json.decode(text, type=_Stamp)
            if stamp.format != FORMAT:
                raise UsageError(f"this is not a saved filling: its format is {stamp.format!r}")
            if stamp.version != VERSION:
                raise UsageError(
                    f"the filling has version {stamp.version}, and this stallmap reads version "
                    f"{VERSION}; upgrade stallmap, or fit the filling again"
                )
            stored = msgspec.json.decode(text, type=_Stored)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UsageError(f"this is not a saved filling: {error}") from error
        filling = cls(stored.means, tuple(stored.indicators))
        if len(set(filling.columns)) < len(filling.columns):
            raise UsageError("this is not a saved filling: it repeats a column")
        return filling

    def __repr__(self) -> str:
        return f"<Filling of {len(self.means):,} means and {len(self.indicators):,} indicators>"
