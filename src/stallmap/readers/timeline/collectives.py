"""The rows of `collectives`: each communication span, with all that is known of its message."""

import re
from functools import lru_cache

import numpy as np
import polars as pl

from stallmap.model.columns import frame_of, known, or_null, repeated, rows_at
from stallmap.readers.timeline.events import NONE, Events, Numbers
from stallmap.readers.timeline.nesting import nearest

MESSAGE = pl.Schema(
    {
        "event": pl.Int64(),
        "op": pl.String(),  # in any spelling
        "bytes": pl.Int64(),
        "group_name": pl.String(),
        "group_size": pl.Int32(),
        "group_ranks": pl.String(),
        "peer": pl.Int32(),
        "label": pl.String(),
    }
)
UNKNOWN = "unknown"
_NO_MESSAGES = MESSAGE.to_frame()

# An operation comes before those whose names are part of its own.
_OPS = {
    "all_reduce": "allreduce|crossdevicereduce",
    "reduce_scatter": "reducescatter",
    "all_gather": "allgather",
    "all_to_all": "alltoall",
    "send_recv": "sendrecv|collectivepermute",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "notify": "notify",
    "dispatch": "dispatch",
    "combine": "combine",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
    "send": "send",
    "recv": "recv",
}
_LABEL = re.compile(r"^(?:[nr]ccl:(?!:)|nccl[A-Z])")
"""PyTorch's range around a launch, and NCCL's own NVTX range."""
_MOST_SOURCES = 3


@lru_cache(maxsize=4096)
def op_of(name: str) -> str | None:
    """The operation that a kernel, a label or an argument names, such as `_allgather_base`."""
    function = re.split(r"[<(]", name.replace("(anonymous namespace)", ""), maxsplit=1)[0]
    letters = re.sub("[^a-z]", "", function.lower())
    return next((op for op, spelling in _OPS.items() if re.search(spelling, letters)), None)


def table(
    spans: pl.DataFrame,
    events: Events,
    rows: Numbers,
    parent: Numbers,
    messages: pl.DataFrame | None,
) -> pl.DataFrame:
    """`rows` are the communication spans."""
    if not len(rows):
        return pl.DataFrame()
    rows = rows[np.argsort(events.start[rows], kind="stable")]
    found = _described(events, rows, parent, _with_labels(events, messages))
    # NCCL runs all-to-all as SendRecv, and newer releases give every operation one generic kernel,
    # so the kernel's name is the last resort.
    named = zip(found.pop("op").to_list(), events.names(rows), strict=True)
    ops = pl.Series([op or op_of(name) or UNKNOWN for op, name in named], dtype=pl.String)
    own = frame_of(**found, op=ops, span_id=rows, count=np.ones(len(rows), np.int64))
    return own.hstack(rows_at(spans, rows, "rank", "step", "duration_ns"))


def _with_labels(events: Events, messages: pl.DataFrame | None) -> dict[str, pl.Series]:
    """The messages, with `event` as a sorted row, and one more for each label without any.

    A last one is of no event, and knows nothing.
    """
    given = _NO_MESSAGES if messages is None else messages
    position = np.empty(len(events), np.int64)
    position[events.order] = np.arange(len(events))
    described = position[given["event"].to_numpy()]
    is_label = events.on_host & events.named(_LABEL)
    is_label[described] = False
    labels = np.flatnonzero(is_label)
    fields = {}
    for name, dtype in MESSAGE.items():
        own = given[name].cast(dtype) if name in given else repeated(None, dtype, given.height)
        fields[name] = or_null(own, len(labels) + 1)
    spellings = [*fields["op"][: given.height].to_list(), *events.names(labels), None]
    return fields | {
        "event": pl.Series(np.append(described, labels)),
        "op": pl.Series([op_of(name or "") for name in spellings], dtype=pl.String),
    }


def _described(
    events: Events, rows: Numbers, parent: Numbers, messages: dict[str, pl.Series]
) -> dict[str, pl.Series]:
    """Each field from the span itself, or else from the nearest range around its launch."""
    described = messages.pop("event").to_numpy()
    entry = np.full(len(events) + 1, len(described), np.int32)
    entry[described[::-1]] = np.arange(len(described))[::-1]  # of two for one event, the first
    has_message = entry[:-1] < len(described)
    sources = np.empty((_MOST_SOURCES, len(rows)), np.int64)
    for source in sources:
        rows = nearest(rows, has_message, parent)
        source[:] = entry[rows]
        rows = np.where(rows == NONE, NONE, parent[rows])
    # Where no source knows a field, the first gives its null.
    each = np.arange(len(rows))
    return {
        name: field[sources[known(field)[sources].argmax(axis=0), each]]
        for name, field in messages.items()
    }
