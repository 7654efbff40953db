"""The charts of the input-pipeline section."""

from collections.abc import Iterator, Mapping

import polars as pl

from stallmap.report.blocks import Axis, Chart, Series
from stallmap.report.thinning import binned_means
from stallmap.topics.queues.analysis import Pipeline, Stage, Verdict
from stallmap.topics.queues.analysis.resources import stage_cores

MOST_POINTS = 300
MOST_LINES = 10
MOST_BARS = 30
_POSITION = pl.int_range(pl.len())


def all_charts(pipeline: Pipeline, verdict: Verdict | None) -> Iterator[Chart]:
    """Those without data are dropped when the page is drawn."""
    yield _history(pipeline, verdict)
    times = {"batch_fetch": "fetch", "device_wait": "device waits"}
    # An iterator pushes nothing, so its total would only hide its fetch.
    if pipeline.mean("batch_push"):
        times |= {"batch_push": "push", "batch_total": "fetch and push"}
    yield _by_batch(pipeline, "Batch fetch times", times, Axis("Time", "ns"))
    yield _by_batch(
        pipeline,
        "Batches that were ready when one was asked for",
        {"host_queue_size": "on the host", "device_queue_size": "on the device"},
        Axis("Batches in the queue"),
    )
    yield _machine_cpu(pipeline)
    yield _stage_cpu(pipeline)


def _history(pipeline: Pipeline, verdict: Verdict | None) -> Chart:
    queues = [
        stage
        for stage in pipeline.stages.values()
        if stage.capacity and pipeline.gauge("queue_size", stage.id).height
    ]
    slow = verdict and verdict.stage

    def is_far(stage: Stage) -> bool:
        return slow not in (stage.id, stage.parent)

    lines = {
        stage.label: pipeline.gauge("queue_size", stage.id).with_columns(
            pl.col("value") / stage.capacity
        )
        for stage in sorted(queues, key=is_far)[:MOST_LINES]
    }
    note = f"{len(lines)} of {len(queues)} queues. " if len(lines) < len(queues) else ""
    return _over_time("Each queue's history", lines, Axis("Queue use", "share"), note)


def _by_batch(pipeline: Pipeline, title: str, names: Mapping[str, str], y: Axis) -> Chart:
    lines = {label: pipeline.gauge(name) for name, label in names.items()}
    return _lines(title, lines, _POSITION + 1, Axis("Batch", "id"), y)


def _machine_cpu(pipeline: Pipeline) -> Chart:
    parts = [pipeline.gauge(f"process_cpu{part}") for part in ("", "_user", "_system")]
    own = pl.concat(parts).group_by("sample", "time_ns", maintain_order=True).sum()
    lines = {
        "machine": pipeline.gauge("machine_cpu_idle").with_columns(value=100 - pl.col("value")),
        "this process": own,
    }
    return _over_time("CPU use", lines, Axis("Of all cores", "percent"))


def _stage_cpu(pipeline: Pipeline) -> Chart:
    ids = dict.fromkeys([*pipeline.stages, *(id_ for _, id_ in pipeline.gauges if id_ is not None)])
    used = {id_: cores for id_ in ids if (cores := stage_cores(pipeline, id_)) is not None}
    top = sorted(used, key=lambda id_: -used[id_])[:MOST_BARS]
    labels = [
        pipeline.stages[id_].label if id_ in pipeline.stages else f"operator {id_}" for id_ in top
    ]
    return Chart(
        "CPU use of each operator",
        [Series("CPU", [used[id_] for id_ in top], labels, colour="compute")],
        Axis("Of one core, all workers together", "share"),
        Axis(unit="text"),
        horizontal=True,
        note=f"The busiest {len(top)} of {len(used)}." if len(top) < len(used) else "",
    )


def _over_time(title: str, lines: Mapping[str, pl.DataFrame], y: Axis, note: str = "") -> Chart:
    starts = [rows["time_ns"][0] for rows in lines.values() if rows.height]
    if not starts or None in starts:
        return _lines(title, lines, _POSITION, Axis("Sample", "id"), y, note)
    return _lines(title, lines, pl.col("time_ns") - min(starts), Axis("Time", "ns"), y, note)


def _lines(
    title: str, lines: Mapping[str, pl.DataFrame], at: pl.Expr, x: Axis, y: Axis, note: str = ""
) -> Chart:
    series = []
    for name, rows in lines.items():
        points = binned_means(rows.select(x=at, y="value"), MOST_POINTS)
        along = points["x"].round().cast(pl.Int64, strict=False)
        if rows.height:
            series.append(
                Series(name, along, points["y"], "line" if rows.height > 20 else "line+points")
            )
    if any(rows.height > MOST_POINTS for rows in lines.values()):
        note += f"Neighbouring samples are averaged into {MOST_POINTS} points."
    return Chart(title, series, x, y, note=note)
