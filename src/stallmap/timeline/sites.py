"""Idle time, charged to the operator and to the line of source that the host was in."""

import re
import sys
from functools import reduce

import numpy as np
import polars as pl

from stallmap.model.columns import frame_of, repeated
from stallmap.model.finding import Location
from stallmap.timeline.groups import dense, sums
from stallmap.timeline.host import Host
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.span_arrays import Mask, SpanArrays

MOST_SITES = 40
"""For each device and type of site. The rest are too small to act on."""
SCHEMA = pl.Schema({"site": pl.String, "name": pl.String, "idle_ns": pl.Int64})
_NO_SITES = SCHEMA.to_frame()

# PyTorch names a frame `path.py(12): function`, and JAX `$path.py:12 function`.
_FRAME = re.compile(r"\$?(.+\.py|<(?:string|stdin|ipython)[^>]*>)[(:](\d+)(?:\):)? (.*)")
_INSTALLED = re.compile(r"(?:site|dist)-packages/|/lib/python\d")
_FRAMEWORKS = {"torch", "torchvision", "triton", "numpy", "PIL", "jax", "tensorflow", "stallmap"}


def location_of(frame: str) -> Location | None:
    match = _FRAME.match(frame)
    return match and Location(match[1], int(match[2][:9]), match[3])


def is_own_code(frame: str) -> bool:
    """Whether a Python frame is outside the standard library and the frameworks.

    PyTorch cuts the import path from a file's name, so the first part is all there is to go by.
    """
    match = _FRAME.match(frame)
    if match is None or _INSTALLED.search(match[1]):
        return False
    package = match[1].partition("/")[0].removesuffix(".py")
    return package not in _FRAMEWORKS and package not in sys.stdlib_module_names


class Sites:
    """Charges each moment to the innermost operator or range, and to the innermost own frame."""

    def __init__(self, host: Host) -> None:
        spans = self._spans = host.spans
        lines = spans.named(host.driving & spans.is_frame, is_own_code)
        self._layers = {
            site: Layer(spans, chosen, host.threads)
            for site, chosen in (("operator", host.is_labelled), ("line", lines))
            if chosen.any()
        }

    def charge(self, idle: Intervals) -> pl.DataFrame:
        frames = [_NO_SITES]
        for site, layer in self._layers.items():
            own = layer.charge(idle)
            frames.append(frame_of(site=repeated(site, pl.String, own.height), **own.to_dict()))
        return reduce(pl.DataFrame.vstack, frames)


class Layer:
    """Spans that nest within each thread."""

    def __init__(self, spans: SpanArrays, chosen: Mask, threads: list[Mask]) -> None:
        self._spans = spans
        self._threads = [np.flatnonzero(chosen & thread) for thread in threads]
        self._inner, self._outer = spans.nested(chosen)

    def charge(self, idle: Intervals) -> pl.DataFrame:
        spans, codes = self._spans, self._spans.codes("name")
        own = np.zeros(len(spans), np.int64)
        for index, rows in enumerate(self._threads):
            if index and idle:  # Each moment is charged once, though several threads are running.
                idle -= spans.union(self._threads[index - 1])
            if idle:
                own[rows] = idle.within(spans.start.take(rows), spans.end.take(rows))
        own -= sums(self._outer, own.take(self._inner), len(own))
        rows = np.flatnonzero(own > 0)
        names, example = dense(codes[rows])
        totals, example = sums(names, own[rows], len(example)), rows[example]
        top = np.lexsort((example, -totals))[:MOST_SITES]
        named = spans.frame["name"][example[top]].cast(pl.String)
        return frame_of(name=named, idle_ns=totals[top])
