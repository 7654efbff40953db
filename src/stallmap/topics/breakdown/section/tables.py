"""The breakdown's tables."""

from collections.abc import Iterator

import polars as pl

from stallmap.model.units import counted
from stallmap.report.blocks import Column, Table
from stallmap.topics.breakdown.analysis import FIGURES, Summary
from stallmap.topics.breakdown.section.charts import MOST_PROCESSORS
from stallmap.topics.breakdown.section.labels import noun, period, processor_name

_MOST_ROWS = 20
_LEAST_SHARE = 0.0005
_LABELS = {
    "compute_ns": "Compute",
    "comm_ns": "Communication",
    "comm_exposed_ns": "of which exposed",
    "memory_exposed_ns": "Exposed copies",
    "idle_ns": "Idle",
    "idle_input_ns": "of which input",
}
_SITES = {
    "operator": (
        "Idle time by operator or range",
        "Innermost operator, call or range",
        ("replay/startup",),
    ),
    "line": (
        "Idle time by source line",
        "Innermost function of your own code",
        ("replay/host_code",),
    ),
}


def sites(summary: Summary) -> Iterator[Table]:
    for site, (title, label, claims) in _SITES.items():
        share = pl.col("idle_ns") / summary.step_ns
        rows = summary.sites.filter(site=site).with_columns(share=share)
        if (rows := rows.filter(share >= _LEAST_SHARE)).height:
            columns = [
                Column("name", label),
                Column("idle_ns", "Idle a step" if summary.steps else "Idle", "ns"),
                Column("share", f"Of the {period(summary)}", "share"),
            ]
            idling = "it computed nothing" if summary.on_host else "nothing ran or was queued"
            note = (
                f"Where the host was while {idling}. A row, such as the loader's, leaves out the "
                f"time of the rows inside it. Under {_LEAST_SHARE:.2%} is not listed."
            )
            yield Table(title, rows, columns, note, evidence_for=claims)


def steps(summary: Summary) -> Iterator[Table]:
    if summary.steps < 2:
        return
    rows = summary.rows.group_by("step").agg(pl.col(FIGURES).mean()).sort("step")
    notes = []
    if not summary.on_host:
        notes.append("A step lasts until the device has finished what the step launched.")
    if summary.processors.height > 1:
        notes.append(f"Means over {counted(summary.processors.height, noun(summary))}.")
    if rows.height > _MOST_ROWS:
        rows = rows.sort("span_ns", descending=True, maintain_order=True)
        notes.append("The longest come first.")
    columns = [Column("step", "Step", "id"), Column("span_ns", "Length", "ns"), *_figures(rows)]
    yield Table("Steps", rows, columns, " ".join(notes), html_rows=_MOST_ROWS)


def spread(summary: Summary) -> Iterator[Table]:
    """The distribution of each figure, where there are too many processors to list."""
    processors = summary.processors
    if processors.height <= MOST_PROCESSORS:
        return
    labels = {"span_ns": "Length", "own_ns": "Outside communication", **_LABELS}
    name, rows = processor_name(processors), []
    for figure, label in labels.items():
        time = pl.col(figure)
        if processors[figure].sum():
            levels = {
                f"p{level}": time.quantile(level / 100, "linear") for level in (0, 50, 90, 100)
            }
            ends = {"least": name.get(time.arg_min()), "most": name.get(time.arg_max())}
            rows.append(processors.select(figure=pl.lit(label), **levels, **ends))
    columns = [
        Column("figure", f"In the {period(summary)}"),
        Column("p0", "Least", "ns"),
        Column("least", "on"),
        Column("p50", "Median", "ns"),
        Column("p90", "90th percentile", "ns"),
        Column("p100", "Most", "ns"),
        Column("most", "on"),
    ]
    yield Table(
        f"Spread over {counted(processors.height, noun(summary))}", pl.concat(rows), columns
    )


def whole(rows: pl.DataFrame, summary: Summary) -> Table:
    """`rows` come from `breakdown.whole`."""
    idle = pl.col("idle_ns") / pl.col("span_ns")
    rows = rows.with_columns(processor=processor_name(rows), idle_share=idle)
    above = "the steps" if summary.steps else "the recording"
    note = (
        f"This is another stretch of time than {above} above. It leaves out any wait before a "
        f"{noun(summary)}'s first activity and after its last"
        + (", and it includes what lies outside the steps." if summary.steps else ".")
    )
    if rows.height > _MOST_ROWS:
        rows = rows.sort("idle_share", descending=True, maintain_order=True)
        note += " The most idle come first."
    columns = [
        Column("processor", "Where"),
        Column("span_ns", "First to last", "ns"),
        Column("busy_ns", "Busy", "ns"),
        *_figures(rows),
        Column("idle_share", "Idle share", "share"),
    ]
    return Table(
        f"From each {noun(summary)}'s first activity to its last",
        rows,
        columns,
        note,
        html_rows=_MOST_ROWS,
    )


def _figures(rows: pl.DataFrame) -> list[Column]:
    return [Column(figure, label, "ns") for figure, label in _LABELS.items() if rows[figure].sum()]
