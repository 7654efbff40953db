"""nvprof's console output: summaries and traces, as CSV or text, with whatever surrounds them."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from stallmap.io.console import Stream, streams, without_launcher
from stallmap.io.delimited import split_line
from stallmap.io.source import Source
from stallmap.io.spreadsheets import unwrapped
from stallmap.model.notice import Notice
from stallmap.model.options import ReadOptions
from stallmap.model.reading import Reading
from stallmap.model.tables.facts import Facts
from stallmap.model.units import shorten
from stallmap.readers.base import Context
from stallmap.readers.nvprof import gauges, names, summary, trace
from stallmap.readers.nvprof.headers import header_of
from stallmap.readers.nvprof.layout import Run, split_runs
from stallmap.readers.nvprof.rows import Losses

_SIGNATURE = re.compile(r"==\s(?:NVPROF is profiling|Profiling\s(?:application|result):)")
_TITLE = re.compile(r"==.*(?:result|API calls):\W*$")
_LINES_WITHOUT_BANNER = 200
_MOST_COMPLAINTS = 20
_METRICS = (
    "holds nvprof metrics or events, and no timings; profile again without --metrics and --events"
)


class _Facts(Facts, total=False):
    profiler: str


def sniff(source: Source) -> bool:
    if _SIGNATURE.search(source.head):
        return True
    lines = without_launcher(unwrapped(source.head[:32768])).split("\n")[:_LINES_WITHOUT_BANNER]
    return any(header.is_distinctive for header in filter(None, map(header_of, lines)))


def read(source: Source, context: Context) -> list[Reading]:
    text = source.table_text()
    runs = _runs(streams(text))
    readings, left_out = [], []
    for number, (stream, run) in enumerate(runs, 1):
        losses = Losses(stream)
        part = str(number) if len(runs) > 1 else None
        with stream.renumbering():
            reading = _read_run(source.path, run, part, context.options, losses)
        if reading:
            readings.append(reading)
        else:
            left_out.append((number, *_why_empty(run, losses)))
        context.progress(number / len(runs))
    if not readings:
        _, cause, line = left_out[0]
        raise source.error(f"it {cause}", line)
    notes = tuple(f"run {number} is left out: it {cause}" for number, cause, _ in left_out)
    readings[0] = replace(readings[0], warnings=(*readings[0].warnings, *notes))
    if _is_cut(runs[-1][1], text):
        cut = "it stops in the middle of nvprof's output, so the last rows or tables are missing"
        readings[-1] = replace(readings[-1], warnings=(*readings[-1].warnings, cut))
    return readings


def _is_cut(run: Run, text: str) -> bool:
    """nvprof has no footer, but it never stops at a title, a header, or inside a row."""
    last = text.rstrip().rpartition("\n")[2]
    if _TITLE.search(last) or (re.match(r"==\d*=*\s*[\w ]*$", last) and text.endswith(last)):
        return True
    if not run.blocks:
        return False
    block = run.blocks[-1]
    rows = [line for line in block.lines if line.strip()]
    if not rows or not text.endswith(rows[-1]) or (mark := block.header.delimiter) is None:
        return not rows
    short = 1 < len(split_line(rows[-1], mark)) < len(block.header.keys)
    return short or rows[-1].count('"') % 2 == 1


def _runs(printed: Sequence[Stream]) -> list[tuple[Stream, Run]]:
    """At least one. The complaints of a process that printed no result go to the last."""
    runs: list[tuple[Stream, Run]] = []
    silent: list[tuple[Stream, Run]] = []
    for stream in printed:
        for run in split_runs(stream.lines):
            has_result = run.announced or run.blocks or run.no_kernels or run.has_metrics
            (runs if has_result else silent).append((stream, run))
    runs = runs or [silent.pop()]
    runs[-1][1].complaints += [text for _, run in silent for text in run.complaints]
    return runs


def _read_run(
    path: str, run: Run, part: str | None, options: ReadOptions, losses: Losses
) -> Reading | None:
    ops: list[summary.Op] = []
    events: list[pl.DataFrame] = []
    signals: list[gauges.Gauge] = []
    mixed: list[str] = []
    for block in run.blocks:
        match block.header.shape:
            case "summary":
                table = list(summary.read_summary(path, block, options, losses))
                ops += table
                mixed += summary.excess(table)
            case "trace":
                events.append(trace.read_trace(path, block, options, losses))
            case "system":
                signals += gauges.read_system(path, block, losses)
            case "unified":
                signals += gauges.read_unified(path, block, losses)
    traced = any(frame.height for frame in events)
    if not (ops or traced or (run.no_kernels and not run.has_metrics)):
        return None
    complaints = [shorten(text, 400) for text in dict.fromkeys(run.complaints)][:_MOST_COMPLAINTS]
    warnings: list[Notice | str] = [f"nvprof says: {text}" for text in complaints]
    warnings += [*losses.warnings(), *summary.shortfalls(ops), *mixed]
    if run.no_kernels:
        warnings.append(Notice("no kernels were profiled.", hides_all=True))
    gpus = [gauge.gpu for gauge in signals] + [block.device for block in run.blocks]
    tables = {"counters": gauges.counters_table(signals)} if signals else {}
    facts = _Facts(profiler="nvprof")
    if traced:
        every = pl.concat(events)
        timeline = trace.timeline_of(every, options)
        tables |= timeline.tables
        facts["step_source"] = timeline.step_source
        warnings += map(str, timeline.warnings)
        gpus = [*every["gpu"].drop_nulls().head(1), *gpus]
    if ops:
        tables["ops"] = summary.ops_table(ops)
    if complaints:
        tables["facts"] = pl.DataFrame({"name": "profiler_warning", "value": complaints})
    return Reading(
        source=path,
        tables=tables,
        facts=facts | {"gpu_name": names.model_of(next(filter(None, gpus), None))},
        warnings=tuple(warnings),
        skipped_records=len(losses.causes),
        part=part,
    )


def _why_empty(run: Run, losses: Losses) -> tuple[str, int | None]:
    if losses.causes:
        line = min(losses.causes)
        return f"has no readable row: {losses.causes[line]}", line
    if run.has_metrics:
        return _METRICS, None
    said = f" (nvprof says: {shorten(run.complaints[0], 200)})" if run.complaints else ""
    return (
        f"has no table of timings{said}; the program may have stopped early, or nvprof -o may "
        "have saved them, which `nvprof -i FILE --csv` prints",
        None,
    )
