"""Normalised measures, the weighted score and the Pareto front."""

import numpy as np
import polars as pl

_SCALE = pl.col("full_samples") / pl.col("samples")
_SAME = 1e-9
"""A measure whose values differ by less than this share is constant, apart from rounding."""


def with_scores(rows: pl.DataFrame, weights: tuple[float, float, float]) -> pl.DataFrame:
    """Each measure from 0 (worst) to 1 (best), and their weighted sum.

    `score_low` and `score_high` are the scores of a row's worst and best repeats.
    """

    def normalised(offline_ns: pl.Expr, sps: pl.Expr) -> list[pl.Expr]:
        return [
            _normalise(-offline_ns, -pl.col("full_offline_ns")),
            _normalise(-pl.col("full_stored_bytes"), -pl.col("full_stored_bytes")),
            _normalise(sps, pl.col("throughput_sps")),
        ]

    def score(parts: list[pl.Expr]) -> pl.Expr:
        # Null is skipped, so an unknown measure earns nothing.
        return pl.sum_horizontal(part * weight for part, weight in zip(parts, weights, strict=True))

    means = normalised(pl.col("full_offline_ns"), pl.col("throughput_sps"))
    worst = normalised(pl.col("offline_max_ns") * _SCALE, pl.col("throughput_min_sps"))
    best = normalised(pl.col("offline_min_ns") * _SCALE, pl.col("throughput_max_sps"))
    return rows.with_columns(
        offline_score=means[0],
        storage_score=means[1],
        throughput_score=means[2],
        score=score(means),
        score_low=score(worst),
        score_high=score(best),
    )


def _normalise(value: pl.Expr, among: pl.Expr) -> pl.Expr:
    span = among.max() - among.min()
    return (
        pl.when(span > _SAME * among.abs().max())
        .then((value - among.min()) / span)
        .when(value.is_not_null())
        .then(1.0)
    )


def with_fronts(rows: pl.DataFrame) -> pl.DataFrame:
    """Mark the rows that no other beats on all three measures, and on storage and throughput."""
    slowness = -pl.col("throughput_sps")
    return rows.with_columns(
        pareto=_unbeaten(rows.select(slowness, "full_stored_bytes", "full_offline_ns")),
        storage_front=_unbeaten(rows.select(slowness, "full_stored_bytes")),
    )


def _unbeaten(frame: pl.DataFrame) -> pl.Series:
    """A row with an unknown cost neither beats nor is beaten."""
    costs = frame.to_numpy()
    unbeaten = np.ones(len(costs), dtype=bool)
    # In this order a row is final when it is reached, so only the front's rows are ever applied.
    for row in np.lexsort(costs.T[::-1]):
        if unbeaten[row]:
            unbeaten &= ~((costs >= costs[row]).all(axis=1) & (costs > costs[row]).any(axis=1))
    return pl.Series(unbeaten)
