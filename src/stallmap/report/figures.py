"""Charts as Plotly figures. They are plain dictionaries, so Plotly's Python is never imported."""

import math
import textwrap
from itertools import islice
from typing import Any

import polars as pl

from stallmap.model import units
from stallmap.report.axes import ScaledAxis, chart_text, cut_apart, scale
from stallmap.report.blocks import Axis, Chart, Heatmap, Series, Values
from stallmap.report.palette import Palette

Figure = dict[str, Any]

_STYLES: dict[str, Figure] = {
    "bar": {"type": "bar", "textposition": "none"},
    "line": {"mode": "lines"},
    "points": {"mode": "markers"},
    "line+points": {"mode": "lines+markers"},
    "step": {"mode": "lines", "line": {"shape": "hv"}},
    "area": {"mode": "lines", "fill": "tozeroy", "line": {"shape": "hv", "width": 1}},
    "dashed": {"mode": "lines", "line": {"dash": "dash", "width": 1.5}},
    "cross": {"mode": "markers", "marker": {"symbol": "x"}},
}
_LINES = ("line", "line+points", "step", "area", "dashed")
_HEAT = [[0, "rgba(110, 160, 225, 0.22)"], [0.5, "#f0b45c"], [1, "#c8372f"]]
_LEAST_RANGE = 0.15
"""Of the largest value. Stretched over the whole scale, noise would look like an outlier."""
_HEIGHT = 320


def chart_figure(chart: Chart, palette: Palette) -> Figure:
    palette.assign([series.colour or series.name for series in chart.series])
    x = scale(chart.x, [value for series in chart.series for value in _list(series.x)])
    y = scale(
        chart.y, [value for series in chart.series for value in _list(series.y)], upright=True
    )
    traces = [_trace(chart, series, x, y, palette) for series in chart.series]
    names = cut_apart([series.name for series in chart.series], 40)
    for trace, series in zip(traces, chart.series, strict=True):
        trace["name"] = chart_text(names[series.name])
    _tell_apart(traces)
    in_legend = sum(series.in_legend for series in chart.series)
    rows = len(y.categories or ())
    layout = {
        "xaxis": x.layout,
        "yaxis": y.layout,
        "barmode": "relative" if chart.stacked else "group",
        "showlegend": in_legend > 1 or (in_legend == 1 and len(traces) > 1),
        "height": min(900, max(200, 120 + 24 * rows)) if rows else _HEIGHT,
    }
    return {"data": traces, "layout": layout}


def in_words(figure: Chart | Heatmap) -> str | None:
    """What stands for a figure of one point, or of lines that have one each. None for any other."""
    most = 1
    if isinstance(figure, Heatmap):
        found = (
            _point([f"{figure.y_label} {row}", f"{figure.x_label} {column}"], [(figure.z, value)])
            for row, values in zip(figure.rows, figure.values, strict=True)
            for column, value in zip(figure.columns, values, strict=True)
            if value is not None
        )
    else:
        if all(own.style in _LINES and len(own.x) <= 1 for own in figure.series):
            most = len(figure.series)
        found = (
            _point([series.name], [(figure.x, x), (figure.y, y)])
            for series in figure.series
            for x, y in zip(series.x, series.y, strict=True)
            if x is not None and y is not None
        )
    if len(points := list(islice(found, most + 1))) > most:
        return None
    return f"{figure.title}, too little for a chart: {'; '.join(points)}." if points else ""


def _point(names: list[str], values: list[tuple[Axis, object]]) -> str:
    names = [*map(str.strip, names), *(str(value) for axis, value in values if axis.unit == "text")]
    measures = (
        f"{axis.label.lower()} {units.show(value, axis.unit)}".strip()
        for axis, value in values
        if axis.unit != "text"
    )
    return f"{', '.join(dict.fromkeys(names))} ({', '.join(measures)})"


def heatmap_figure(heatmap: Heatmap) -> Figure:
    x = scale(Axis(heatmap.x_label, "text"), heatmap.columns)
    y = scale(Axis(heatmap.y_label, "text"), heatmap.rows, upright=True)
    z = scale(Axis(heatmap.z.label, heatmap.z.unit), [v for row in heatmap.values for v in row])
    hover = [
        [
            _tooltip(
                f"{heatmap.y_label} {name}",
                f"{heatmap.x_label} {column}",
                f"{heatmap.z.label}: {units.show(value, heatmap.z.unit)}",
            )
            for column, value in zip(heatmap.columns, row, strict=True)
        ]
        for name, row in zip(heatmap.rows, heatmap.values, strict=True)
    ]
    trace = {
        "type": "heatmap",
        "z": [z.place(row) for row in heatmap.values],
        "hovertext": hover,
        "hoverinfo": "text",
        "colorscale": _HEAT,
        "colorbar": {"title": z.layout["title"] | {"side": "right"}, "thickness": 12},
        "xgap": int(len(heatmap.columns) <= 64),
        "ygap": int(len(heatmap.rows) <= 64),
    }
    known = [value for row in heatmap.values for value in z.place(row) if value is not None]
    if known and min(known) > (1 - _LEAST_RANGE) * max(known):
        trace |= {"zmin": min(known), "zmax": min(known) / (1 - _LEAST_RANGE)}
    height = min(800, max(220, 110 + 20 * len(heatmap.rows)))
    return {"data": [trace], "layout": {"xaxis": x.layout, "yaxis": y.layout, "height": height}}


def _trace(chart: Chart, series: Series, x: ScaledAxis, y: ScaledAxis, palette: Palette) -> Figure:
    xs, ys = _list(series.x), _list(series.y)
    colour = palette.colours[series.colour or series.name]
    # A line through one point would not be seen.
    style = _STYLES["points" if series.style in ("line", "step") and len(xs) == 1 else series.style]
    more = [""] * len(xs) if series.hover is None else _list(series.hover)
    trace: Figure = style | {
        "x": x.place(xs),
        "y": y.place(ys),
        "hovertext": [
            _tooltip(
                series.name,
                _reading(chart.x, a),
                "" if series.is_mark else _reading(chart.y, b),
                str(text or ""),
            )
            for a, b, text in zip(xs, ys, more, strict=True)
        ],
        "hoverinfo": "text",
        "showlegend": series.in_legend,
        "marker": style.get("marker", {}) | {"color": colour},
    }
    if series.style == "bar":
        trace["orientation"] = "h" if chart.horizontal else "v"
    else:
        trace["line"] = style.get("line", {}) | {"color": colour}
    if series.style == "area" and chart.stacked:
        trace |= {"stackgroup": "all", "fill": "tonexty"}
    if series.size is not None:
        sizes = _diameters(chart, series.size)
        trace["marker"] |= {"size": sizes, "opacity": 0.7, "line": {"width": 0}}
    if series.error is not None:
        key, along = ("error_x", x) if chart.horizontal else ("error_y", y)
        trace[key] = {"array": along.place(_list(series.error)), "thickness": 1, "width": 2}
        if series.error_below is not None:
            trace[key]["arrayminus"] = along.place(_list(series.error_below))
    return trace


def _tell_apart(traces: list[Figure]) -> None:
    """Series that stand for one thing share its colour, so they differ in pattern or symbol."""
    seen: dict[tuple[str, str], int] = {}
    for trace in traces:
        if not trace["showlegend"]:
            continue
        key = (trace["marker"]["color"], trace.get("mode", "bar"))
        repeat = seen[key] = seen.get(key, -1) + 1
        if repeat and key[1] == "bar":
            trace["marker"]["pattern"] = {"shape": "/.x\\-"[(repeat - 1) % 5], "solidity": 0.45}
        elif repeat:
            symbols = ("diamond", "square", "triangle-up", "star", "triangle-down")
            trace["marker"].setdefault("symbol", symbols[(repeat - 1) % len(symbols)])
            trace["line"].setdefault("dash", ("dot", "dashdot", "longdash")[(repeat - 1) % 3])


def _diameters(chart: Chart, weights: Values) -> list[float]:
    sized = (series.size for series in chart.series if series.size is not None)
    top = max((weight or 0 for sizes in sized for weight in _list(sizes)), default=0) or 1
    return [round(6 + 20 * math.sqrt((weight or 0) / top), 1) for weight in _list(weights)]


def _reading(axis: Axis, value: object) -> str:
    shown = units.show(value, axis.unit)
    return f"{axis.label}: {shown}" if axis.label else shown


def _tooltip(*lines: str) -> str:
    parts = (part for line in lines for part in line.split("\n") if part)
    wrapped = (
        part if len(part) <= 70 else textwrap.fill(units.shorten(part, 280), 70) for part in parts
    )
    return chart_text("\n".join(wrapped))


def _list(values: Values) -> list[Any]:
    return values.to_list() if isinstance(values, pl.Series) else list(values)
