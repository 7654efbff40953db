"""What a rank was doing in given tasks, by name. Only the few ranks in findings are loaded."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model.profile import Profile
from stallmap.timeline.host import Host
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.sites import Layer, Sites, location_of
from stallmap.timeline.span_arrays import NONE, Mask, SpanArrays, spans_of
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.job import Job

UNLABELLED = "unlabelled code"
_END = pl.col("start_ns") + pl.col("duration_ns")


@dataclass(frozen=True)
class Activity:
    """Mean times a step. Each moment is charged to the innermost name."""

    names: dict[str, float]
    lines: dict[str, float]
    """Lines of the user's own code, where the trace has stacks."""
    blank_after: str | None
    blank_before: str | None
    """The neighbours of the longest stretch of `UNLABELLED` time."""

    def beyond(self, usual: "Activity") -> "Activity":
        names, lines = (
            {name: ns - other.get(name, 0) for name, ns in own.items() if ns > other.get(name, 0)}
            for own, other in ((self.names, usual.names), (self.lines, usual.lines))
        )
        return Activity(names, lines, self.blank_after, self.blank_before)


class Detail:
    """The spans behind a job's tasks."""

    def __init__(self, run: Profile, job: Job) -> None:
        self._run, self._job = run, job
        self._parts = {part.rank: part for part in run.ranks}
        self._hosts: dict[int, Host] = {}
        self._sites: dict[int, Sites] = {}

    def spans(self, member: int) -> pl.DataFrame:
        return self.host(member).spans.frame

    def during(self, member: int, start: int, end: int) -> pl.DataFrame:
        """A member's spans that overlap a window."""
        return self.spans(member).filter(pl.col("start_ns") <= end, _END.ge(start))

    def as_called(self, member: int, name: str) -> str:
        """The operator that the user called, where the longest `name` is only a part of one."""
        spans = self.host(member).spans
        rows = np.flatnonzero(spans.named(spans.on_host, name.__eq__))
        operators = spans.named(spans.on_host, lambda other: other.startswith("aten::"))
        longest = rows[np.argsort(spans.start[rows] - spans.end[rows])[:1]]
        found = spans.enclosing(longest, spans.outermost(operators))
        return str(spans.frame["name"][int(found[0])]) if (found != NONE).any() else name

    def host(self, member: int) -> Host:
        if member not in self._hosts:
            part = self._parts[self._job.ranks[member]]
            self._hosts[member] = Host(spans_of(self._run, part))
        return self._hosts[member]

    def activity(self, member: int, tasks: Mask, steps: int) -> Activity:
        """What filled one member's tasks, which are from `steps` steps."""
        job = self._job
        own = np.flatnonzero(tasks & (job.member == member))
        if not len(own):
            return Activity({}, {}, None, None)
        start, end = (job.tasks[name].gather(own).to_numpy() for name in ("start_ns", "end_ns"))
        host = self.host(member)
        spans = host.spans
        on_device = job.kind[own] >= Task.COMPUTE
        names = _work_by_name(spans, Intervals.of(start[on_device], end[on_device]))
        time = Intervals.of(start[~on_device], end[~on_device])
        if member not in self._sites:
            self._sites[member] = Sites(host)
        sites = self._sites[member].charge(time)
        lines: Counter[str] = Counter()
        for site, name, total in sites.drop_nulls().iter_rows():
            (lines if site == "line" else names)[name] += total
        blank = time - host.labelled_time if time else time
        frames = spans.named(host.driving & spans.is_frame, location_of)
        if blank and frames.any():
            names.update(dict(Layer(spans, frames, host.threads).charge(blank).iter_rows()))
            blank -= spans.union(frames)
        # JAX launches from a pool, while the script's own thread waits.
        waits = spans.on_host & spans.is_frame & spans.of_kind("sync")
        if blank and waits.any():
            charged = Layer(spans, waits, [spans.on_host]).charge(blank)
            names.update({frame.rpartition(" ")[2]: ns for frame, ns in charged.iter_rows()})
            blank -= spans.union(waits)
        names[UNLABELLED] = blank.total
        after = before = None
        if blank:
            longest, named = int(blank.lengths.argmax()), np.flatnonzero(host.is_labelled)
            after = _nearest(spans, named, blank.starts[longest] - spans.end[named])
            before = _nearest(spans, named, spans.start[named] - blank.ends[longest])
        means = ({name: ns / steps for name, ns in part.items()} for part in (names, lines))
        return Activity(next(means), next(means), after, before)


def _work_by_name(spans: SpanArrays, time: Intervals) -> Counter[str]:
    rows = np.flatnonzero(spans.is_work & ~spans.of_kind("comm"))
    rows = rows[time.within(spans.start[rows], spans.start[rows] + 1) > 0]
    totals = (
        spans.frame["name", "duration_ns"][rows]
        .group_by("name")
        .agg(pl.col("duration_ns").sum())
        .drop_nulls()
    )
    return Counter(dict(totals.iter_rows()))


def _nearest(spans: SpanArrays, rows: np.ndarray, distance: np.ndarray) -> str | None:
    ahead = np.flatnonzero(distance >= 0)
    if not len(ahead):
        return None
    name: str | None = spans.frame["name"][int(rows[ahead[distance[ahead].argmin()]])]
    return name
