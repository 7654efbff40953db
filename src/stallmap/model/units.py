"""Quantities in the words that people read. Every surface formats through here."""

import math
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Literal

Unit = Literal[
    "text", "id", "count", "number", "ns", "bytes", "bytes/s", "share", "percent", "ratio", "/s"
]
"""`share` is 0 to 1, `percent` is 0 to 100, and `id` is an integer without digit grouping."""

UNKNOWN = "–"
NS_PER = {"ns": 1, "us": 1_000, "ms": 1_000_000, "s": 1_000_000_000}


def duration(ns: float) -> str:
    """Milliseconds last until 10 s, so that a step and a few steps' total share a unit."""
    size = abs(ns)
    if size < 1e3:
        return f"{ns:.0f} ns"
    if size < 1e6:
        return f"{ns / 1e3:.2f} µs"
    if size < 1e10:
        return f"{ns / 1e6:,.2f} ms"
    if size < 600e9:
        return f"{ns / 1e9:.2f} s"
    return f"{ns / 60e9:.1f} min" if size < 7200e9 else f"{ns / 3600e9:,.1f} h"


def size(count: float) -> str:
    """Binary units, because message and tensor sizes are mostly powers of two."""
    for suffix in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(count) < 1024 or suffix == "TiB":
            break
        count /= 1024
    return f"{count:,.2f}".rstrip("0").rstrip(".") + f" {suffix}"


def bandwidth(bytes_per_s: float) -> str:
    """Decimal units, as link speeds and nccl-tests state them."""
    for scale, suffix in ((1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s")):
        if bytes_per_s >= scale:
            return f"{bytes_per_s / scale:,.2f} {suffix}"
    return f"{bytes_per_s:.0f} B/s"


def share(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 step`, `1,200 steps`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 5) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def shorten(text: str, most: int = 80) -> str:
    """Kernel names can run to kilobytes."""
    return text if len(text) <= most else text[: most - 1] + "…"


_FORMATS: dict[Unit, Callable[[float], str]] = {
    "ns": duration,
    "bytes": size,
    "bytes/s": bandwidth,
    "share": share,
    "percent": lambda value: share(value / 100),
    "ratio": lambda value: f"{value:,.2f}×",
    "/s": lambda value: f"{number(value)}/s",
    "count": lambda value: f"{value:,.0f}",
    "number": number,
}


def show(value: object, unit: Unit) -> str:
    """Any table cell as text."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return UNKNOWN
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(show(item, unit) for item in value)
    if unit in ("text", "id") or not isinstance(value, int | float):
        return str(value)
    return _FORMATS[unit](value)


def ranges(numbers: Iterable[int]) -> str:
    """Sorted numbers as `1–3 and 7`."""
    runs = (list(run) for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return listed(f"{r[0][1]}–{r[-1][1]}" if len(r) > 1 else str(r[0][1]) for r in runs)
