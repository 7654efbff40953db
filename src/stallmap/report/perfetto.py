"""Every run and rank as one trace in the Chrome JSON format, which ui.perfetto.dev opens."""

import gzip
import os
from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
import polars as pl

from stallmap.io.atomic import atomic_file
from stallmap.model.errors import UsageError
from stallmap.model.profile import Profile, plain_text
from stallmap.report.logged_names import with_logged_names
from stallmap.report.tracks import on_tracks

FORMAT_VERSION = 1
_CHUNK_ROWS = 50_000
_ARGUMENTS = ("id", "step", "iteration", "stage", "bytes")


def write_perfetto(profile: Profile, path: str | os.PathLike[str]) -> None:
    """A rank is in memory one at a time. A name that ends in `.gz` is compressed."""
    if not profile.ranks:
        raise UsageError("these inputs have no spans to put on a timeline; export parquet or csv")
    origins = _origins(profile)
    # Nanoseconds since 1970 do not fit the doubles that JSON readers use, so they are text.
    about = {"version": FORMAT_VERSION, "origin_ns": {run: str(at) for run, at in origins.items()}}
    numbers, separator = count(1), b"\n"
    compressed = os.fspath(path).endswith(".gz")
    with (
        atomic_file(path) as scratch,
        gzip.open(scratch, "wb", compresslevel=3) if compressed else scratch.open("wb") as out,
    ):
        out.write(b'{"stallmap":%b,"displayTimeUnit":"ns","traceEvents":[' % _json(about))
        for index, part in enumerate(profile.ranks):
            owner = [part.run] * (len(origins) > 1) + [f"rank {part.rank}"] * (
                part.rank is not None
            )
            trace = profile.trace(part)
            spans = trace.spans
            if profile.only(part.run).is_sequential:
                spans = with_logged_names(spans, trace.collectives)
            for events in _events(spans, trace.steps, index, owner, origins[part.run], numbers):
                out.write(separator + events)
                separator = b",\n"
        out.write(b"\n]}\n")


def _origins(profile: Profile) -> dict[str, int]:
    """Each run starts at zero, so that runs lie side by side and times stay exact."""
    starts = profile.steps.drop_nulls("start_ns").group_by("run").agg(pl.col("start_ns").min())
    first_steps: dict[str, int] = dict(starts.iter_rows())
    origins: dict[str, int] = {}
    for part in profile.ranks:
        first = part.load().select(pl.col("start_ns").min().fill_null(0)).item()
        origins[part.run] = min(first, origins.get(part.run, first_steps.get(part.run, first)))
    return origins


def _events(
    spans: pl.DataFrame,
    steps: pl.DataFrame,
    index: int,
    owner: list[str],
    origin: int,
    numbers: Iterator[int],
) -> Iterator[bytes]:
    spans = on_tracks(spans.drop_nulls(["start_ns", "duration_ns"]))
    if spans.is_empty():
        return
    keys = ["device", "lane", "track"]
    tracks = plain_text(spans.select(keys).unique()).sort(keys)
    pids = {device: next(numbers) for device in tracks["device"].unique(maintain_order=True)}
    tracks = tracks.with_columns(
        pl.col("lane").cast(spans.schema["lane"]),
        pid=pl.Series([pids[device] for device in tracks["device"]]),
        tid=pl.Series([next(numbers) for _ in tracks["device"]]),
    )
    yield b",\n".join(map(_json, _names(owner, pids, tracks)))
    spans = spans.join(tracks, on=keys, nulls_equal=True, maintain_order="left")
    spans = spans.with_columns(pl.col("start_ns") - origin)
    yield from _encoded(spans, _slice())
    calls = spans.select("pid", "tid", "start_ns", launch_id="id")
    work = spans.drop_nulls("launch_id").filter(pl.col("kind") != "sync")
    links = work.select("id", "launch_id", "pid", "tid", "start_ns")
    links = links.join(calls, on="launch_id", suffix="_call", maintain_order="left")
    yield from _encoded(links, _arrow(index, "s", "_call") + ",\n" + _arrow(index, "f", ""))
    if not (spans["category"] == "step").any():
        steps = steps.drop_nulls(["step", "start_ns", "duration_ns"])
        steps = steps.with_columns(pl.col("start_ns") - origin, pid=min(pids.values()))
        start, length = pl.col("start_ns"), pl.col("duration_ns")
        yield from _encoded(steps, _step_edge("b", start) + ",\n" + _step_edge("e", start + length))


def _names(
    owner: list[str], pids: dict[int | None, int], tracks: pl.DataFrame
) -> Iterator[dict[str, Any]]:
    for device, pid in pids.items():
        name = ", ".join([*owner, "host" if device is None else f"device {device}"])
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        yield {"ph": "M", "name": "process_sort_index", "pid": pid, "args": {"sort_index": pid}}
    for _, lane, track, pid, tid in tracks.iter_rows():
        name = f"{lane or 'lane'}{f' (overlapping, {track})' if track else ''}"
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _slice() -> pl.Expr:
    kind = pl.col("kind").fill_null("host")
    text = pl.struct(name=pl.col("name").fill_null("unnamed"), cat=kind).struct.json_encode()
    known = (pl.format(f'"{name}":{{}}', name) for name in _ARGUMENTS)
    return pl.concat_str(
        text.str.strip_suffix("}"),
        pl.format(',"ph":"X","pid":{},"tid":{}', "pid", "tid"),
        pl.format(',"ts":{},"dur":{}', _micro(pl.col("start_ns")), _micro(pl.col("duration_ns"))),
        pl.lit(',"args":{'),
        pl.concat_str(known, separator=",", ignore_nulls=True),
        pl.lit("}}"),
    )


def _arrow(index: int, phase: str, suffix: str) -> pl.Expr:
    return _object(
        f'"name":"launch","cat":"launch","ph":"{phase}","bp":"e","id":{{}},"pid":{{}},"tid":{{}},"ts":{{}}',
        pl.col("id") + index * 2**32,
        pl.col(f"pid{suffix}"),
        pl.col(f"tid{suffix}"),
        _micro(pl.col(f"start_ns{suffix}")),
    )


def _step_edge(phase: str, time: pl.Expr) -> pl.Expr:
    step, pid = pl.col("step"), pl.col("pid")
    fields = (
        f'"name":"step {{}}","cat":"step","ph":"{phase}","id":{{}},"pid":{{}},"tid":{{}},"ts":{{}}'
    )
    return _object(fields, step, pid, pid, pid, _micro(time))


def _object(fields: str, *values: pl.Expr) -> pl.Expr:
    return pl.concat_str(pl.lit("{"), pl.format(fields, *values), pl.lit("}"))


def _micro(ns: pl.Expr) -> pl.Expr:
    return pl.format("{}.{}", ns // 1000, (ns % 1000).cast(pl.String).str.zfill(3))


def _encoded(rows: pl.DataFrame, event: pl.Expr) -> Iterator[bytes]:
    for chunk in rows.iter_slices(_CHUNK_ROWS):
        yield plain_text(chunk).select(event.str.join(",\n").cast(pl.Binary)).item()


def _json(value: object) -> bytes:
    return msgspec.json.encode(value)
