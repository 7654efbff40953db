"""The steps that a run's ranks have in common, and the ranks that have all of them."""

import numpy as np
import polars as pl

from stallmap.timeline.clocks import Clocks
from stallmap.timeline.intervals import Times
from stallmap.timeline.span_arrays import NONE, Rows
from stallmap.timeline.steady import choose_steps

_RANK = pl.col("rank").fill_null(NONE)


class SharedSteps:
    """A member is a rank's position in `ranks`.

    `numbers` are the steady steps, and the arrays have a row for each member and a column for each
    of those. `own` holds their positions among each rank's own steps.
    """

    def __init__(self, steps: pl.DataFrame) -> None:
        steps = steps.with_columns(own=pl.int_range(pl.len()).over("rank"))
        self.marked = bool(steps["marked"].any())
        steps = steps.filter(pl.col("marked") == self.marked).unique(["rank", "step"], keep="first")
        commonest = steps["step"].mode().min()
        steps = steps.filter((pl.col("step") == commonest).any().over("rank"))
        # One rank that was cut off early should not cost the others most of their steps.
        steps = steps.filter(2 * pl.len().over("rank") >= pl.len().over("rank").median())
        steps = steps.filter(pl.len().over("step") == pl.col("rank").n_unique())
        steps = steps.sort(_RANK, "start_ns", "own")
        ranks = steps.unique("rank", keep="first", maintain_order=True)
        self.ranks: list[int | None] = ranks["rank"].to_list()
        self.stages: list[int | None] = ranks["stage"].to_list()
        self.has_launches = bool(steps["has_launches"].all())
        self._ids = ranks.select(_RANK).to_series().to_numpy()
        self._grid = grid = {
            name: steps[name].to_numpy().reshape(len(self.ranks), -1)
            for name in steps.select(pl.col(pl.Int64, pl.Boolean)).columns
        }
        self._chosen = chosen = choose_steps(grid)
        number = grid["step"][0]
        self.warm_up: list[int] = number[chosen.warm_up].tolist()
        self.numbers: list[int] = number[chosen.steady].tolist()
        self.incomplete: list[int] = number[chosen.incomplete].tolist()
        self.disturbed: list[int] = number[chosen.disturbed].tolist()
        self.stub: int | None = next(iter(number[chosen.stub].tolist()), None)
        self.own, self.start_ns, self.end_ns = map(self.steady, ("own", "start_ns", "end_ns"))

    def steady(self, column: str) -> Times:
        return np.asarray(self._grid[column][:, self._chosen.steady])

    def lengths(self, clocks: Clocks) -> Times:
        """Of the warm-up and steady steps, from when the last rank begins until the last ends."""
        kept = np.append(self._chosen.warm_up, self._chosen.steady)
        member = np.arange(len(self.ranks))[:, None]
        start, end = (
            clocks.aligned(self._grid[name][:, kept], member).max(axis=0)
            for name in ("start_ns", "end_ns")
        )
        return np.asarray(end - start)

    def of_members(self, table: pl.DataFrame) -> pl.DataFrame:
        """The rows of the ranks that take part, by rank."""
        ranks = table.select(_RANK).to_series()
        if ranks.is_sorted() and ranks.is_in(self._ids).all():
            return table
        return table.filter(_RANK.is_in(self._ids)).sort(_RANK, maintain_order=True)

    def members(self, table: pl.DataFrame) -> Rows:
        """The position of each row's rank."""
        return np.searchsorted(self._ids, table.select(_RANK).to_series().to_numpy())

    def positions(self, member: Rows, own: Rows) -> Rows:
        """Among the steady steps, given positions among each rank's own. `NONE` for the rest."""
        most = max(int(own.max(initial=0)), int(self.own.max(initial=0)))
        shared = np.full((len(self.ranks), most + 2), NONE)
        np.put_along_axis(shared, self.own, np.arange(len(self.numbers)), axis=1)
        return shared[member, own]
