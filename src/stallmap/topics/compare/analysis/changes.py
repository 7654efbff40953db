"""Every part's difference, judged. Those that are worth reporting come first, the largest first."""

import polars as pl

from stallmap.model.noise import ALPHA
from stallmap.model.statistics import false_discovery_rates
from stallmap.topics.compare.analysis.step_parts import UNLABELLED

LEAST_CHANGE = 0.01
"""Two runs of the same code differ by this much, however steady each one is."""
_LEAST_OF_TOTAL = 0.001
_LEAST_EXPLAINED = 0.1
"""A part with this share of a clear change is listed, even where its own noise could explain it."""
_MOST_EXPLAINED = 0.5
_ECHO_WEIGHT = 0.25
COLUMNS = (
    "kind",
    "name",
    "status",
    "significant",
    "before_ns",
    "after_ns",
    "change_ns",
    "ratio",
    "share",
    "rank",
    "rank_change_ns",
    "before_calls",
    "after_calls",
    "q_value",
)


def judge_parts(
    rows: pl.DataFrame, total_ns: float, moved_ns: float | None, made_of: tuple[str, ...] | None
) -> pl.DataFrame:
    """`moved_ns` is the change of the whole, or None where it is within the noise.

    `significant` is null where there is too little data to test a part. `listed` ones are worth
    reporting, and the others are too small, or else `in_noise`.
    """
    tested = rows["p_value"].is_not_null().arg_true()
    rates = false_discovery_rates(rows["p_value"].drop_nulls().to_numpy())
    before, after, change = pl.col("before_ns"), pl.col("after_ns"), pl.col("change_ns")
    rows = rows.with_columns(
        q_value=rows["p_value"].clone().scatter(tested, rates),
        change_ns=after.fill_null(0) - before.fill_null(0),
        ratio=pl.when(before > 0).then(after / before),
    )
    is_case = pl.col("kind") == "case"
    counts = pl.lit(True) if made_of is None else pl.col("kind").is_in(made_of)
    # The other ranks wait for a slow one, so its change counts in full.
    effect = pl.coalesce("rank_change_ns", change)
    one_sided = before.is_null() | after.is_null()
    rows = rows.with_columns(
        significant=pl.col("q_value") <= ALPHA,
        share=pl.when(counts & ~is_case).then(effect / pl.lit(moved_ns or None, pl.Float64)),
        status=pl.when(before.is_null())
        .then(pl.lit("new"))
        .when(after.is_null())
        .then(pl.lit("vanished"))
        .when(change > 0)
        .then(pl.lit("slower"))
        .when(change < 0)
        .then(pl.lit("faster"))
        .otherwise(pl.lit("same")),
    )
    large = (effect.abs() > LEAST_CHANGE * before) & (
        is_case | (effect.abs() >= _LEAST_OF_TOTAL * total_ns)
    )
    credible = pl.col("significant").fill_null(True) | (pl.col("share") >= _LEAST_EXPLAINED)
    listed = (one_sided & (change != 0)) | (large & credible)
    # A wait grows by as much as the work that it waits for, which may be several parts. They lead.
    waits, blank = pl.col("kind") == "wait", pl.col("name") == UNLABELLED
    # So does the time between operators, unless it is more than all of them explain.
    is_own_work = pl.col("share") > pl.col("share").filter(~waits & ~blank).clip(0).sum()
    echo = (waits | (blank & ~is_own_work.fill_null(False))) & pl.col("rank").is_null()
    # A slow rank's loss is spread over its kernels, and the wait for it is not.
    culprit = pl.col("rank").is_not_null() & pl.col("significant").fill_null(False)
    leads = culprit & (pl.col("share").fill_null(0) >= _LEAST_EXPLAINED)
    leads &= pl.col("share").eq_missing(pl.col("share").filter(~echo).max())
    # Pauses are timed over the whole run, and the other parts in its few profiled steps.
    leads |= (pl.col("kind") == "pause") & (pl.col("share").fill_null(0) >= _MOST_EXPLAINED)
    weight = (
        pl.when(is_case)
        .then(pl.col("ratio").log().abs())
        .otherwise(effect.abs() * pl.when(echo).then(_ECHO_WEIGHT).otherwise(1))
    )
    return (
        rows.with_columns(aside=~counts, listed=listed.fill_null(False), in_noise=large)
        .sort(~pl.col("listed"), "aside", ~leads, -weight, nulls_last=True, maintain_order=True)
        .select(*COLUMNS, "p_value", "listed", "in_noise")
    )
