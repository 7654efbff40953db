"""Where a feature table has gaps, label by label."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.topics.features.analysis.table import FeatureTable, Matrix
from stallmap.topics.features.names import TEXT_COLUMNS


@dataclass(frozen=True, repr=False)
class AttributeClasses:
    """Five classes of columns. A column can be in several."""

    complete: list[str]
    """Never missing. The three text columns are among them."""
    no_data: list[str]
    """Always missing."""
    partial: dict[str, list[str]]
    """For each label, the columns that only some of its profiles have."""
    mutually_exclusive: dict[str, list[str]]
    """For each label, the columns that all its profiles have, and no other profile."""
    partially_exclusive: dict[str, list[str]]
    """For each column that is complete in some label and absent from another, the former."""

    def __repr__(self) -> str:
        sizes = (f"{name} ({len(entries):,})" for name, entries in vars(self).items())
        return f"<AttributeClasses with these entries: {', '.join(sizes)}>"


def missing_fractions(table: FeatureTable) -> pl.DataFrame:
    """`label`, `column` and the `fraction` of its profiles that lack it, where that is over 0."""
    labels, fractions = _fractions(table)
    rows, positions = np.nonzero(fractions)
    return pl.DataFrame(
        {
            "label": pl.Series(labels, dtype=pl.String).gather(rows),
            "column": pl.Series(table.columns, dtype=pl.String).gather(positions),
            "fraction": fractions[rows, positions],
        }
    )


def attribute_classes(table: FeatureTable) -> AttributeClasses:
    labels, fractions = _fractions(table)
    whole, absent = fractions == 0, fractions == 1
    partial = ~whole & ~absent
    # With a single label, nothing is exclusive: there are no others to lack it.
    exclusive = whole & (absent.sum(axis=0) == len(labels) - 1) & (len(labels) > 1)
    return AttributeClasses(
        complete=[*TEXT_COLUMNS, *table.columns_where(whole.all(axis=0))],
        no_data=table.columns_where(absent.all(axis=0)),
        partial=dict(zip(labels, map(table.columns_where, partial), strict=True)),
        mutually_exclusive=dict(zip(labels, map(table.columns_where, exclusive), strict=True)),
        partially_exclusive={
            table.columns[position]: [labels[row] for row in np.flatnonzero(whole[:, position])]
            for position in np.flatnonzero(whole.any(axis=0) & absent.any(axis=0))
        },
    )


def _fractions(table: FeatureTable) -> tuple[list[str], Matrix]:
    rows, missing = table.rows_of(), np.isnan(table.values)
    fractions = np.array([missing[own].mean(axis=0) for own in rows.values()])
    return list(rows), fractions.reshape(len(rows), len(table.columns))
