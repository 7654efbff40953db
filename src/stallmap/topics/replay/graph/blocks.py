"""Runs of work on one lane that replay as one task, which keeps a rank's graph small.

    host     a  b  c              d  e
    stream   [A    ][B  ][C  ]    [D ][E ]

B and C were queued before their turn, so A to C are one block that waits only for launch a. The
stream then ran dry: launch d held it up, and begins the next block.
"""

import re
import zlib
from dataclasses import dataclass

import numpy as np

from stallmap.model.columns import filled
from stallmap.timeline.intervals import Times
from stallmap.timeline.span_arrays import NONE, Mask, Rows
from stallmap.timeline.stretches import STRETCH_NS
from stallmap.timeline.work import NOTICEABLE_NS, SLACK_NS, Work
from stallmap.topics.replay.graph.host_chain import HostTime
from stallmap.topics.replay.graph.tasks import GraphBuilder, Task

CONVERSION = re.compile(r"nchwToNhwc|nhwcToNchw", re.IGNORECASE)
SPACING_NS = 2_000
"""Queued kernels follow each other this closely."""


@dataclass(frozen=True)
class BlockTasks:
    """The tasks that stand for each block, in order. `gap` and `arrival` may be `NONE`."""

    entry: Rows
    """The one that waits for what the block depends on."""
    gap: Rows
    arrival: Rows
    own: Rows


class Blocks:
    """Only a block's first work waits for anything but its lane, and only its last is waited for.

    Each also begins where the host last held its lane up, so that the unchanged replay is the one
    that single kernels would give.
    """

    def __init__(
        self, work: Work, cuts: Times, pairs: tuple[Rows, Rows], awaited: Rows, block_size: int
    ) -> None:
        self._work, self._pairs = work, pairs
        free = np.where(work.first, np.iinfo(np.int64).min, work.previous_end)
        np.maximum.at(free, pairs[0], work.end[pairs[1]])
        self._loose = free == np.iinfo(np.int64).min
        self._free = np.maximum(free, work.ready) if work.has_launches else free
        self._free = np.where(self._loose & (not work.has_launches), work.start, self._free)
        self._idle = np.maximum(work.start - self._free, 0)
        # Within one graph launch, a gap is kernels that went unrecorded.
        in_graph = (work.call != NONE) & (work.call == np.roll(work.call, 1)) & ~work.first
        known = work.is_early | in_graph | (not work.has_launches)
        self._lead = np.where(known, self._idle, self._idle.clip(max=NOTICEABLE_NS))
        self._unexplained = np.where(
            self._idle - self._lead >= SLACK_NS, self._idle - self._lead, 0
        )
        behind = work.behind
        self._unexplained[behind] = 0
        alone = work.is_comm | work.is_bulk_copy | work.is_staged
        begins = work.first | alone | np.roll(alone, 1) | (self._unexplained > 0)
        begins[::block_size] = begins[pairs[0]] = begins[behind] = True
        begins[(np.append(pairs[1], awaited) + 1) % max(len(work), 1)] = True
        begins |= np.diff(np.searchsorted(cuts, work.issued, side="right"), prepend=NONE) != 0
        begins |= self._last_held_up(begins) if work.has_launches else self._idle >= STRETCH_NS
        self.of_work: Rows = np.cumsum(begins) - 1
        self.first, self.last = np.flatnonzero(begins), np.flatnonzero(np.roll(begins, -1))
        self.behind: Rows = self.of_work[behind]
        """The main lane's first block, if work from before the recording held it up."""

    def total(self, amounts: np.ndarray) -> np.ndarray:
        """The sum over each block of an amount for each piece of work."""
        return np.bincount(self.of_work, amounts, len(self.first))

    def add_to(self, graph: GraphBuilder, host: HostTime) -> BlockTasks:
        work, first = self._work, self.first
        start, idle = work.start[first], self._idle[first]
        inner = self._lead.copy()
        inner[first] = 0
        length = work.end - work.start
        # Staging a pageable copy, or waking a thread for a collective, is part of its cost.
        staging = work.is_blocking[first] & (idle <= 2 * length[first] + STRETCH_NS)
        setup = np.where((staging | work.on_host[first]) & work.has_launches, idle, 0)
        comm, unexplained = work.is_comm[first], self._unexplained[first] * (setup == 0)
        tasks = graph.add(
            np.select([comm, work.is_bulk_copy[first]], [Task.TRANSFER, Task.COPY], Task.COMPUTE),
            start,
            work.end[self.last],
            self.total(length + inner) + setup * ~comm,
            issued_ns=work.issued[first],
            dispatch_ns=0 if work.has_launches else self.total((inner - SPACING_NS).clip(0)),
            conversion_ns=self.total(length * work.named(CONVERSION)),
            unexplained_ns=unexplained * ~comm,
            bytes=filled(work.spans.frame["bytes"][work.rows[first]], 0),
            label=self._labels(),
        )
        arrivals = np.full(len(first), NONE)
        moment = start[comm]
        more = {"issued_ns": work.issued[first][comm], "unexplained_ns": unexplained[comm]}
        arrivals[comm] = graph.add(Task.ARRIVAL, moment, moment, setup[comm], **more)
        graph.link(arrivals[comm], tasks[comm])
        entries = np.where(comm, arrivals, tasks)
        lead = np.where(setup > 0, 0, self._lead[first])
        gaps = np.full(len(first), NONE)
        if not work.has_launches:
            long = np.flatnonzero(lead >= STRETCH_NS)
            entries[long], gaps[long] = self._add_gaps(graph, host, long, entries[long])
            lead[long] = 0
        self._link(graph, tasks, entries, lead)
        return BlockTasks(entries, gaps, arrivals, tasks)

    def lags(self) -> Times:
        """How long after its issue each block can start."""
        work = self._work
        lead = np.where(work.is_blocking | work.on_host, 0, self._lead)
        return np.asarray((work.ready - work.issued + lead)[self.first])

    def _add_gaps(
        self, graph: GraphBuilder, host: HostTime, blocks: Rows, following: Rows
    ) -> tuple[Rows, Rows]:
        """Without launch calls, a long gap is all that shows of the host. It becomes a task."""
        first = self.first[blocks]
        start, end = self._free[first], self._work.start[first]
        usual = np.where(self._work.is_staged[first], Task.HOST, Task.STRETCH)
        freed = graph.add(Task.MARK, start, start, 0, issued_ns=end)
        gaps = graph.add(host.kind_of(start, end, usual), start, end, end - start, issued_ns=end)
        graph.link(freed, gaps)
        graph.link(gaps, following)
        return freed, gaps

    def _link(self, graph: GraphBuilder, tasks: Rows, entries: Rows, lead: Times) -> None:
        work, first = self._work, self.first
        queued = np.flatnonzero(~work.first[first])
        graph.link(tasks[queued - 1], entries[queued], lead[queued])
        after, before = self._pairs
        overrun = np.minimum(work.start[after] - work.end[before], 0)
        block = self.of_work[after]
        graph.link(tasks[self.of_work[before]], entries[block], lead[block] + overrun)
        if not work.has_launches:
            loose = self._loose[first]
            graph.pin(entries[loose], work.start[first[loose]])

    def _last_held_up(self, begins: Mask) -> Mask:
        """In each run of work, the piece whose launch decides when the run ends."""
        work = self._work
        if not len(work):
            return begins
        took = work.end - work.start + self._lead
        urgency = work.ready - (np.cumsum(took) - took)
        run = np.cumsum(begins) - 1
        deciding = urgency == np.maximum.reduceat(urgency, np.flatnonzero(begins))[run]
        rows = np.flatnonzero(deciding)
        deciding[rows[1:][run[rows[1:]] == run[rows[:-1]]]] = False
        return np.asarray(deciding)

    def _labels(self) -> Rows:
        work = self._work
        labels = np.zeros(len(self.first), np.int64)
        staged = np.flatnonzero(work.is_staged[self.first])
        if not len(rows := work.rows[self.first[staged]]):
            return labels
        _, example, same = np.unique(work.spans.codes("name")[rows], True, True)
        names = work.spans.frame["name"].gather(rows[example])
        # Dictionary codes differ between processes, so names are hashed.
        labels[staged] = np.array([zlib.crc32(str(name).encode()) | 1 for name in names])[same]
        return labels
