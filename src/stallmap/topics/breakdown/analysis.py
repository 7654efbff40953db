"""One run's breakdown, averaged over its steady steps and over its processors."""

from dataclasses import dataclass

import polars as pl

from stallmap.timeline.occupancy import MEASURES
from stallmap.timeline.run import RunTimeline

PROCESSOR = ("rank", "device")
FIGURES = (*MEASURES, "own_ns")
"""`own_ns` leaves out exposed communication, where ranks wait for each other. In a job that moves
in lockstep every rank has the same step time, and only this shows which one the others wait for."""


@dataclass(frozen=True)
class Summary:
    """A processor is a device, or the training thread in a run without any."""

    rows: pl.DataFrame
    """`FIGURES` for each processor and step. Without steps, for the whole recording."""
    processors: pl.DataFrame
    """Each processor's mean step."""
    mean: dict[str, float]
    sites: pl.DataFrame
    """`idle_ns` in the mean step, by `site` and `name`, the largest first."""
    steps: int
    step_ns: float
    on_host: bool


def summarise(timeline: RunTimeline) -> Summary:
    rows = timeline.windows.with_columns(own_ns=pl.col("span_ns") - pl.col("comm_exposed_ns"))
    processors = rows.group_by(PROCESSOR, maintain_order=True).agg(pl.col(FIGURES).mean())
    charged = (
        timeline.tables["sites"]
        .join(processors.select(PROCESSOR), on=PROCESSOR, how="semi", nulls_equal=True)
        .group_by("site", "name")
        .agg(pl.col("idle_ns").sum() / processors.height)
        .sort("idle_ns", "name", descending=[True, False])
    )
    return Summary(
        rows=rows,
        processors=processors,
        mean=rows.select(pl.col(FIGURES).mean()).row(0, named=True)
        | {"idle_input_ns": timeline.input_wait_ns},
        sites=charged,
        steps=rows["step"].drop_nulls().n_unique(),
        step_ns=timeline.step_ns,
        on_host=rows["device"].is_null().all(),
    )
