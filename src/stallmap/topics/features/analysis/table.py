"""The feature table, and what can be done to its rows and columns."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stallmap.model.errors import UsageError
from stallmap.model.units import counted, listed
from stallmap.topics.features.analysis.selection import Selection
from stallmap.topics.features.names import (
    FAMILY,
    FILE,
    INDICATOR,
    LABEL,
    Group,
    guess_group,
    split_column,
)

Matrix = NDArray[np.float64]
Target = Literal["label", "family"]


@dataclass(frozen=True, eq=False, repr=False)
class FeatureTable:
    """One row a profile. Every method returns a new table, or a view of this one."""

    files: tuple[str, ...]
    labels: tuple[str, ...]
    families: tuple[str, ...]
    columns: tuple[str, ...]
    """The features, without the three text columns."""
    values: Matrix
    """Rows by `columns`, with NaN where a profile lacks the feature."""
    groups: Mapping[str, Group]
    """For each column: gpu, api, host or system."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of `frame`, which counts the text columns."""
        return len(self.files), len(self.columns) + 3

    @cached_property
    def frame(self) -> pl.DataFrame:
        """`file`, `model` (the label), `model_family`, then the features, with null for a gap."""
        text = {FILE: self.files, LABEL: self.labels, FAMILY: self.families}
        series = [pl.Series(name, cells, dtype=pl.String) for name, cells in text.items()]
        for name, cells in zip(self.columns, np.ascontiguousarray(self.values.T), strict=True):
            column = pl.Series(name, cells, nan_to_null=True)
            series.append(column.cast(pl.Int8) if name.startswith(INDICATOR) else column)
        return pl.DataFrame(series)

    def targets(self, target: Target = "label") -> tuple[str, ...]:
        if target not in ("label", "family"):
            raise UsageError(f"the target is label or family, not {target!r}")
        return self.labels if target == "label" else self.families

    def arrays(
        self, target: Target = "label", *, shuffle: int | None = None
    ) -> tuple[Matrix, NDArray[np.str_]]:
        """Features and targets for a model. `shuffle` is the seed of a random row order."""
        order = np.arange(len(self.files))
        if shuffle is not None:
            order = np.random.default_rng(shuffle).permutation(order)
        return self.values[order], np.array(self.targets(target), dtype=np.str_)[order]

    def rows_of(self, target: Target = "label") -> dict[str, list[int]]:
        """The row numbers of each label or family."""
        rows: dict[str, list[int]] = {}
        for row, name in enumerate(self.targets(target)):
            rows.setdefault(name, []).append(row)
        return rows

    def take(self, rows: Iterable[int]) -> "FeatureTable":
        rows = [int(row) for row in rows]
        files, labels, families = (
            tuple(text[row] for row in rows) for text in (self.files, self.labels, self.families)
        )
        values = self.values[rows]
        return replace(self, files=files, labels=labels, families=families, values=values)

    def first(self, count: int, per: Target = "label") -> "FeatureTable":
        """The first rows of each label or family."""
        if count < 1:
            raise UsageError(f"the number of rows to keep must be at least 1, not {count}")
        return self.take(sorted(r for rows in self.rows_of(per).values() for r in rows[:count]))

    def split(self, ratio: float = 0.8) -> tuple["FeatureTable", "FeatureTable"]:
        """Training and test rows. The first floor(ratio × n) of each label train."""
        if not 0 < ratio <= 1:
            raise UsageError(f"the share of training rows must be over 0, up to 1, not {ratio}")
        train: set[int] = set()
        for rows in self.rows_of().values():
            # Rounded first, because 0.29 * 100 is a little under 29.
            train.update(rows[: math.floor(round(ratio * len(rows), 9))])
        test = (row for row in range(len(self.files)) if row not in train)
        return self.take(sorted(train)), self.take(test)

    def merged(self, how: Literal["mean", "min"] = "mean") -> "FeatureTable":
        """One row a label: each feature's mean or minimum over the profiles that have it."""
        if how not in ("mean", "min"):
            raise UsageError(f"profiles are merged by mean or min, not {how!r}")
        groups = list(self.rows_of().values())
        blocks = (self.values[rows] for rows in groups)
        values = [column_means(b) if how == "mean" else np.fmin.reduce(b) for b in blocks]
        return replace(
            self.take(rows[0] for rows in groups),
            files=tuple(f"{how} of {len(rows)}" for rows in groups),
            values=np.array(values).reshape(len(groups), len(self.columns)),
        )

    def with_families(self, families: Mapping[str, str]) -> "FeatureTable":
        """Give labels their families. Those not named keep the one that they have."""
        return replace(self, families=tuple(map(families.get, self.labels, self.families)))

    def with_columns(self, columns: Sequence[str]) -> "FeatureTable":
        """Exactly these columns, in this order. One that the table lacks is empty."""
        positions = np.array([self._positions.get(name, -1) for name in columns], dtype=np.intp)
        values = np.full((len(self.files), len(columns)), np.nan)
        values[:, positions >= 0] = self.values[:, positions[positions >= 0]]
        groups = {name: self.groups.get(name) or guess_group(name) for name in columns}
        return replace(self, columns=tuple(columns), values=values, groups=groups)

    def select(
        self,
        only: Sequence[str] = (),
        *,
        without: Sequence[str] = (),
        keep: Sequence[str] = (),
        keep_suffix: Sequence[str] = (),
        drop: Sequence[str] = (),
        drop_suffix: Sequence[str] = (),
    ) -> "FeatureTable":
        """The columns of these groups (gpu, api, host, system, indicators) that match the text."""
        selection = Selection(
            groups=only,
            without=without,
            keep=keep,
            keep_suffix=keep_suffix,
            drop=drop,
            drop_suffix=drop_suffix,
        )
        return self.with_columns(selection.among(self.columns, self.groups))

    def complete(self) -> "FeatureTable":
        """Only the columns that no profile lacks."""
        return self.with_columns(self.columns_where(np.isnan(self.values).sum(axis=0) == 0))

    def columns_where(self, mask: NDArray[np.bool_]) -> list[str]:
        return [self.columns[position] for position in np.flatnonzero(mask)]

    def presence(self, names: Sequence[str]) -> NDArray[np.bool_]:
        """Rows by names: whether the profile has a kernel, call or signal of that very name."""
        known = np.ascontiguousarray(~np.isnan(self.values).T)
        place = {name: position for position, name in enumerate(names)}
        present = np.zeros((len(names), len(self.files)), dtype=np.bool_)
        for position, column in enumerate(self.columns):
            if (name := split_column(column)[1]) in place:
                present[place[name]] |= known[position]
        # A filled table has no gaps, and only its indicators know.
        for name, row in place.items():
            if (position := self._positions.get(INDICATOR + name, -1)) >= 0:
                present[row] &= self.values[:, position] != 0
        return present.T

    def unfilled(self) -> "FeatureTable":
        """A filled table with its gaps back, and without the indicators that stood for them."""
        values, spent = self.values.copy(), set()
        for position, column in enumerate(self.columns):
            flag = INDICATOR + split_column(column)[1]
            if flag != column and flag in self._positions:
                values[self.values[:, self._positions[flag]] == 0, position] = np.nan
                spent.add(flag)
        return replace(self, values=values).with_columns(
            [c for c in self.columns if c not in spent]
        )

    def names(self, *groups: Group) -> list[str]:
        """The kernels, calls and signals that the columns measure, in these groups or in all."""
        chosen = (name for name in self.columns if not groups or self.groups[name] in groups)
        return list(dict.fromkeys(split_column(column)[1] for column in chosen))

    def stack(self, *others: "FeatureTable") -> "FeatureTable":
        """The rows of this table and of the others, with the union of their columns."""
        tables = (self, *others)
        columns = list(dict.fromkeys(name for table in tables for name in table.columns))
        return FeatureTable(
            files=tuple(file for table in tables for file in table.files),
            labels=tuple(label for table in tables for label in table.labels),
            families=tuple(family for table in tables for family in table.families),
            columns=tuple(columns),
            values=np.vstack([table.with_columns(columns).values for table in tables]),
            groups={k: v for table in reversed(tables) for k, v in table.groups.items()},
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.columns)}

    def __repr__(self) -> str:
        sizes = listed(f"{label} ({count})" for label, count in Counter(self.labels).items())
        return f"<FeatureTable of {counted(len(self.columns), 'feature')}: {sizes}>"

    def _repr_html_(self) -> str:
        return self.frame._repr_html_()


def column_means(values: Matrix) -> Matrix:
    """Means over the cells that are not NaN, and NaN for a column without any."""
    with np.errstate(invalid="ignore"):
        means: Matrix = np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)
    return means
