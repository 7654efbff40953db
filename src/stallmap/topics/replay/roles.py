"""What some host code is to its step, by where it runs and by what autograd does for it."""

import re
from collections import Counter

import numpy as np

from stallmap.timeline.host import Host
from stallmap.timeline.intervals import Intervals

_NODE = re.compile(r"^autograd::engine::evaluate_function: (\w+?)Backward\d*$")
_LEAST_NODES = 50
"""In a step. Fewer could be the model's own, with the same names."""


def backward_of(host: Host, time: Intervals, steps: int) -> Intervals:
    """The backward pass of a loop of operators in this time. None runs for metrics or logging."""
    spans, names = host.spans, host.spans.frame["name"]
    outermost = spans.outermost(host.is_operator & host.driving)
    inside = outermost & (time.within(spans.start, spans.start + 1) > 0)
    called = Counter(_plain(name) for name in names.filter(inside))
    nodes = spans.named(outermost & ~inside, _NODE.match)
    counts = Counter(names.filter(nodes))
    own = {
        name for name, count in counts.items() if 2 * called[_plain(_NODE.sub(r"\1", name))] > count
    }
    if sum(counts[name] for name in own) < _LEAST_NODES * steps:
        return Intervals.of()
    rows = np.flatnonzero(outermost)
    rows = rows[np.argsort(spans.start[rows], kind="stable")]
    is_own, start = spans.named(nodes, own.__contains__)[rows], spans.start[rows]
    # Between two of its nodes the engine works for the loop too.
    end = np.where(np.append(is_own[1:], False), np.roll(start, -1), spans.end[rows])
    return Intervals.of(start[is_own], end[is_own])


def follows_fetch(host: Host, time: Intervals) -> bool:
    """Whether most of this time lies between the loader and the model's next operator."""
    fetched = host.activities["input"].ends
    begins = np.sort(host.spans.start[host.is_layer])
    following = np.searchsorted(begins, fetched)
    known = following < len(begins)
    return 2 * (time & Intervals.of(fetched[known], begins[following[known]])).total > time.total


def _plain(operator: str | None) -> str:
    """`aten::index_select` and `IndexSelect` are the same."""
    return (operator or "").removeprefix("aten::").replace("_", "").lower()
