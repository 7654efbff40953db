"""Ranges that are written as a begin event and an end event."""

from collections.abc import Mapping, Sequence

import numpy as np

from stallmap.readers.kineto.columns import INVALID, Signature
from stallmap.readers.timeline.events import Numbers


def paired(
    opens: Mapping[int, bool], signatures: Sequence[Signature], signature: Numbers, start: Numbers
) -> tuple[Numbers, Numbers]:
    """The rows of the beginnings that have an end, and of those ends.

    An end closes the innermost open range of its thread, or the innermost of its name if one is.
    """
    rows = np.fromiter(opens, np.int64, len(opens))
    rows = rows[start[rows] != INVALID]
    rows = rows[np.argsort(start[rows], kind="stable")]
    threads = [(str(own.pid), str(own.tid)) for own in signatures]
    # Every open range is in two dictionaries, which serve as stacks that allow any removal.
    of_thread: dict[object, dict[int, str]] = {}
    of_name: dict[object, dict[int, str]] = {}
    pairs = []
    for row, code in zip(rows.tolist(), signature[rows].tolist(), strict=True):
        thread, name = threads[code], signatures[code].name
        stack, namesakes = of_thread.setdefault(thread, {}), of_name.setdefault((thread, name), {})
        if opens[row]:
            stack[row] = namesakes[row] = name
        elif stack:
            begin, name = (namesakes or stack).popitem()
            stack.pop(begin, None)
            of_name[thread, name].pop(begin, None)
            pairs.append((begin, row))
    begins, ends = np.array(pairs, np.int64).reshape(-1, 2).T
    return begins, ends
