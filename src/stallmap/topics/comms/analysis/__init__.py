"""Collective communication, from the `collectives`, `spans` and `steps` tables of one run."""

from dataclasses import dataclass

import polars as pl

from stallmap.model.profile import Profile
from stallmap.timeline.steps import StepTimes, step_times
from stallmap.topics.comms.analysis import bandwidth, messages, outliers
from stallmap.topics.comms.analysis.balance import balance
from stallmap.topics.comms.analysis.bandwidth import BandwidthCheck
from stallmap.topics.comms.analysis.fit import fit_links


@dataclass(frozen=True)
class Totals:
    """Over all steps, without set-up. Ranks run side by side, so times are means over ranks."""

    ranks: int
    steps: int
    calls: int
    bytes: int | None
    comm_ns: int | None
    comm_exposed_ns: int | None
    compute_ns: int | None


@dataclass(frozen=True)
class Communication:
    """One run's communication. docs/comms.md describes each table."""

    run: str
    totals: Totals
    step_times: StepTimes | None
    by_operation: pl.DataFrame
    by_step: pl.DataFrame
    by_size: pl.DataFrame
    by_label: pl.DataFrame
    size_distribution: pl.DataFrame
    fits: pl.DataFrame
    steps: pl.DataFrame
    iterations: pl.DataFrame
    stalls: pl.DataFrame
    latency_bound: pl.DataFrame
    bandwidth_check: BandwidthCheck | None


def has_collectives(run: Profile) -> bool:
    return not run.collectives.is_empty()


def rated_calls(run: Profile) -> pl.DataFrame:
    """The `collectives` rows, with missing group sizes inferred and bandwidth recomputed."""
    calls = run.collectives.with_columns(pl.col("count").fill_null(1))
    if run.stated.get("benchmark"):
        # A benchmark has no groups, and its variants must not be averaged.
        calls = calls.with_columns(pl.col("group_name").fill_null(pl.col("label")))
    return bandwidth.with_bandwidth(bandwidth.with_group_sizes(calls))


def bandwidth_check(run: Profile) -> BandwidthCheck | None:
    if run.collectives["reported_algbw_gbps"].is_null().all():
        return None
    return bandwidth.check_reported(run.memo(rated_calls))


def communication(run: Profile) -> Communication:
    """Set-up is left out of everything but `by_step`, unless the run has no steps at all."""
    every = run.memo(rated_calls)
    stepped = every.filter(pl.col("step").is_not_null())
    calls = stepped if stepped.height else every
    by_size = messages.by_size(calls)
    fits = fit_links(by_size)
    steps = _balance(run, stepped, "step")
    return Communication(
        run=run.runs[0],
        totals=_totals(calls, steps),
        step_times=run.memo(step_times),
        by_operation=messages.by_operation(calls),
        by_step=messages.totals(every, "rank", "step", *messages.GROUP),
        by_size=by_size,
        by_label=messages.totals(calls.drop_nulls("label"), "label", *messages.GROUP).sort(
            "total_ns", "total_bytes", descending=True, nulls_last=True, maintain_order=True
        ),
        size_distribution=messages.size_distribution(calls),
        fits=fits,
        steps=steps,
        iterations=_balance(run, stepped.drop_nulls("iteration"), "step", "iteration"),
        stalls=outliers.stalls(calls, by_size),
        latency_bound=outliers.latency_bound(by_size, fits, calls.n_unique(["rank", "step"])),
        bandwidth_check=run.memo(bandwidth_check),
    )


def _balance(run: Profile, calls: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Counts come from the calls, so that a plan has them too, and times from the spans."""
    counts = messages.totals(calls, "rank", *keys).drop("total_ns")
    times = balance(run, keys[-1])
    on = ["rank", *keys]
    table = counts.join(times, on=on, how="full", coalesce=True, nulls_equal=True).sort(on)
    # Without one computation row in the whole run, it was not recorded, which is not zero.
    recorded = pl.col("compute_ns").sum() > 0
    return table.with_columns(
        pl.col("calls").fill_null(0), compute_ns=pl.when(recorded).then("compute_ns")
    )


def _totals(calls: pl.DataFrame, steps: pl.DataFrame) -> Totals:
    ranks = calls["rank"].n_unique()
    whole = messages.totals(calls, "run").row(0, named=True)

    def per_rank(column: str) -> int | None:
        known = steps[column].drop_nulls()
        return round(int(known.sum()) / steps["rank"].n_unique()) if len(known) else None

    summed = None if whole["total_ns"] is None else round(whole["total_ns"] / ranks)
    return Totals(
        ranks=ranks,
        steps=steps["step"].n_unique(),
        calls=whole["calls"],
        bytes=whole["total_bytes"],
        comm_ns=summed if per_rank("comm_ns") is None else per_rank("comm_ns"),
        comm_exposed_ns=per_rank("comm_exposed_ns"),
        compute_ns=per_rank("compute_ns"),
    )
