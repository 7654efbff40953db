"""What the writer of a finding has at hand."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.model.statistics import Floats
from stallmap.model.tables.samples import TRAINING
from stallmap.model.tables.settings import settings_of
from stallmap.report.kernel_names import brief_names
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.sites import location_of
from stallmap.timeline.span_arrays import Mask
from stallmap.topics.replay.culprits import Culprit, is_one_line, sampled_culprit
from stallmap.topics.replay.graph.tasks import DEVICE_WORK, Task
from stallmap.topics.replay.job import arrivals
from stallmap.topics.replay.job.activity import UNLABELLED, Activity, Detail
from stallmap.topics.replay.job.job import Job

_WORTH_NAMING = 0.1
_COMPILED = re.compile("^Torch-Compiled|^CompiledFunction|Call CompiledFxGraph")
_GRAPH_CALL = re.compile(r"^## (Call CompiledFxGraph) \w+ ##$")
"""The rest of the name is a hash."""
_TELLING = 0.4
_MOST_LOADED = 4


class Window(NamedTuple):
    """On the member's own clock."""

    member: int
    start: int
    end: int


class Evidence:
    def __init__(self, run: Profile, job: Job) -> None:
        self.run, self.job, self.detail = run, job, Detail(run, job)
        self.settings = settings_of(run.facts)
        self.on_device = bool(job.of_kind(*DEVICE_WORK).any())
        self.curves = pl.DataFrame()
        """What benchmarks beside the run measured."""

    def share(self, count: str) -> float:
        """One of the timeline's counts of time, as a share of the recording."""
        return self.job.timeline.total(count) / max(self.job.timeline.total("span_ns"), 1)

    def has_span(self, pattern: str, member: int = 0) -> bool:
        return bool(self.detail.host(member).spans.names.str.contains(pattern).any())

    @cached_property
    def is_compiled(self) -> bool:
        """Whether most of what the host does is in code that `torch.compile` made."""
        if self.settings.get("torch_compile"):
            return True
        spans = self.detail.host(0).spans
        compiled = spans.union(spans.named(spans.on_host, _COMPILED.search))
        return 2 * compiled.total > spans.union(spans.of_category("cpu_op")).total

    @cached_property
    def sharding(self) -> str | None:
        """`fsdp1`, `fsdp2` or `deepspeed`."""
        if stated := self.settings.get("data_parallel"):
            return stated if stated in ("fsdp1", "fsdp2", "deepspeed") else None
        signs = {"fsdp2": "^FSDP::", "fsdp1": r"^FullyShardedDataParallel\."}
        return next((name for name, sign in signs.items() if self.has_span(sign)), None)

    def samples(self, member: int, thread: str = TRAINING) -> pl.DataFrame:
        """Only from the measured steps: in the others, a culprit would seem to run elsewhere."""
        rows = self.run.stored("samples").drop_nulls(["time_ns", "duration_ns"])
        own = pl.col("rank").eq_missing(self.job.ranks[member])
        rows = rows.filter(own, pl.col("callee").ne_missing("stallmap.probe"), thread=thread)
        if rows.is_empty():
            return rows
        taken = rows["time_ns"].to_numpy()
        return rows.filter(self.time_of(member, self.job.step >= 0).within(taken, taken + 1) > 0)

    def time_of(self, member: int, tasks: Mask) -> Intervals:
        """When the host was in these tasks of the member."""
        own = self.job.tasks.filter(
            tasks & (self.job.member == member) & (self.job.kind < Task.COMPUTE)
        )
        return Intervals.of(own["start_ns"], own["end_ns"])

    def shares_of(self, member: int, time: Intervals) -> Floats:
        """For each of the member's tasks on the host, the share of it that lies in this time."""
        job = self.job
        own = (job.kind < Task.COMPUTE) & (job.step >= 0) & (job.member == member)
        start, end = (job.tasks[name].to_numpy()[own] for name in ("start_ns", "end_ns"))
        shares = np.zeros(len(own))
        shares[own] = time.within(start, end) / (end - start).clip(1)
        return shares

    def shares_in(self, find: Callable[[int], Intervals]) -> Floats:
        """The same for all members, each with the time that is found for it.

        In a big job the first few ranks stand for the rest, which are not loaded.
        """
        job = self.job
        start, end = (job.tasks[name].to_numpy() for name in ("start_ns", "end_ns"))
        shares, on_host = np.zeros(len(start)), (job.kind < Task.COMPUTE) & (job.step >= 0)
        for member in range(min(len(job.ranks), _MOST_LOADED)):
            shares += self.shares_of(member, find(member))
        for kind in np.unique(job.kind[on_host]) if len(job.ranks) > _MOST_LOADED else ():
            alike = on_host & (job.kind == kind)
            seen = alike & (job.member < _MOST_LOADED)
            length = (end - start)[seen]
            shares[alike & ~seen] = (shares[seen] * length).sum() / max(length.sum(), 1)
        return shares

    def sampled(self, member: int, tasks: Mask) -> Culprit | None:
        return sampled_culprit(self.samples(member), self.time_of(member, tasks))

    def culprit(self, member: int, tasks: Mask) -> Culprit | None:
        """What filled these tasks: by the samples, else by the trace's stacks, else its ranges."""
        if found := self.sampled(member, tasks):
            return found
        activity = self.detail.activity(member, tasks, 1)
        total = max(sum(activity.names.values()), 1)
        for times in (activity.lines, activity.names):
            name = max(times, key=times.__getitem__, default=UNLABELLED)
            if name != UNLABELLED and times[name] >= _TELLING * total:
                place = location_of(name)
                called = (place and place.function) or self.detail.as_called(member, name)
                inner = None if place or called == name else name
                called = _GRAPH_CALL.sub(r"\1", called)
                return Culprit(called, times[name] / total, place, inner, is_one_line(called))
        return None

    def each(self, ns: float) -> str:
        """A mean time a step."""
        return units.duration(ns) + (" a step" if self.job.steps.marked else "")

    def times(self, *kinds: Task) -> Floats:
        """Each member's mean time a step in these kinds of task."""
        job = self.job
        return np.asarray(job.by_step(job.recorded.durations, job.of_kind(*kinds)).mean(axis=1))

    def spent(self, member: int, shares: Floats) -> float:
        """The member's mean time a step in these shares of the tasks."""
        job = self.job
        return float(job.by_step(shares * job.recorded.durations, job.step >= 0)[member].mean())

    def longest(self, tasks: Mask, amounts: Floats | None = None) -> Window:
        """The window of the task with the largest amount, by default of time."""
        job, chosen = self.job, np.flatnonzero(tasks)
        if amounts is None:
            amounts = (job.tasks["end_ns"] - job.tasks["start_ns"]).to_numpy()
        task = int(chosen[amounts[chosen].argmax()]) if len(chosen) else 0
        return Window(int(job.member[task]), job.tasks["start_ns"][task], job.tasks["end_ns"][task])

    def step_window(self, member: int, step: int) -> Window:
        steps = self.job.steps
        return Window(member, int(steps.start_ns[member, step]), int(steps.end_ns[member, step]))

    def names(self, window: Window, *kinds: str) -> list[str]:
        """Of the spans of these kinds that overlap a window, the longest first."""
        spans = self.detail.during(*window).filter(pl.col("kind").is_in(kinds))
        ordered = spans.drop_nulls("name").sort("duration_ns", descending=True, maintain_order=True)
        return ordered["name"].unique(maintain_order=True).cast(pl.String).to_list()

    def others_wait(self, member: int) -> str | None:
        """The symptom of a late rank."""
        ranks = arrivals.by_rank(self.job)
        own = ranks.filter(member=member).row(0, named=True)
        others = ranks.filter(pl.col("member") != member)["wait_ns"].to_numpy()
        if not len(others) or not own["last"] or np.median(others) <= own["wait_ns"]:
            return None
        # Collectives overlap each other and computation, so their waits do not add up.
        rows = self.job.timeline.windows.filter(pl.col("rank").ne_missing(self.job.ranks[member]))
        exposed = rows.group_by("rank").agg(pl.mean("comm_exposed_ns"))["comm_exposed_ns"]
        waiting = min(float(np.median(others)), float(np.median(exposed)) if len(exposed) else 0)
        return (
            f"It arrives last at {own['last']:,} of its {own['collectives']:,} collectives. The "
            f"median other rank stands still in them for {self.each(waiting)}, which is a symptom "
            "and not slow communication."
        )


def described(activity: Activity, *, on_device: bool = False) -> str | None:
    """The few names that make up an activity, with their times."""
    ranked = sorted(activity.names.items(), key=lambda item: (-item[1], item[0]))
    total = sum(activity.names.values())
    if total <= 0:
        return None
    top = [item for item in ranked[:3] if item[1] >= _WORTH_NAMING * total] or ranked[:1]
    briefs = brief_names(activity.names) if on_device else {}
    parts = [
        f"{briefs.get(name) or _placed(name, activity)} ({units.duration(ns)})" for name, ns in top
    ]
    if (rest := total - sum(ns for _, ns in top)) > total / 4:
        parts.append(f"{units.counted(len(ranked) - len(top), 'other')} ({units.duration(rest)})")
    line = max(activity.lines, key=activity.lines.__getitem__, default=None)
    telling = line is not None and activity.lines[line] > total / 2
    return units.listed(parts) + (f", mostly under {units.shorten(line or '')}" if telling else "")


def _placed(name: str, activity: Activity) -> str:
    if name != UNLABELLED:
        return units.shorten(name, 70)
    sides = (("after", activity.blank_after), ("before", activity.blank_before))
    where = " and ".join(f"{word} {units.shorten(other, 50)}" for word, other in sides if other)
    return f"{name} {where}".strip()
