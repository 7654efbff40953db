"""The tables of the communication section."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import polars as pl

from stallmap.model.units import Unit
from stallmap.report.blocks import Column, Table
from stallmap.report.columns import filled
from stallmap.timeline.steps import StepTimes
from stallmap.topics.comms.analysis import Communication, outliers

_COLUMNS: dict[str, tuple[str, Unit]] = {
    "rank": ("Rank", "id"),
    "step": ("Step", "id"),
    "period": ("Step", "text"),
    "iteration": ("Iteration", "id"),
    "line": ("Line", "id"),
    "label": ("Where", "text"),
    "op": ("Operation", "text"),
    "group_name": ("Group", "text"),
    "group_size": ("Ranks", "id"),
    "group_size_inferred": ("Ranks inferred", "text"),
    "bytes": ("Size", "bytes"),
    "calls": ("Calls", "count"),
    "calls_a_step": ("Calls a step", "number"),
    "placement": ("Buffers", "text"),
    "max_bytes": ("Largest", "bytes"),
    "saving_ns": ("Fusing saves", "ns"),
    "steady_ns": ("In a steady step", "ns"),
    "total_bytes": ("Bytes", "bytes"),
    "total_ns": ("Total time", "ns"),
    "time_share": ("Share of time", "share"),
    "byte_share": ("Share of bytes", "share"),
    "duration_ns": ("Time", "ns"),
    "mean_ns": ("Mean", "ns"),
    "std_ns": ("Deviation", "ns"),
    "min_ns": ("Min", "ns"),
    "median_ns": ("Median", "ns"),
    "p90_ns": ("p90", "ns"),
    "p99_ns": ("p99", "ns"),
    "max_ns": ("Max", "ns"),
    "median_algbw": ("Median algbw", "bytes/s"),
    "median_busbw": ("Median busbw", "bytes/s"),
    "mean_busbw": ("Mean busbw", "bytes/s"),
    "algbw": ("Algorithm bandwidth", "bytes/s"),
    "busbw": ("Bus bandwidth", "bytes/s"),
    "printed_algbw": ("File's algbw", "id"),
    "printed_busbw": ("File's busbw", "id"),
    "sizes": ("Sizes", "count"),
    "latency_ns": ("Latency", "ns"),
    "error": ("Worst miss", "share"),
    "wall_ns": ("Step time", "ns"),
    "compute_ns": ("Computation", "ns"),
    "comm_ns": ("Communication", "ns"),
    "which": ("", "text"),
    "steps": ("Steps", "count"),
}


def _table(title: str, frame: pl.DataFrame, keys: str, **settings: Any) -> Table:
    """Columns that are unknown throughout are left out."""
    columns = (Column(key, *_COLUMNS[key]) for key in keys.split())
    return Table(title, frame, filled(frame, columns), **settings)


def by_operation(result: Communication) -> Table:
    ranks, rows, times = result.totals.ranks, result.by_operation, result.step_times
    notes = [f"Summed over {ranks:,} ranks, which run side by side."] * (ranks > 1)
    keys = "op group_name calls total_bytes byte_share total_ns time_share"
    if times and times.warmup_steps:
        notes.append("Totals include warm-up, and a steady step does not.")
        steady = times.steps.filter(~pl.col("warmup"))["step"]
        each = (
            result.by_step.filter(pl.col("step").is_in(steady.implode()))
            .group_by("op", "group_name")
            .agg(steady_ns=pl.sum("total_ns") / len(steady))
        )
        rows = rows.join(
            each, ("op", "group_name"), "left", nulls_equal=True, maintain_order="left"
        )
        keys += " steady_ns"
    return _table(
        "By operation and group",
        rows,
        keys,
        note=" ".join(notes),
        in_summary=True,
        terminal_rows=8,
        evidence_for=("exposed",),
    )


def small_messages(result: Communication) -> Table:
    return _table(
        "Small collectives",
        result.latency_bound.rename({"calls": "calls_a_step"}),
        "op group_name calls_a_step max_bytes latency_ns saving_ns",
        note="Those whose time is mostly latency. Fusing sends a row's calls as one message.",
        terminal_rows=0,
        evidence_for=("small_messages",),
    )


def by_size(result: Communication, *, sweep: bool = False) -> Table:
    if sweep:
        rows = result.by_size.sort("group_name", "bytes", descending=True)
        keys = "op placement bytes median_ns median_algbw median_busbw"
        return _table("By size", rows.with_columns(placement="group_name"), keys, terminal_rows=80)
    inferred = result.by_size.filter("group_size_inferred")["group_name"].drop_nulls().unique()
    note = f"Some rows of {', '.join(inferred.sort())} take their group's size from the others."
    return _table(
        "By operation, group and size",
        result.by_size,
        "op group_name group_size bytes calls median_ns mean_ns p90_ns p99_ns "
        "median_algbw median_busbw mean_busbw",
        note=note if len(inferred) else "",
        terminal_rows=20,
    )


def fits(result: Communication, *, sweep: bool = False) -> Table:
    group = "placement" if sweep else "group_name"
    return _table(
        "Latency and bandwidth",
        result.fits.with_columns(placement="group_name"),
        f"op {group} group_size sizes latency_ns algbw busbw error",
        note="Time = latency + size / bandwidth, fitted to each size's median. A term that the "
        "sizes do not show is left blank.",
    )


def stalls(result: Communication) -> Table:
    return _table(
        "Stalls",
        result.stalls,
        "rank step line label op group_name bytes duration_ns median_ns",
        note=f"Calls over {outliers.STALL_RATIO} times the median of their kind.",
        terminal_rows=5,
        html_rows=50,
        evidence_for=("stalled_collective",),
    )


def step_statistics(times: StepTimes) -> Table:
    rows = [{"which": "all steps", **asdict(times.all)}]
    if times.warmup_steps:
        rows.append({"which": "without warm-up", **asdict(times.steady)})
    keys = "which steps total_ns mean_ns std_ns min_ns median_ns p90_ns max_ns"
    return _table("Step time", pl.DataFrame(rows), keys)


def steps(result: Communication) -> Table:
    return _table("Steps", result.steps, "rank step wall_ns compute_ns comm_ns calls total_bytes")


def iterations(result: Communication) -> Table:
    rows = (
        result.iterations
        if result.iterations.height > result.steps.height
        else result.iterations.clear()
    )
    return _table("Iterations", rows, "rank step iteration compute_ns comm_ns calls total_bytes")


def by_step(result: Communication) -> Table:
    rows = result.by_step if result.totals.steps else result.by_step.clear()
    return _table(
        "By step, operation and group",
        rows.with_columns(period=pl.col("step").cast(pl.String).fill_null("set-up")),
        "rank period op group_name calls total_bytes total_ns",
        terminal_rows=0,
    )


def by_label(result: Communication) -> Table:
    keys = "label op group_name calls total_bytes total_ns"
    return _table("By place in the model", result.by_label, keys, terminal_rows=8)


def disagreements(result: Communication) -> Iterator[Table]:
    check = result.bandwidth_check
    if check and check.disagreeing:
        printed = {f"reported_{name}_gbps": f"printed_{name}" for name in ("algbw", "busbw")}
        yield _table(
            "Where the file's own bandwidth disagrees",
            check.examples.rename(printed),
            "line op group_name group_size bytes duration_ns "
            "algbw printed_algbw busbw printed_busbw",
            note=f"{check.disagreeing:,} of {check.checked:,} rows disagree.",
            terminal_rows=3,
        )
