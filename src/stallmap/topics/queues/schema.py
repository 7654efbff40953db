"""`stages`: a row is one operator of an input pipeline."""

from collections.abc import Sequence

import polars as pl

from stallmap.model.errors import StallmapError
from stallmap.model.units import listed

SCHEMA = pl.Schema(
    {
        "rank": pl.Int32,
        "id": pl.Int64,
        "parent": pl.Int64,  # the operator that consumes its output
        "name": pl.String,
        "workers": pl.Int32,
        "capacity": pl.Int64,  # of its output queue; null without one
        "usage": pl.Float64,  # mean occupancy over capacity
        "interval_ns": pl.Int64,  # the configured time between samples of the queue
    }
)


class TreeError(StallmapError):
    """The operators do not form one tree."""


def children_by_id(ids: Sequence[int], parents: Sequence[int | None]) -> dict[int, list[int]]:
    """Each operator's inputs in row order, with the keys breadth-first from the root."""
    children: dict[int, list[int]] = {}
    for operator in ids:
        if operator in children:
            raise TreeError(f"operator {operator} is listed twice")
        children[operator] = []
    parent_of = dict(zip(ids, parents, strict=True))
    for operator, parent in parent_of.items():
        if parent is None:
            continue
        if parent not in children:
            raise TreeError(f"the parent of operator {operator}, operator {parent}, is missing")
        children[parent].append(operator)
    roots = [operator for operator, parent in parent_of.items() if parent is None]
    order = list(roots)
    for operator in order:
        order.extend(children[operator])
    if unreached := set(ids) - set(order):
        cycle = " -> ".join(map(str, _cycle(min(unreached), parent_of)))
        raise TreeError(f"the operator tree has a cycle: {cycle}")
    if len(roots) > 1:
        raise TreeError(f"a parent is missing: operators {listed(roots)} have none")
    return {operator: children[operator] for operator in order}


def _cycle(start: int, parent_of: dict[int, int | None]) -> list[int | None]:
    places: dict[int, int] = {}
    operator: int | None = start
    while operator is not None and operator not in places:
        places[operator] = len(places)
        operator = parent_of[operator]
    path: list[int | None] = [*places, operator]
    return path[path.index(operator) :]
