"""The breakdown's charts. Each has a bounded size, however many ranks and steps there are."""

from collections.abc import Iterator

import polars as pl

from stallmap.model.units import counted
from stallmap.report.blocks import Axis, Chart, Heatmap, Series
from stallmap.timeline.run import RunTimeline
from stallmap.topics.breakdown.analysis import FIGURES, Summary
from stallmap.topics.breakdown.section.labels import (
    CAUSES,
    PARTS,
    in_groups,
    noun,
    period,
    processor_name,
)

MOST_STEPS = 60
MOST_PROCESSORS = 16
MOST_MAP_ROWS = 32
_EXTREMES = 5


def by_step(summary: Summary) -> Iterator[Chart]:
    if summary.steps < 2:
        return
    rows = _with_group(summary.rows, summary.rows["step"].sort(), MOST_STEPS, "label")
    means = rows.sort("step").group_by("label", maintain_order=True).agg(pl.col(FIGURES).mean())
    notes = []
    if summary.processors.height > 1:
        notes.append(f"Means over {counted(summary.processors.height, noun(summary))}.")
    if means.height < summary.steps:
        notes.append("Each bar is the mean of neighbouring steps.")
    yield Chart(
        "Each step",
        [Series(name, means["label"], time, colour=colour) for name, colour, time in _parts(means)],
        Axis("step", "text"),
        Axis("time", "ns"),
        stacked=True,
        note=" ".join(notes),
        evidence_for=("replay/pause", "replay/startup", "replay/worker_restart"),
    )


def by_processor(summary: Summary) -> Iterator[Chart]:
    processors, note = summary.processors.with_columns(label=processor_name(summary.processors)), ""
    if processors.height == 1 and summary.steps > 1:
        return
    if (count := processors.height) > MOST_PROCESSORS:
        places = [*range(_EXTREMES), count // 2, *range(count - _EXTREMES, count)]
        processors = processors.sort("own_ns", descending=True, maintain_order=True)[places]
        note = (
            f"Of {counted(count, noun(summary))}: the {_EXTREMES} with the most time outside "
            f"communication, the median one, and the {_EXTREMES} with the least."
        )
    labels = processors["label"]
    yield Chart(
        f"The {'mean step' if summary.steps > 1 else period(summary)} by {noun(summary)}",
        [Series(name, time, labels, colour=colour) for name, colour, time in _parts(processors)],
        Axis("time", "ns"),
        Axis(unit="text"),
        stacked=True,
        horizontal=True,
        note=note,
        evidence_for=("replay/transfer",),
    )


def idle_causes(summary: Summary) -> Iterator[Chart]:
    times = {cause: summary.mean[f"idle_{cause}_ns"] for cause in CAUSES}
    series = [
        Series(
            CAUSES[cause][0], [time], [CAUSES[cause][0]], "bar", CAUSES[cause][1], in_legend=False
        )
        for cause, time in sorted(times.items(), key=lambda item: -item[1])
        if time
    ]
    if series:
        yield Chart(
            "Idle time, by what the host was doing",
            series,
            Axis("time a step" if summary.steps else "time", "ns"),
            Axis(unit="text"),
            stacked=True,
            horizontal=True,
            note="Kernels that were launched and had not begun are not charged to the host."
            if times["queued"]
            else "",
            evidence_for=("replay/input", "replay/launch"),
        )


def maps(summary: Summary, timeline: RunTimeline) -> Iterator[Heatmap]:
    if summary.processors.height < 2 or not summary.steps:
        return
    rows = summary.rows.with_columns(processor=processor_name(summary.processors))
    rows = rows.join(_waiting_caused(timeline), ("rank", "step"), "left", maintain_order="left")
    rows = _with_group(rows, rows["processor"], MOST_MAP_ROWS, "row")
    order = rows["row"].unique(maintain_order=True).to_list()
    rows = _with_group(rows, rows["step"].sort(), MOST_STEPS, "column").sort("step")
    columns = rows["column"].unique(maintain_order=True).to_list()
    merged = len(order) < summary.processors.height or len(columns) < summary.steps
    # A rank that waits has a long step, so step time would be reddest for those not at fault.
    # In a pipeline, a stage that waits is also late for the next, and would look guilty.
    if len(set(timeline.steps.stages)) > 1:
        figure, title, hint = "compute_ns", "Compute", "The highest sets the pipeline's pace. "
    elif rows["caused_ns"].sum():
        hint = "How long the others waited, on average, in the collectives that it reached last. "
        figure, title = "caused_ns", "Waiting caused"
    elif summary.mean["comm_exposed_ns"]:
        hint = "Where ranks start a step together, the others wait for the highest. "
        figure, title = "own_ns", "Time outside communication"
    else:
        figure, title, hint = "span_ns", "Step time", ""
    peaks = rows.group_by("row", "column").agg(pl.col(figure).max().fill_null(0))
    cells = {(row, column): value for row, column, value in peaks.iter_rows()}
    yield Heatmap(
        f"{title}, by {noun(summary)} and step",
        columns,
        order,
        [[cells.get((row, column)) for column in columns] for row in order],
        "step",
        "",
        Axis("time", "ns"),
        note=hint + "A cell that covers several shows the largest." * merged,
        evidence_for=("replay/straggler", "replay/imbalance"),
    )


def _waiting_caused(timeline: RunTimeline) -> pl.DataFrame:
    """`caused_ns` by `rank` and `step`."""
    others = pl.col("wait_ns").sum().over("meeting") / (pl.len().over("meeting") - 1)
    calls = timeline.calls.filter("met").with_columns(caused_ns=others).filter("last")
    step = pl.Series(timeline.steps.numbers, dtype=pl.Int64).gather(calls["step"])
    return calls.with_columns(step=step).group_by("rank", "step").agg(pl.col("caused_ns").sum())


def _parts(rows: pl.DataFrame) -> list[tuple[str, str, pl.Series]]:
    times = ((part.label, part.colour, rows.select(part.time).to_series()) for part in PARTS)
    return [(label, colour, time) for label, colour, time in times if time.sum()]


def _with_group(rows: pl.DataFrame, values: pl.Series, most: int, name: str) -> pl.DataFrame:
    groups = in_groups(values, most).rename({"value": values.name, "label": name})
    return rows.join(groups, on=values.name, maintain_order="left")
