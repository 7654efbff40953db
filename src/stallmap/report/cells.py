"""Tables as the text that a page holds: every row, as far as the page's room allows."""

from collections.abc import Sequence
from typing import Any

from stallmap.model import units
from stallmap.report.blocks import Column, Table

ROOM = 3_500_000
"""Characters, for all of a page's tables."""
_SHOWN = 160
_LONGEST = 8_000

Cell = str | tuple[str, str | float]
"""A text, with the value that it sorts by or the whole text that it abbreviates."""


def within_bounds(tables: Sequence[Table], room: int = ROOM) -> list[list[list[Cell]]]:
    """Each table's rows. Short tables go first, and leave to the long ones what they do not use."""
    held: list[list[list[Cell]]] = [[] for _ in tables]
    order = sorted(range(len(tables)), key=lambda at: tables[at].frame.height)
    for done, at in enumerate(order):
        floor = room - room // (len(tables) - done)
        for row in tables[at].frame.iter_rows(named=True):
            if room <= floor and held[at]:
                break
            held[at].append([_cell(row, column) for column in tables[at].columns])
            room -= len(str(held[at][-1]))
    return held


def _cell(row: dict[str, Any], column: Column) -> Cell:
    value = row[column.key]
    text = units.show(value, column.unit)
    if column.unit != "text" and isinstance(value, int | float) and text != units.UNKNOWN:
        return text, value + 0 if isinstance(value, int) else float(f"{value:.7g}")
    whole = (column.whole and row[column.whole]) or text
    shown = units.shorten(text, _SHOWN)
    return shown if shown == whole else (shown, units.shorten(whole, _LONGEST))
