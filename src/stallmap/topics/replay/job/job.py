"""All ranks of a run in one graph, joined at their collectives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model.statistics import Floats
from stallmap.model.tables.settings import Settings
from stallmap.model.trace import Reduced
from stallmap.timeline.coverage import gaps
from stallmap.timeline.run import RunTimeline
from stallmap.timeline.span_arrays import NONE, Mask, Rows
from stallmap.timeline.work import SLACK_NS
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.engine import DROPPED, Graph
from stallmap.topics.replay.job.hidden_waits import hidden_waits
from stallmap.topics.replay.job.overhead import without_profiler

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
    """A member is a rank's position in `ranks`, and a step its position in `steps.numbers`."""

    def __init__(self, tables: Reduced, timeline: RunTimeline, settings: Settings) -> None:
        self.timeline, self.world_size = timeline, timeline.world_size
        self.steps = steps = timeline.steps
        self.ranks, self.recorded_steps = steps.ranks, timeline.steady_lengths
        tasks, links, calls, marks = (
            steps.of_members(tables[name]) for name in ("tasks", "links", "calls", "steps")
        )
        self.tasks = tasks
        self.member: Rows = steps.members(tasks)
        self.first_task: Rows = np.searchsorted(self.member, np.arange(len(self.ranks)))
        self.kind = tasks["kind"].to_numpy()
        self.step: Rows = steps.positions(self.member, tasks["step"].to_numpy())
        rows = np.searchsorted(steps.members(marks), np.arange(len(self.ranks)))[:, None]
        self._marks = [
            self.first_task[:, None] + marks[name].to_numpy()[rows + steps.own]
            for name in ("first", "last")
        ]
        self.calls = self._placed(calls)
        durations = tasks["duration_ns"].to_numpy().copy()
        durations[self.calls["transfer"]] = self.calls["transfer_ns"].to_numpy()
        hidden = hidden_waits(self.calls, float(self.recorded_steps.mean()))
        durations[hidden["gap"]] = hidden["duration_ns"].to_numpy()
        self.recorded = State(durations)
        self._join(links, hidden)
        operators = self.by_step(tasks["operators"].to_numpy(), self.step != NONE)
        self.unprofiled = without_profiler(tasks, float(np.median(operators)), settings)
        """The share of each task that is not the profiler's own."""

    def of_kind(self, *kinds: Task) -> Mask:
        """The tasks of these kinds within the steps that are measured."""
        return np.asarray(np.isin(self.kind, kinds, kind="table") & (self.step != NONE))

    def without(self, state: State, *kinds: Task) -> State:
        return state.lasting(np.where(self.of_kind(*kinds), 0, state.durations))

    def scaled(self, state: State, tasks: Mask, kept: Floats | float) -> State:
        return state.lasting(np.where(tasks, state.durations * kept, state.durations))

    def released(self, state: State, kind: Task) -> State:
        # A call that went on long after the device was done waited for something unrecorded.
        rest = np.maximum(state.durations - SLACK_NS, 0)
        return State(np.where(self.of_kind(kind), rest, state.durations), (*state.released, kind))

    def by_step(self, amounts: Floats, chosen: Mask) -> Floats:
        """The chosen tasks' amounts, summed into a row a member and a column a step."""
        members, steps = self.steps.start_ns.shape
        cell = self.member[chosen].astype(np.int64) * steps + self.step[chosen]
        sums = np.bincount(cell, amounts[chosen], members * steps)
        return sums.astype(np.float64).reshape(members, steps)

    def replay(self, state: State) -> Floats:
        """The length of each step."""
        durations = np.append(state.durations, np.zeros(len(self._earliest) - len(self.kind)))
        lengths = self._lags + durations[self._targets]
        lengths[self._holds[np.isin(self._held, state.released)]] = DROPPED
        times = self._graph.replay(self._earliest, lengths)
        first, last = (times[marks] for marks in self._marks)
        return np.asarray(last.max(axis=0) - first.max(axis=0))

    @cached_property
    def replayed_steps(self) -> Floats:
        return self.replay(self.recorded)

    @property
    def error(self) -> float:
        """How far the unchanged replay's mean step is from the recorded one, as a share of it."""
        return abs(float(self.replayed_steps.sum() / max(self.recorded_steps.sum(), 1)) - 1)

    @cached_property
    def doubt(self) -> str | None:
        """Why gains are only bounds."""
        if self.error > MOST_ERROR:
            return f"the unchanged replay is off by over {MOST_ERROR:.0%}"
        if not self.steps.has_launches:
            return "the trace has no launch calls, so what the host did is unknown"
        if not self.steps.marked:
            return "the trace has no steps, so it may include set-up"
        if gaps(self.timeline):
            return "the replay misses some of the run's dependencies, as a warning says"
        return None

    def savings(self, state: State) -> Floats:
        """What a changed replay saves in each step, as a share of the mean step."""
        step = max(self.unprofiled_step_ns, self._baseline.mean())
        return np.asarray((self._baseline - self._delayed(state)) / step)

    @cached_property
    def overhead_ns(self) -> float:
        """What the profiler adds to the mean step. Gains are of the step without it."""
        if (self.unprofiled == 1).all():
            return 0
        lighter = self.replay(self.recorded.lasting(self.recorded.durations * self.unprofiled))
        return float((self.replayed_steps - lighter).mean())

    @property
    def unprofiled_step_ns(self) -> float:
        return self.timeline.step_ns - self.overhead_ns

    def gain(self, state: State) -> float:
        return float(self.savings(state).mean())

    @cached_property
    def _baseline(self) -> Floats:
        return self._delayed(self.recorded)

    def _delayed(self, state: State) -> Floats:
        """Delays that nothing explains count toward the error, and no change may claim them."""
        delays = self.tasks["unexplained_ns"].to_numpy()
        return self.replay(state.lasting(state.durations * self.unprofiled + delays))

    def _placed(self, calls: pl.DataFrame) -> pl.DataFrame:
        """The timeline's calls, with their tasks."""
        member = self.steps.members(calls)
        tasks = calls.select(pl.col("free", "gap", *_ENDS) + pl.Series(self.first_task[member]))
        free_at = self.timeline.clocks.aligned(
            self.tasks["end_ns"].gather(tasks["free"]).to_numpy(), member
        )
        return self.timeline.calls.hstack(tasks).with_columns(free_at=free_at)

    def _join(self, links: pl.DataFrame, hidden: pl.DataFrame) -> None:
        first = self.first_task[self.steps.members(links)]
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
        recorded[: len(self.kind)] = self.timeline.clocks.aligned(
            self.tasks["end_ns"].to_numpy(), self.member
        )
        recorded[meeting] = met["latest"].to_numpy()
        self._graph = Graph(sources, self._targets, recorded)
        self._earliest = np.full(len(recorded), DROPPED)
        self._earliest[self.first_task] = recorded[self.first_task]


_ENDS = ("arrival", "transfer")
