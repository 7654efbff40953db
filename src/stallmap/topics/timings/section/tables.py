"""The tables of the section on repeated timers."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from stallmap.model.units import Unit
from stallmap.report.blocks import Column, Table
from stallmap.report.columns import filled
from stallmap.topics.timings.analysis import Scaling
from stallmap.topics.timings.analysis.shares import CONFIG, TIMER
from stallmap.topics.timings.section.view import View, timer_name

_TIMER = (Column("scope", "Type"), Column("object", "Object"), Column("function", "Function"))
_TERMINAL_ROWS = 40
_TERMINAL_SAMPLES = 1000
_FEW_ROWS = 12


def configurations(view: View) -> Table:
    columns = [
        Column("name", "Configuration"),
        Column("mean_ns", "Mean", "ns"),
        Column("per", "For each"),
        Column("threads", "Threads", "count"),
        Column("tests", "Tests", "count"),
        Column("samples", "Samples", "count"),
    ]
    rows = view.labelled(view.analysis.configs)
    rows = rows.sort("threads", -pl.col("mean_ns"), nulls_last=True, maintain_order=True)
    return Table("Configurations", rows, filled(rows, columns), in_summary=True)


def breakdown(view: View) -> Iterator[Table]:
    analysis = view.analysis
    note = "Overhead is what the phases' timers leave over."
    yield _beside(view, "Time by phase", analysis.phases, [Column("phase", "Phase")], note)
    note = "Overhead is what the objects' timers leave over, inside the phases too."
    objects = _beside(view, "Time by object", analysis.objects, [*_TIMER[:2]], note)
    yield replace(objects, evidence_for=("timer", "scaling"))
    parts = view.side_by_side(analysis.parts)
    largest = pl.col("mean_ns").sum().over("name", "phase")
    parts = parts.sort(pl.col("name").rle_id(), -largest, "phase", maintain_order=True)
    columns = [
        *_which(view),
        Column("phase", "Phase"),
        *_TIMER[1:],
        Column("mean_ns", "Time", "ns"),
        Column("phase_share", "Of the phase", "share"),
        Column("share", "Of the whole", "share"),
    ]
    rows = 0 if view.shown.height > 1 else 2 * _FEW_ROWS
    yield Table("Objects within each phase", parts, columns, terminal_rows=rows)


def timers(view: View) -> Table:
    columns = [*_which(view), *_TIMER, *_figures(view.timers)]
    note = "All tests together. `stallmap timings --object NAME` lists each test."
    return Table("Timers", view.timers, columns, note, terminal_rows=_TERMINAL_ROWS)


def tests(view: View) -> Table:
    order = view.timers.select(*TIMER, "name")
    rows = order.join(view.tests, on=TIMER, nulls_equal=True, maintain_order="left_right")
    columns = [*_which(view), *_TIMER, Column("test", "Test", "id"), *_figures(rows)]
    return Table("Each test", rows, columns, terminal_rows=_TERMINAL_ROWS)


def samples(rows: pl.DataFrame) -> Table:
    columns = [
        Column("config", "Configuration"),
        *_TIMER[1:],
        Column("test", "Test", "id"),
        Column("sample", "Sample", "id"),
        Column("duration_ns", "Time", "ns"),
        Column("outlier", "Outlier"),
    ]
    return Table("Samples", rows, filled(rows, columns), "--json has all.", _TERMINAL_SAMPLES)


def scaling(view: View, found: Scaling, by_test: bool) -> Iterator[Table]:
    threads, run = Column("threads", "Threads", "count"), Column("run", "Run")
    gains = [
        Column("mean_ns", "Mean", "ns"),
        Column("speedup", "Speed-up", "ratio"),
        Column("efficiency", "Efficiency", "share"),
    ]
    pers = found.points.join(view.analysis.configs, on=CONFIG)["per"]
    mixed = "Calls are taken to cover as many steps as the recording of steps has."
    note = mixed if pers.n_unique() > 1 else ""
    yield Table(
        "Scaling",
        found.points,
        [threads, *gains, run],
        note,
        in_summary=True,
        evidence_for=("scaling",),
    )
    if by_test:
        rows = found.tests.join(view.tests, on=[*TIMER, "test"], how="semi", maintain_order="left")
        columns = [threads, Column("timer", "Timer"), Column("test", "Test", "id"), gains[1], run]
        rows = rows.with_columns(timer=timer_name())
        yield Table("Speed-up in each test", rows, columns, terminal_rows=_TERMINAL_ROWS)
        return
    more = found.phases.filter(pl.col("threads") > pl.col("threads").min())
    rows = more.sort("threads", "run", "lost_ns", descending=True)
    columns = [threads, Column("phase", "Phase"), *gains, Column("lost_ns", "Lost", "ns"), run]
    note = "Lost is the time beyond what perfect scaling would take."
    yield Table("Scaling of each phase", rows, columns, note)


def _beside(view: View, title: str, rows: pl.DataFrame, keys: list[Column], note: str) -> Table:
    """A pair of columns for each configuration."""
    rows = view.side_by_side(rows)
    on = [key.key for key in keys]
    wide, columns = rows.select(on).unique(maintain_order=True), list(keys)
    parts = rows.partition_by("name", maintain_order=True)
    for place, part in enumerate(parts):
        own = part.select(*on, pl.col("mean_ns", "share").name.suffix(str(place)))
        own = own.unique(on, keep="first")
        wide = wide.join(own, on=on, how="left", nulls_equal=True, maintain_order="left")
        label = "Time" if view.shown.height == 1 else part["name"][0]
        figures: tuple[tuple[str, str, Unit], ...] = (
            ("mean_ns", label, "ns"),
            ("share", "Share", "share"),
        )
        columns += [Column(f"{key}{place}", text, unit) for key, text, unit in figures]
    return Table(title, wide, columns, note, _FEW_ROWS, in_summary=len(parts) <= 3)


def _which(view: View) -> list[Column]:
    return [Column("name", "Configuration")] if view.shown.height > 1 else []


def _figures(rows: pl.DataFrame) -> list[Column]:
    columns = [
        Column("samples", "Samples", "count"),
        Column("mean_ns", "Mean", "ns"),
        Column("std_ns", "Deviation", "ns"),
        Column("kept", "Kept", "count"),
        Column("trimmed_mean_ns", "Trimmed mean", "ns"),
        Column("trimmed_std_ns", "Trimmed deviation", "ns"),
    ]
    return filled(rows, columns)
