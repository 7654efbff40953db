"""Pieces from a worker to its parent. Arrays stay in the slot, and only the rest is pickled.

The pickle never leaves our own processes. It goes into the slot too, so no reply fills a pipe.
"""

import pickle
from typing import Any

import cloudpickle
import numpy as np

from stallmap.tune import arrays
from stallmap.tune.errors import WorkerTraceback
from stallmap.tune.loading.arenas import SlotArena
from stallmap.tune.loading.memory import Slot
from stallmap.tune.loading.pieces import Column, Made, Piece


def write(made: list[Made], arena: SlotArena) -> tuple[int, int]:
    """Where the description lies."""

    def column(own: Column) -> tuple[Any, ...]:
        """Where its arrays lie, and its other values by their places in the list."""
        listed = type(own.values) is list
        values = own.values if listed else [own.values]
        others = {
            at: value
            for at, value in enumerate(values)
            if type(value) is not np.ndarray or value.dtype.hasobject
        }
        if others:
            values = [value for at, value in enumerate(values) if at not in others]
        shapes, dtypes = [value.shape for value in values], [value.dtype for value in values]
        return shapes, dtypes, arena.offsets(values), others, listed, own.tensor

    def piece(own: Piece) -> tuple[Any, ...]:
        return own.structure, [*map(column, own.columns)], own.items, own.batch

    described = [
        ([*map(piece, pieces)], skipped, failure, failure and WorkerTraceback.text(failure))
        for pieces, skipped, failure in made
    ]
    return arena.append(cloudpickle.dumps(described))


def read(slot: Slot, start: int, end: int, *, copy: bool) -> list[Made]:
    """Without `copy`, the arrays are views that keep the slot lent."""
    memory = slot.lend(end)

    def column(described: tuple[Any, ...]) -> Column:
        shapes, dtypes, offsets, others, listed, tensor = described
        values = arrays.views(shapes, dtypes, memory, offsets)
        if copy:
            values = [view.copy() for view in values]
        for at, value in others.items():
            values.insert(at, value)
        return Column(values if listed else values[0], tensor)

    def piece(structure: Any, columns: list[Any], items: list[int], batch: int | None) -> Piece:
        return Piece(structure, [*map(column, columns)], items, batch)

    made = []
    for pieces, skipped, failure, traceback in pickle.loads(slot.mapping(end)[start:end]):
        if failure:
            failure.__cause__ = WorkerTraceback(traceback)
        made.append(Made([piece(*each) for each in pieces], skipped, failure))
    return made
