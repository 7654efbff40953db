"""All ranks of a run in one graph, joined at their collectives."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from stallmap.timeline.clocks import clock_offsets
from stallmap.timeline.intervals import Times
from stallmap.timeline.matching import (
    MAY_LEAVE_EARLY,
    POINT_TO_POINT,
    with_meetings,
    without_impossible,
)
from stallmap.timeline.span_arrays import NONE, Mask, Rows
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.engine import DROPPED, Floats, Graph
from stallmap.topics.replay.job.hidden_waits import hidden_waits
from stallmap.topics.replay.job.shared_steps import SharedSteps

MOST_ERROR = 0.05
"""Beyond this error of the unchanged replay, a gain is only a bound."""


@dataclass(frozen=True)
class State:
    """What a replay may change: each task's duration, and the kinds of wait that do not happen."""

    durations: Floats
    released: tuple[Task, ...] = ()

    def lasting(self, durations: Floats) -> "State":
        return State(durations, self.released)


class Job:
    """A worker is a rank's position in `ranks`, and a step its position in `steps.numbers`."""

    def __init__(
        self, tables: Mapping[str, pl.DataFrame], steps: SharedSteps, world_size: int | None
    ) -> None:
        self.steps, self.ranks = steps, steps.ranks
        self.world_size = max(world_size or 0, len(self.ranks))
        tasks, links, calls = (steps.own(tables[name]) for name in ("tasks", "links", "calls"))
        self.tasks = tasks
        self.worker: Rows = steps.workers(tasks)
        self.first_task: Rows = np.searchsorted(self.worker, np.arange(len(self.ranks)))
        self.kind = tasks["kind"].to_numpy()
        self.step: Rows = steps.positions(self.worker, tasks["step"].to_numpy())
        calls = with_meetings(self._placed(calls), stepped=steps.marked)
        self.offsets, self.tied = clock_offsets(calls, steps.start_ns[:, 0])
        self._zero: Times = self.offsets + steps.start_ns[0, 0]
        zero = pl.Series(self._zero[calls["worker"]])
        calls = without_impossible(calls.with_columns(pl.col("free_at", "start", "end") - zero))
        self.calls = _split(calls, self.world_size)
        """With `wait_ns` and `transfer_ns`, and whether it was `last` and saw its `whole` group."""
        durations = tasks["duration_ns"].to_numpy().copy()
        durations[self.calls["transfer"]] = self.calls["transfer_ns"].to_numpy()
        hidden = hidden_waits(self.calls, float(self.recorded_steps.mean()))
        durations[hidden["gap"]] = hidden["duration_ns"].to_numpy()
        self.recorded = State(durations)
        self._join(links, hidden)

    def of_kind(self, *kinds: Task) -> Mask:
        """The tasks of these kinds within the steps that are measured."""
        return np.asarray(np.isin(self.kind, kinds, kind="table") & (self.step != NONE))

    def window(self, task: int) -> tuple[int, int]:
        """When a task ran, on its rank's own clock."""
        return self.tasks["start_ns"][task], self.tasks["end_ns"][task]

    def by_step(self, amounts: Floats, chosen: Mask) -> Floats:
        """The chosen tasks' amounts, summed into a row a worker and a column a step."""
        workers, steps = self.steps.start_ns.shape
        cell = self.worker[chosen].astype(np.int64) * steps + self.step[chosen]
        sums = np.bincount(cell, amounts[chosen], workers * steps)
        return sums.astype(np.float64).reshape(workers, steps)

    def replay(self, state: State) -> Floats:
        """The length of each step."""
        durations = np.append(state.durations, np.zeros(len(self._earliest) - len(self.kind)))
        lengths = self._lags + durations[self._targets]
        lengths[self._holds[np.isin(self._held, state.released)]] = DROPPED
        times = self._graph.replay(self._earliest, lengths)
        first, last = (times[self.first_task[:, None] + marks] for marks in self.steps.marks)
        return np.asarray(last.max(axis=0) - first.max(axis=0))

    @cached_property
    def recorded_steps(self) -> Floats:
        """A step of the job runs from when its last rank begins it to when its last rank ends."""
        start, end = (t - self._zero[:, None] for t in (self.steps.start_ns, self.steps.end_ns))
        return np.asarray(end.max(axis=0) - start.max(axis=0), np.float64)

    @cached_property
    def replayed_steps(self) -> Floats:
        return self.replay(self.recorded)

    @property
    def error(self) -> float:
        """How far the unchanged replay's mean step is from the recorded one, as a share of it."""
        return abs(float(self.replayed_steps.sum() / max(self.recorded_steps.sum(), 1)) - 1)

    @property
    def trusted(self) -> bool:
        """Whether gains count as simulated. Otherwise they are bounds."""
        return self.error <= MOST_ERROR and self.steps.hosted and self.steps.marked

    def gain(self, state: State) -> float:
        """What a changed replay saves over the unchanged one, as a share of the mean step."""
        return float(
            (self._baseline - self._total(state)) / max(self.recorded_steps.sum(), self._baseline)
        )

    @cached_property
    def _baseline(self) -> float:
        return self._total(self.recorded)

    def _total(self, state: State) -> float:
        """Delays that nothing explains count toward the error, and no change may claim them."""
        delays = self.tasks["unexplained_ns"].to_numpy()
        return float(self.replay(state.lasting(state.durations + delays)).sum())

    def _placed(self, calls: pl.DataFrame) -> pl.DataFrame:
        worker = self.steps.workers(calls)
        calls = calls.with_columns(
            pl.col("free", "gap", *_ENDS) + pl.Series(self.first_task[worker])
        )
        transfer = calls["transfer"]
        return calls.drop("run").with_columns(
            worker=worker,
            step=self.step[transfer],
            free_at=self.tasks["end_ns"].gather(calls["free"]),
            start=self.tasks["start_ns"].gather(transfer),
            end=self.tasks["end_ns"].gather(transfer),
        )

    def _join(self, links: pl.DataFrame, hidden: pl.DataFrame) -> None:
        first = self.first_task[self.steps.workers(links)]
        source, target = (first + links[name].to_numpy() for name in ("source", "target"))
        waits = (Task.SYNC, Task.COPY_WAIT)
        on_device = self.kind[source] >= Task.COMPUTE
        self._holds = np.flatnonzero(self.of_kind(*waits)[target] & on_device)
        self._held = self.kind[target[self._holds]]
        met = self.calls.drop_nulls("meeting")
        _, number = np.unique(met["meeting"].to_numpy(), return_inverse=True)
        meeting, joins = len(self.kind) + number, met["joins"].to_numpy()
        arrival, transfer = (met[name].to_numpy() for name in _ENDS)
        added = [(arrival, meeting), (meeting[joins], transfer[joins]), hidden["source", "gap"]]
        sources, self._targets = (
            np.concatenate(side, dtype=np.int32)
            for side in zip((source, target), *added, strict=True)
        )
        self._lags = np.append(links["lag_ns"].to_numpy(), np.zeros(len(sources) - len(source)))
        recorded = np.zeros(len(self.kind) + number.max(initial=NONE) + 1)
        recorded[: len(self.kind)] = self.tasks["end_ns"].to_numpy() - self._zero[self.worker]
        recorded[meeting] = met["latest"].to_numpy()
        self._graph = Graph(sources, self._targets, recorded)
        self._earliest = np.full(len(recorded), DROPPED)
        self._earliest[self.first_task] = recorded[self.first_task]


_ENDS = ("arrival", "transfer")


def _split(calls: pl.DataFrame, world_size: int) -> pl.DataFrame:
    """A call waits until the last rank has arrived. The rest of it is the transfer."""
    start, end, latest, met = (pl.col(name) for name in ("start", "end", "latest", "met"))
    size = pl.when(POINT_TO_POINT).then(2).otherwise(pl.col("group_size").fill_null(world_size))
    calls = calls.with_columns(met=pl.col("meeting").is_not_null()).with_columns(
        latest=pl.when(met).then(start.max().over("meeting")),
        whole=(met & (pl.len().over("meeting") >= size)) | (pl.col("group_size") == 1),
    )
    calls = calls.with_columns(
        pl.col("whole").fill_null(False), joins=met & (~MAY_LEAVE_EARLY | (end >= latest))
    )
    begins = pl.when("joins").then(latest).otherwise(start).max().over("transfer")
    return calls.with_columns(
        transfer_ns=(end - begins).clip(0),
        wait_ns=pl.min_horizontal(begins, end) - start,
        last=met & (start == latest) & ((start == latest).sum().over("meeting") == 1),
    )
