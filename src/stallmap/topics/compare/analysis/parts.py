"""One case on both sides: the ratio of its mean times, and the change in each of its parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model.measure import Series
from stallmap.model.noise import MOST_BLOCKS, Noise, noise_between
from stallmap.model.statistics import Floats, two_sided_p

_KEY = ("kind", "name")
_AMOUNTS = pl.col("time_ns", "calls")
_STANDS_OUT = 4
"""A change belongs to one rank where it is this many times that of any other."""
_LEAST_RANKS = 6
"""Fewer say too little of how much ranks differ by chance."""


@dataclass(frozen=True)
class Difference:
    """Of two mean times. `noise` is relative to each."""

    before_ns: float
    after_ns: float
    noise: Noise | None

    @property
    def log_ratio(self) -> float:
        return math.log(self.after_ns / self.before_ns)

    @property
    def p_value(self) -> float | None:
        if self.noise is None:
            return None
        return float(self.noise.ratio_p_values(np.array([self.before_ns / self.after_ns]))[0])

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.noise is None:
            return None
        low, high = self.noise.factors()
        return low * self.after_ns / self.before_ns, high * self.after_ns / self.before_ns


def difference(before: Sequence[Series], after: Sequence[Series]) -> Difference:
    """Each run counts once, however many steps it has."""
    means, blocks = [], []
    for runs in (before, after):
        means.append(float(np.mean([run.times.mean() for run in runs])))
        blocks.append([_time_blocks(run.times) / means[-1] for run in runs])
    return Difference(means[0], means[1], noise_between(*blocks))


def part_differences(before: Sequence[Series], after: Sequence[Series]) -> pl.DataFrame:
    """Each part's mean time and calls a step on either side, null where it is absent."""
    names = pl.concat(run.parts.select(_KEY).unique() for run in (*before, *after)).unique()
    names = names.sort(pl.col(_KEY).cast(pl.String)).with_row_index("row")
    columns: dict[str, pl.Series] = {}
    blocks, by_rank = [], []
    for side, runs in (("before", before), ("after", after)):
        located = [(run.parts.join(names, on=_KEY), len(run.times)) for run in runs]
        blocks.append([_part_blocks(parts, steps, names.height) for parts, steps in located])
        by_rank.append(
            pl.concat(
                _totals(parts, "row", "rank").with_columns(_AMOUNTS / (steps * len(runs)))
                for parts, steps in located
            )
        )
        means = names.join(_totals(by_rank[-1], "row"), on="row", how="left", maintain_order="left")
        columns |= {f"{side}_ns": means["time_ns"], f"{side}_calls": means["calls"]}
    change = (columns["after_ns"].fill_null(0) - columns["before_ns"].fill_null(0)).to_numpy()
    noise = noise_between(*blocks)
    p_values = pl.lit(None, pl.Float64) if noise is None else pl.Series(noise.p_values(change))
    return (
        names.with_columns(pl.col(_KEY).cast(pl.String), **columns, p_value=p_values)
        .join(_on_one_rank(*by_rank), on="row", how="left", maintain_order="left")
        .with_columns(p_value=pl.min_horizontal("p_value", "rank_p_value"))
        .drop("row", "rank_p_value")
    )


def _totals(parts: pl.DataFrame, *by: str) -> pl.DataFrame:
    return parts.group_by(by).agg(pl.when(_AMOUNTS.count() > 0).then(_AMOUNTS.sum()))


def _on_one_rank(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """The parts that changed mainly on one rank, which a mean over many ranks would hide."""
    ranks, later = (set(side["rank"].drop_nulls().unique()) for side in (before, after))
    comparable = ranks == later and len(ranks) > 1
    change = pl.col("rank_change_ns")
    others = change.slice(1)
    lone = (
        pl.concat([before.with_columns(-pl.col("time_ns")), after])
        .filter(pl.col("rank").is_not_null() & comparable)
        .group_by("row", "rank")
        .agg(rank_change_ns=pl.col("time_ns").sum() * len(ranks))
        .sort(change.abs(), descending=True)
        .group_by("row")
        .agg(
            pl.col("rank", "rank_change_ns").first(),
            rest=change.abs().slice(1, 1).sum(),
            t=(change.first() - others.mean()) / (others.std() * (1 + 1 / others.len()).sqrt()),
            ranks=pl.len(),
        )
        .filter(change.abs() > _STANDS_OUT * pl.col("rest"))
    )
    # The noise of hundreds of ranks drowns one in their mean, but they are a good control for it.
    # It was picked from all of them, and this is the part's second test.
    count = lone["ranks"].to_numpy().astype(np.float64)
    chances = 2 * count * two_sided_p(lone["t"].to_numpy(), np.clip(count - 2, 1, 1000))
    usable = (pl.col("ranks") >= _LEAST_RANKS) & pl.col("t").is_finite()
    return lone.select(
        "row",
        "rank",
        "rank_change_ns",
        rank_p_value=pl.when(usable).then(pl.Series(np.minimum(chances, 1))),
    )


def _blocking(steps: int) -> tuple[int, int]:
    """Steps a block, and whole blocks. The few steps left over count in the mean, not the noise."""
    size = math.ceil(steps / MOST_BLOCKS)
    return size, steps // size


def _time_blocks(times: Floats) -> Floats:
    size, count = _blocking(len(times))
    return np.asarray(times[: size * count].reshape(1, count, size).mean(axis=2))


def _part_blocks(parts: pl.DataFrame, steps: int, rows: int) -> Floats:
    size, count = _blocking(steps)
    parts = parts.filter(pl.col("position") < size * count)
    cells = parts["row"].to_numpy().astype(np.int64) * count + parts["position"].to_numpy() // size
    totals = np.bincount(cells, parts["time_ns"].to_numpy(), rows * count)
    return totals.reshape(rows, count) / size
