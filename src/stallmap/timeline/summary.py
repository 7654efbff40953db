"""One run's breakdown, averaged over its steps and over its devices."""

from dataclasses import dataclass

import polars as pl

from stallmap.model.profile import Profile
from stallmap.timeline import breakdown
from stallmap.timeline.breakdown import MEASURES

STUB_SHARE = 0.1
WORKER = ("rank", "device")
FIGURES = (*MEASURES, "own_ns")
"""`own_ns` leaves out exposed communication, where ranks wait for each other. In a job that moves
in lockstep every rank has the same step time, and only this shows which one the others wait for."""


@dataclass(frozen=True)
class Summary:
    """A worker is a device, or the training thread in a run without any."""

    rows: pl.DataFrame
    """`FIGURES` for each worker and step. Without steps, for each worker's whole recording."""
    workers: pl.DataFrame
    """Each worker's mean step."""
    mean: dict[str, float]
    sites: pl.DataFrame
    """`idle_ns` in the mean step, by `site` and `name`, the largest first."""
    steps: int
    on_host: bool
    stub: int | None


def stub_steps(profile: Profile) -> pl.DataFrame:
    """The `run` and `step` of each last step that is no step.

    `profiler.step()` opens a marker even when the loop is over.
    """
    step, length = pl.col("step"), pl.col("span_ns")
    is_last = step == step.max()
    # A real step can be short too, beside one that compiles the model.
    empty = (pl.col("compute_ns") == 0) & (length < STUB_SHARE * length.filter(~is_last).min())
    return (
        breakdown.steps(profile)
        .group_by("run", "step")
        .agg(pl.col("span_ns", "compute_ns").max())
        .filter((is_last & empty).over("run"))
        .select("run", "step")
    )


def stub_step(run: Profile) -> int | None:
    stubs = run.memo(stub_steps)
    return stubs["step"].item() if stubs.height else None


def without_stubs(rows: pl.DataFrame, profile: Profile) -> pl.DataFrame:
    """Those of any rows with `run` and `step` that belong to real steps."""
    return rows.join(
        profile.memo(stub_steps), on=("run", "step"), how="anti", maintain_order="left"
    )


def summarise(run: Profile) -> Summary | None:
    whole, steps, sites = breakdown.whole(run), breakdown.steps(run), breakdown.idle_sites(run)
    on_host = whole["device"].is_null().all()
    alike = pl.col("device").is_null() == on_host
    steps = without_stubs(steps.filter(alike), run)
    rows = steps if steps.height else whole.filter(alike).with_columns(step=pl.lit(None, pl.Int64))
    if not rows["span_ns"].sum():
        return None
    rows = rows.with_columns(own_ns=pl.col("span_ns") - pl.col("comm_exposed_ns"))
    workers = rows.group_by(WORKER, maintain_order=True).agg(pl.col(FIGURES).mean())
    charged = (
        sites.join(workers.select(WORKER), on=WORKER, how="semi", nulls_equal=True)
        .group_by("site", "name")
        .agg(pl.col("idle_ns").sum() / rows.height)
        .sort("idle_ns", "name", descending=[True, False])
    )
    return Summary(
        rows=rows,
        workers=workers,
        mean=rows.select(pl.col(FIGURES).mean()).row(0, named=True),
        sites=charged,
        steps=steps["step"].n_unique(),
        on_host=on_host,
        stub=stub_step(run),
    )
