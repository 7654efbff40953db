"""Choose timers by configuration, test, object type, object and function."""

from collections.abc import Mapping, Sequence

import polars as pl

from stallmap.model.errors import UsageError
from stallmap.model.units import listed

Selection = Mapping[str, Sequence[object]]
"""For each column, the values to keep."""


def select(timers: pl.DataFrame, wanted: Selection) -> pl.DataFrame:
    """A value that matches nothing is an error, which lists what there is."""
    narrowed = False
    for column, values in wanted.items():
        known = timers[column].unique(maintain_order=True).drop_nulls().to_list()
        if missing := [value for value in values if value not in known]:
            among = " among those selected" if narrowed else ""
            raise UsageError(
                f"no timer{among} has the {column} {missing[0]!r}; there are {listed(known, 20)}"
            )
        if values:
            timers, narrowed = timers.filter(pl.col(column).is_in(list(values))), True
    return timers
