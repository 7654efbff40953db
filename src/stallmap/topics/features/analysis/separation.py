"""The features that separate labels, and what sets each label apart from the rest."""

import math

import numpy as np
import polars as pl

from stallmap.topics.features.analysis.table import FeatureTable, Matrix, column_means
from stallmap.topics.features.names import INDICATOR, split_column

_CHANCE = 0.05
"""The accepted chance that any column of the table separates a label by luck."""
_LEAST_RATIO = 1.1
"""A smaller difference is real at times, but no use in recognising a workload."""

_TRAITS = pl.Schema(
    {
        "label": pl.String(),
        "trait": pl.String(),
        "name": pl.String(),
        "measure": pl.String(),
        "value": pl.Float64(),
        "others_min": pl.Float64(),
        "others_max": pl.Float64(),
    }
)


def separating_features(filled: FeatureTable) -> pl.DataFrame:
    """Each name's best `column`, by `score`, best first.

    The score is the share of a column's variance that the labels explain, less what chance would
    (epsilon squared). It is 1 where the column varies between labels and never within one.
    """
    groups = [filled.values[rows] for rows in filled.rows_of().values()]
    spare = len(filled.files) - len(groups)
    scores = np.zeros(len(filled.columns))
    if len(groups) > 1 and spare > 0:
        within = sum(group.var(axis=0) * len(group) for group in groups) / spare
        # Equal cells can leave a variance of rounding error, but never a range.
        varies = np.ptp(filled.values, axis=0) > 1e-9 * np.abs(filled.values).max(axis=0)
        ratio = np.ones_like(scores)
        np.divide(within, filled.values.var(axis=0, ddof=1), out=ratio, where=varies)
        scores = (1 - ratio).round(9)
    frame = pl.DataFrame(
        {
            "column": pl.Series(filled.columns, dtype=pl.String),
            "name": pl.Series([split_column(c)[1] for c in filled.columns], dtype=pl.String),
            "score": scores,
            "levels": _levels(np.array([group.mean(axis=0) for group in groups])),
        }
    )
    # Among perfect scores, a column with a different value for every label says the most.
    ranked = frame.filter(pl.col("score") > 0).sort(
        "score", "levels", descending=True, maintain_order=True
    )
    return ranked.unique("name", keep="first", maintain_order=True).select("column", "score")


def _levels(means: Matrix) -> Matrix:
    steps: Matrix = (np.diff(np.sort(means, axis=0), axis=0) > 1e-9 * abs(means).max(0)).sum(0)
    return steps


def label_traits(table: FeatureTable) -> pl.DataFrame:
    """For each label of two profiles or more, the names that set it apart, clearest first.

    `trait` is `only` (every profile has the name, and no other label's does), `lacks` (the
    reverse), `higher` or `lower` (its range of `measure` is clear of all other profiles').
    """
    names = table.names("gpu", "api", "host")
    present = table.presence(names)
    traits: list[tuple[object, ...]] = []
    for label, rows in table.rows_of().items():
        own = np.isin(np.arange(len(table.files)), rows)
        if len(rows) < 2 or own.all():
            continue
        for trait, has in (("only", present), ("lacks", ~present)):
            apart = np.flatnonzero(has[own].all(axis=0) & ~has[~own].any(axis=0))
            traits += [(label, trait, names[place], None, None, None, None) for place in apart]
        traits += [(label, *rest) for rest in _clear_ranges(table, own)]
    frame = pl.DataFrame(traits, schema=_TRAITS, orient="row")
    return frame.unique(["label", "name"], keep="first", maintain_order=True)


def _clear_ranges(table: FeatureTable, own: np.ndarray) -> list[tuple[object, ...]]:
    inside, outside = table.values[own], table.values[~own]
    # NaN spreads through the label's own range, so a column with a gap there never qualifies.
    low, high = inside.min(axis=0), inside.max(axis=0)
    others_low, others_high = np.fmin.reduce(outside), np.fmax.reduce(outside)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratios = np.maximum(low / others_high, others_low / high)
    others = (~np.isnan(outside)).sum(axis=0)
    means, found = column_means(inside), []
    for place in np.flatnonzero((ratios >= _LEAST_RATIO) & (others > 1)):
        prefix, name = split_column(table.columns[place])
        # A count that never varies is a fact about the program. A time has to beat chance.
        fixed = prefix == "num_calls_" and low[place] == high[place]
        orders = math.comb(len(inside) + int(others[place]), len(inside))
        if prefix != INDICATOR and (fixed or orders >= 2 * len(table.columns) / _CHANCE):
            trait = "higher" if low[place] > others_high[place] else "lower"
            cells = (means[place], others_low[place], others_high[place])
            found.append((not fixed, -ratios[place], (trait, name, prefix.rstrip("_"), *cells)))
    return [trait for *_, trait in sorted(found, key=lambda entry: entry[:2])]
