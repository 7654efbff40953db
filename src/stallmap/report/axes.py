"""Axes in human units, from values in base units."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from stallmap.model import units
from stallmap.report.blocks import Axis

_SCALES: dict[units.Unit, tuple[tuple[float, str], ...]] = {
    "ns": ((1, "ns"), (1e3, "µs"), (1e6, "ms"), (1e9, "s"), (60e9 * 60, "h")),
    "bytes": ((1, "B"), (2**10, "KiB"), (2**20, "MiB"), (2**30, "GiB"), (2**40, "TiB")),
    "bytes/s": ((1, "B/s"), (1e3, "kB/s"), (1e6, "MB/s"), (1e9, "GB/s")),
    "share": ((0.01, "%"),),
    "percent": ((1, "%"),),
    "ratio": ((1, "×"),),
    "/s": ((1, "per second"),),
}
_MOST_TICKS = 7
_LABEL_CHARACTERS = 36


def chart_text(text: str) -> str:
    """Plotly draws a subset of HTML, and fills in `%{...}`, so both are made inert."""
    return escape(text, quote=False).replace("%{", "&#37;{").replace("\n", "<br>")


def cut_apart(names: Sequence[str], most: int) -> dict[str, str]:
    """Each name in `most` characters. Those that would read the same keep where they differ."""
    cuts = {name: units.shorten(name, most) for name in names}
    for cut in set(cuts.values()):
        if len(alike := [name for name in cuts if cuts[name] == cut]) > 1:
            head = most // 3
            for name in alike:
                shared = max(len(os.path.commonprefix([name, o])) for o in alike if o != name)  # noqa: RUF071
                start = max(head, min(shared - head // 2, len(name) - (most - head - 1)))
                cuts[name] = units.shorten(f"{name[:head]}…{name[start:]}", most)
    same = list(cuts.values())
    return {
        name: cut if same.count(cut) == 1 else f"{cut} ({same[:place].count(cut) + 1})"
        for place, (name, cut) in enumerate(cuts.items())
    }


@dataclass(frozen=True)
class ScaledAxis:
    layout: dict[str, Any]
    divisor: float = 1
    categories: dict[str, int] | None = None

    def place(self, values: Sequence[Any]) -> list[Any]:
        """Values as the chart's coordinates."""
        if self.categories is not None:
            return [self.categories[str(value)] for value in values]
        return [None if value is None else float(f"{value / self.divisor:.7g}") for value in values]


def scale(axis: Axis, values: Sequence[Any], *, upright: bool = False) -> ScaledAxis:
    """Choose an axis's unit and ticks for the values on it."""
    label = axis.label[:1].upper() + axis.label[1:]
    layout: dict[str, Any] = {"title": {"text": chart_text(label)}, "automargin": True}
    if axis.unit == "text" or any(isinstance(value, str) for value in values):
        return _categories(layout, values, upright)
    known = [value for value in values if value is not None and math.isfinite(value)]
    if axis.log and (positive := [value for value in known if value > 0]):
        return ScaledAxis(layout | _log_ticks(axis.unit, min(positive), max(positive)))
    if axis.unit in ("id", "count") and known and max(known) - min(known) < _MOST_TICKS:
        layout["dtick"] = 1
    if not any(known):  # A line along 0 would get an axis from −1 to 1.
        layout["range"] = [-0.04, 1]
    if axis.unit == "id":
        layout["tickformat"] = "d"
    if axis.unit not in _SCALES:
        return ScaledAxis(layout)
    top = max(map(abs, known), default=0)
    scales = _SCALES[axis.unit]
    divisor, suffix = max((s for s in scales if 2 * s[0] <= top), default=scales[0])
    layout["title"] = {"text": chart_text(f"{label} ({suffix})" if label else suffix)}
    return ScaledAxis(layout | {"exponentformat": "none", "separatethousands": True}, divisor)


def _categories(layout: dict[str, Any], values: Sequence[Any], upright: bool) -> ScaledAxis:
    # Positions stand in for names, so that two long names with one start stay apart.
    places = {name: index for index, name in enumerate(dict.fromkeys(map(str, values)))}
    shown = list(places.items())[:: math.ceil(len(places) / (48 if upright else 24)) or 1]
    labels = cut_apart([name for name, _ in shown], _LABEL_CHARACTERS)
    ends = [-0.6, len(places) - 0.4]
    layout |= {
        "tickvals": [index for _, index in shown],
        "ticktext": [chart_text(labels[name]) for name, _ in shown],
        "range": ends[::-1] if upright else ends,
        "showgrid": False,
        "zeroline": False,
    }
    return ScaledAxis(layout, categories=places)


def _log_ticks(unit: units.Unit, low: float, high: float) -> dict[str, Any]:
    base = 2 if unit == "bytes" or (unit in ("id", "count") and high <= 256) else 10
    first, last = math.floor(math.log(low, base)), math.ceil(math.log(high, base))
    stride = max(1, math.ceil((last - first) / _MOST_TICKS))
    multiples = (1, 2, 5) if base == 10 and last - first <= 2 else (1,)
    powers = range(first - first % stride, last + stride, stride)
    ticks = [multiple * float(base) ** power for power in powers for multiple in multiples]
    shown = "count" if unit == "id" else unit
    labels = [units.show(tick, shown).replace(".00 ", " ") for tick in ticks]
    return {"type": "log", "tickvals": ticks, "ticktext": labels}
