"""Steps where none are marked, from the repeating sequence of kernels or operators.

A name that comes once a step cuts the sequence into parts that are alike. So does one that comes
once a layer, or every tenth step. The signs of a step's boundary tell these apart.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stallmap.readers.timeline.events import NONE, Events, Mask, Numbers
from stallmap.readers.timeline.kinds import BLOCKING, LAUNCH
from stallmap.readers.timeline.nesting import nearest

LEAST_STEPS = 3
_LEAST_SEQUENCE = 6
_LONG_PART = 200
"""No single layer has this many kernels."""
_MOST_TRIED = 60
_PROJECTIONS = 8
_ENDS = re.compile(
    r"^Optimizer\.step|multi_tensor_apply.*(?:Adam|Sgd|SGD|Lamb|LAMB|Lerp)|(?i:adam)"
)
_BEGINS = re.compile(r"^enumerate\(|IteratorGetNext|^aten::embedding$|indexSelect\w*Index")
_ONCE_A_PASS = re.compile(r"nll_loss|cross_entropy|mse_loss|multinomial|ArgMax|aten::argmax")
_JIT = re.compile(r"^PjitFunction\(")
_OPERATORS = ("cpu_op", "trace_me")
_HANDOVER = re.compile(rf"{BLOCKING.pattern}|{_JIT.pattern}|GraphLaunch|Memcpy (?:HtoD|DtoH)")


class _Sequence(NamedTuple):
    names: NDArray[np.uint64]
    times: Numbers
    """When the host issued each."""
    begins_ns: int
    ends_ns: int


class _Parts(NamedTuple):
    edges: Numbers
    """The times between which they lie."""
    alike: Mask
    length: float


def infer_edges(events: Events, call: Numbers, parent: Numbers) -> Numbers | None:
    """The times at which steps begin, and the last one ends."""
    sequence = _sequence(events, call, parent)
    if sequence is None:
        return None
    cutter = _Cutter(sequence)
    found = sorted(cutter.candidates(), key=lambda parts: parts.length)
    if not found:
        return None
    issue = np.arange(len(events))
    issue[events.hosts :] = np.where(call != NONE, call, issue[events.hosts :])
    ends, begins, passes, handovers = (
        issue[events.named(sign)] for sign in (_ENDS, _BEGINS, _ONCE_A_PASS, _HANDOVER)
    )
    # The strongest sign that the recording has must be in each step.
    sign = next((rows for rows in (ends, begins, passes) if len(rows)), None)
    wanted = events.start[handovers if sign is None else sign]
    best = next((parts for parts in found if _each_has(parts, wanted)), None)
    if best is None and sign is None and cutter.is_no_layer(found[-1]):
        best = found[-1]
    if best is None:
        return None
    natural = (
        cutter.at_signs(events.end[ends], best.length, last=True)
        or cutter.at_signs(events.start[begins], best.length, last=False)
        or cutter.at_signs(
            events.end[events.is_call & events.named(BLOCKING)], best.length, last=True
        )
        or best
    )
    first, *_, last = np.flatnonzero(natural.alike)
    return natural.edges[first : last + 2]


def _sequence(events: Events, call: Numbers, parent: Numbers) -> _Sequence | None:
    """The first device's work in order of launch, or else the outermost operators of a thread."""
    work = np.arange(events.hosts, len(events))
    real = ~events.of_category("cuda_sync", "gpu_memcpy", "gpu_memset")[work]
    if real.any():
        devices = events.frame["device"].gather(work).to_numpy()
        real &= devices == devices[real].min()
    if (launched := real & (call != NONE)).sum() * 2 > real.sum():
        rows, origin = work[launched], call[launched]
    else:
        rows = work[real]
        if not len(rows):
            operator = events.on_host & events.of_category(*_OPERATORS)
            rows = np.flatnonzero(operator)
            rows = rows[nearest(parent[rows], operator, parent) == NONE]
        # XLA's pool threads have more spans than the thread that calls its programs.
        lane, calls = np.searchsorted(events.lane_edges, rows, "right"), events.named(_JIT)[rows]
        rows = origin = rows[
            lane == np.bincount(lane[calls] if calls.any() else lane, minlength=1).argmax()
        ]
    if len(rows) < _LEAST_SEQUENCE:
        return None
    order = np.lexsort((events.start[rows], events.start[origin]))
    times = events.start[origin[order]]
    around = origin
    if origin[0] < events.hosts:
        around = np.flatnonzero(events.is_call | events.of_category(*_OPERATORS))
    begins, ends = int(events.start[around].min()), int(events.end[around].max())
    # The kernels of the last launches may not have run before the recording ended.
    pending = events.start[events.is_call & events.named(LAUNCH)]
    ends = int(pending[pending > events.end[origin].max()].min(initial=ends))
    return _Sequence(events.name_hashes(rows[order]), times, begins, ends)


def _each_has(parts: _Parts, times: Numbers) -> bool:
    counts = np.diff(np.searchsorted(np.sort(times), parts.edges))
    return bool((counts[parts.alike] > 0).mean() >= 0.75)


class _Cutter:
    """Two parts are alike if they hold nearly the same pairs of neighbouring names.

    Random signs for each pair, summed over a part, keep that distance in a few numbers.
    """

    def __init__(self, sequence: _Sequence) -> None:
        self._sequence, names = sequence, sequence.names
        self._pairs = (names * np.uint64(0x9E3779B97F4A7C15)) ^ np.roll(names, 1)
        mixed = self._pairs * np.uint64(0xC2B2AE3D27D4EB4F)
        bits = np.unpackbits((mixed >> np.uint64(64 - _PROJECTIONS)).astype(np.uint8)[:, None], 1)
        self._sums = np.zeros((len(names) + 1, _PROJECTIONS), np.int32)
        np.cumsum(2 * bits.astype(np.int8) - 1, axis=0, out=self._sums[1:])

    def candidates(self) -> Iterator[_Parts]:
        """Cut at each of the rarer names, or pairs. Ranks of one job try them in one order."""
        for marks in (self._sequence.names, self._pairs):
            values, counts = np.unique(marks, return_counts=True)
            tried = [
                value
                for count in np.unique(counts[counts >= LEAST_STEPS])
                for value in values[counts == count][:3]
            ]
            for value in tried[:_MOST_TRIED]:
                if parts := self._cut(self._sequence.times[marks == value]):
                    yield parts

    def at_signs(self, times: Numbers, length: float, *, last: bool) -> _Parts | None:
        """Cut at the last, or the first, of each cluster of signs, if that gives such parts too."""
        times = np.sort(times)
        apart = np.diff(np.searchsorted(self._sequence.times, times)) > length / 2
        chosen = np.append(apart, True) if last else np.append(True, apart)
        parts = self._cut(times[chosen[: len(times)]])
        return parts if parts and abs(parts.length - length) <= 0.1 * length else None

    def is_no_layer(self, parts: _Parts) -> bool:
        """The layers of a single pass have other work before or after them."""
        names, times = self._sequence.names, self._sequence.times
        part = (np.searchsorted(parts.edges, times, side="right") - 1).clip(0, len(parts.alike) - 1)
        own = bool(np.isin(names, names[parts.alike[part]]).all())
        return parts.length >= _LONG_PART or (own and parts.length > 1)

    def _cut(self, times: Numbers) -> _Parts | None:
        sequence = self._sequence
        inner = np.unique(times)
        position = np.searchsorted(sequence.times, inner)
        # What lies before the first cut, and after the last, may be a whole step too.
        head, tail = (position[:1] > 0).any(), (position[-1:] < len(sequence.times)).any()
        ends = np.array([sequence.begins_ns, sequence.ends_ns])
        edges = np.sort(np.append(inner, ends[[head, tail]]))
        position = np.searchsorted(sequence.times, edges)
        if len(edges) <= LEAST_STEPS:
            return None
        lengths, sums = np.diff(position), np.diff(self._sums[position], axis=0)
        length, usual = float(np.median(lengths)), np.median(sums, axis=0)
        alike = np.abs(lengths - length) <= 0.1 * length
        distance = np.sqrt(((sums - usual) ** 2).mean(axis=1))
        alike &= distance <= 0.35 * max(float(np.sqrt((usual**2).mean())), length**0.5)
        # A part at either end may lack some of its step.
        alike[0] &= not head or lengths[0] >= length
        alike[-1] &= not tail or lengths[-1] >= length
        if alike.sum() < LEAST_STEPS or length < 1:
            return None
        first, *_, last = np.flatnonzero(alike)
        covered = lengths[alike].sum()
        between = slice(first, last + 1)
        regular = min(covered / lengths[between].sum(), alike[between].mean()) >= 0.7
        most = covered + length >= len(sequence.times) / 2
        return _Parts(edges, alike, length) if regular and most else None
