"""The steps that a replay measures, and the ranks that have all of them."""

import numpy as np
import polars as pl

from stallmap.timeline.span_arrays import NONE, Rows
from stallmap.timeline.summary import STUB_SHARE

WARM_UP_RATIO = 1.2
_RANK = pl.col("rank").fill_null(NONE)


class SharedSteps:
    """`start_ns`, `end_ns` and both `marks` have a row for each rank and a column for each step."""

    def __init__(self, steps: pl.DataFrame) -> None:
        steps = steps.with_columns(own=pl.int_range(pl.len()).over("rank"))
        self.marked = bool(steps["marked"].any())
        steps = steps.filter(pl.col("marked") == self.marked).unique(["rank", "step"], keep="first")
        commonest = steps["step"].mode().min()
        steps = steps.filter((pl.col("step") == commonest).any().over("rank"))
        # One rank that was cut off early should not cost the others most of their steps.
        steps = steps.filter(2 * pl.len().over("rank") >= pl.len().over("rank").median())
        steps = steps.filter(pl.len().over("step") == pl.col("rank").n_unique())
        steps, self.warm_up = _steady(steps.sort(_RANK, "start_ns"))
        ranks = steps.unique("rank", keep="first", maintain_order=True)
        self.ranks: list[int | None] = ranks["rank"].to_list()
        self.stages: list[int | None] = ranks["stage"].to_list()
        self.hosted = bool(steps["hosted"].all())
        self._ids = ranks.select(_RANK).to_series().to_numpy()
        grid = {
            name: steps[name].to_numpy().reshape(len(self.ranks) or 1, -1)
            for name in ("step", "own", "first", "last", "start_ns", "end_ns")
        }
        self.numbers: list[int] = grid["step"][0].tolist()
        self.start_ns, self.end_ns = grid["start_ns"], grid["end_ns"]
        self.marks = grid["first"], grid["last"]
        self._own = grid["own"]

    def own(self, table: pl.DataFrame) -> pl.DataFrame:
        """The rows of the ranks that take part, by rank."""
        ranks = table.select(_RANK).to_series()
        if ranks.is_sorted() and ranks.is_in(self._ids).all():
            return table
        return table.filter(_RANK.is_in(self._ids)).sort(_RANK, maintain_order=True)

    def workers(self, table: pl.DataFrame) -> Rows:
        """The position of each row's rank."""
        return np.searchsorted(self._ids, table.select(_RANK).to_series().to_numpy())

    def positions(self, worker: Rows, own: Rows) -> Rows:
        """Among the measured steps, given positions among each rank's own. `NONE` for the rest."""
        most = max(int(own.max(initial=0)), int(self._own.max(initial=0)))
        shared = np.full((len(self.ranks), most + 2), NONE)
        np.put_along_axis(shared, self._own, np.arange(len(self.numbers)), axis=1)
        return shared[worker, own]


def _steady(steps: pl.DataFrame) -> tuple[pl.DataFrame, list[int]]:
    """Without a stub at the end and without warm-up, whose step numbers are returned too."""
    length = (pl.col("end_ns") - pl.col("start_ns")).median()
    each = steps.group_by("step", maintain_order=True).agg(length=length)
    lengths, end, start = each["length"].to_numpy(), each.height, 0
    if end > 1 and lengths[-1] < STUB_SHARE * lengths[:-1].min():
        end -= 1
    while start < end // 3:
        later = lengths[start + 1 : end]
        typical = np.median(later)
        # A first step that is no worse than later ones is one of a run's regular pauses.
        recurs = 2 * (later[len(later) // 4 :].max() - typical) > lengths[start] - typical
        if lengths[start] < WARM_UP_RATIO * typical or recurs:
            break
        start += 1
    kept = steps.filter(pl.col("step").is_in(each["step"][start:end].implode()))
    return kept, each["step"][:start].to_list()
