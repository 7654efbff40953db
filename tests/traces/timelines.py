"""Profiles made of a few events, with times that can be checked by hand."""

import polars as pl

from stallmap.model import tables
from stallmap.model.options import ReadOptions
from stallmap.model.profile import Profile
from stallmap.model.trace import RankSpans
from stallmap.readers.timeline import build_timeline

# Nanoseconds since 1970 do not fit a double, so a slip into floats shows.
ORIGIN = 1_700_000_000_000_000_001
_SCHEMA = {
    "name": pl.String,
    "category": pl.String,
    "lane": pl.String,
    "device": pl.Int32,
    "start_ns": pl.Int64,
    "duration_ns": pl.Int64,
    "correlation": pl.Int64,
    "bytes": pl.Int64,
}


class Rank:
    def __init__(self):
        self.rows = []

    def _add(self, name, category, lane, device, start, end, correlation=None, size=None):
        row = (name, category, lane, device, ORIGIN + start, end - start, correlation, size)
        self.rows.append(row)
        return self

    def op(self, name, start, end, category="cpu_op", thread="main"):
        return self._add(name, category, thread, None, start, end)

    def label(self, name, start, end, thread="main"):
        return self.op(name, start, end, "user_annotation", thread)

    def frame(self, name, start, end):
        return self.op(name, start, end, "python_function")

    def call(self, name, start, end, thread="main"):
        return self._add(name, "cuda_runtime", thread, None, start, end, len(self.rows) + 1)

    def steps(self, *edges):
        for number in range(len(edges) - 1):
            self.label(f"ProfilerStep#{number}", edges[number], edges[number + 1])
        return self

    def loader(self, start, end, thread="main"):
        return self.label("enumerate(DataLoader)#__next__", start, end, thread)

    def kernel(self, name, start, end, call=None, *, stream=7, device=0, thread="main", size=None):
        """`call` is the start and end of its launch."""
        category = "gpu_memcpy" if name.startswith("Memcpy") else "kernel"
        if call:
            self.call("cudaLaunchKernel", *call, thread)
        link = len(self.rows) if call else None
        return self._add(name, category, f"stream {stream}", device, start, end, link, size)

    def tables(self):
        events = pl.DataFrame(self.rows, _SCHEMA, orient="row")
        return build_timeline(events, ReadOptions()).tables


def profile_of(*ranks, numbers=None, **facts):
    built = {id(rank): rank.tables() for rank in dict.fromkeys(ranks)}
    origin = {"run": pl.lit("job"), "source": pl.lit("job.json")}
    parts, steps = [], []
    for number, rank in zip(numbers or range(len(ranks)), ranks, strict=True):
        own = pl.lit(number, pl.Int32)
        spans = built[id(rank)]["spans"].with_columns(rank=own)
        parts.append(RankSpans("job", number, "job.json", spans.height, spans.clone))
        steps.append(built[id(rank)]["steps"].with_columns(rank=own, **origin))
    stated = {"producer": "pytorch", **facts}
    known = pl.DataFrame({"name": [*stated], "value": [*map(str, stated.values())], "rank": 0})
    stored = {"steps": pl.concat(steps), "facts": known.with_columns(**origin)}
    stored = {name: tables.conform(name, frame) for name, frame in stored.items()}
    return Profile(stored, parts)
