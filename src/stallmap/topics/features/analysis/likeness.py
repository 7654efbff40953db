"""Whether a profile is as close to a label as that label's own profiles are to each other."""

import numpy as np

from stallmap.topics.features.analysis.table import FeatureTable, Matrix
from stallmap.topics.features.names import INDICATOR, split_column

_SLACK = 2.0
"""A new run may be twice as far from its label as the most unusual known one is."""
_LEAST_LIMIT = 0.1
"""Values about 20% apart throughout. Profiles recorded in one sitting understate the noise."""
_MOST_LIMIT = 0.5
"""Half of all kernels differ. One stray profile must not make its label accept anything."""
_PROBES = 50
"""The profiles of a label whose neighbours are sought, which keeps the cost linear."""


class Likeness:
    """Compares kernels, where there are any. API times and signals say more about the machine."""

    def __init__(self, known: FeatureTable) -> None:
        self._groups = ("gpu",) if known.names("gpu") else ("api", "host", "system")
        self._known = known.select(self._groups)
        self._members = {name: self._known.values[rows] for name, rows in known.rows_of().items()}
        self.limits = {name: _limit(members) for name, members in self._members.items()}

    def distances(self, new: FeatureTable) -> dict[str, float]:
        """From a table's only row to the closest profile of each label."""
        own = new.select(self._groups)
        # A kernel that no label has counts against all, in the measures that the table kept.
        measures = {split_column(column)[0] for column in self._known.columns}
        unknown = set(own.columns_where(~np.isnan(own.values[0]))) - set(self._known.columns)
        extra = sum(split_column(column)[0] in measures for column in unknown)
        cells = _aligned(own, self._known)
        return {
            name: float(_distances(cells, members, extra).min())
            for name, members in self._members.items()
        }


def _aligned(new: FeatureTable, known: FeatureTable) -> Matrix:
    cells: Matrix = new.with_columns(known.columns).values[0]
    flags = [place for place, column in enumerate(known.columns) if column.startswith(INDICATOR)]
    cells[flags] = new.presence([split_column(known.columns[place])[1] for place in flags])[0]
    return cells


def _limit(members: Matrix) -> float:
    probes = np.unique(np.linspace(0, len(members) - 1, _PROBES).astype(int))
    farthest = max(np.delete(_distances(members[row], members), row).min() for row in probes)
    return float(np.clip(_SLACK * farthest, _LEAST_LIMIT, _MOST_LIMIT))


def _distances(cells: Matrix, others: Matrix, unknown: int = 0) -> Matrix:
    """The mean of |a - b| / (|a| + |b|) over the features that either has: 1 if only one does."""
    has, others_have = ~np.isnan(cells), ~np.isnan(others)
    with np.errstate(invalid="ignore"):
        apart = np.nansum(np.abs(others - cells) / (np.abs(others) + np.abs(cells)), axis=1)
    one_sided = (has ^ others_have).sum(axis=1) + unknown
    either = (has | others_have).sum(axis=1) + unknown
    distances: Matrix = np.where(either > 0, (apart + one_sided) / np.maximum(either, 1), 1.0)
    return distances
