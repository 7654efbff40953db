"""The rows of `collectives`: each communication span, with all that is known of its message."""

import re
from functools import lru_cache

import numpy as np
import polars as pl

from stallmap.model.columns import Texts
from stallmap.model.tables import collectives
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
_NO_MESSAGE = MESSAGE.to_frame().clear(1)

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
    spans: pl.DataFrame, events: Events, parent: Numbers, messages: pl.DataFrame | None
) -> pl.DataFrame:
    rows = np.flatnonzero((spans["kind"] == "comm").to_numpy())
    if not len(rows):
        return pl.DataFrame()
    rows = rows[np.argsort(events.start[rows], kind="stable")]
    own = spans.select("rank", "step", "duration_ns", "name", span_id="id")[rows]
    found = _described(events, rows, parent, _with_labels(events, messages))
    # NCCL runs all-to-all as SendRecv, and newer releases give every operation one generic kernel,
    # so the kernel's name is the last resort.
    op = found["op"].fill_null(_ops(own["name"])).fill_null(UNKNOWN)
    result = own.drop("name").hstack(found).with_columns(op=op, count=pl.lit(1))
    return result.select(name for name in result.columns if name in collectives.SCHEMA)


def _ops(names: pl.Series) -> pl.Series:
    distinct, position = Texts(names.cast(pl.Categorical)).dense()
    return pl.Series([op_of(name or "") for name in distinct], dtype=pl.String)[position]


def _with_labels(events: Events, messages: pl.DataFrame | None) -> pl.DataFrame:
    """The messages, with `event` as a sorted row, and one more for each label without any."""
    frames = [_NO_MESSAGE.head(0)]
    if messages is not None and messages.height:
        position = np.empty(len(events), np.int64)
        position[events.order] = np.arange(len(events))
        frames.append(messages.with_columns(event=position[messages["event"].to_numpy()]))
    labels = np.flatnonzero(events.on_host & events.named(_LABEL))
    names = events.frame["name"].gather(labels).cast(pl.String)
    frames.append(pl.DataFrame({"event": labels, "op": names}))
    known = pl.concat(frames, how="diagonal_relaxed").unique("event", keep="first")
    return known.with_columns(op=_ops(known["op"]))


def _described(
    events: Events, rows: Numbers, parent: Numbers, messages: pl.DataFrame
) -> pl.DataFrame:
    """Each field from the span itself, or else from the nearest range around its launch."""
    entry = np.full(len(events) + 1, messages.height, np.int32)
    entry[messages["event"].to_numpy()] = np.arange(messages.height)
    has_message = entry[:-1] < messages.height
    sources = np.empty((_MOST_SOURCES, len(rows)), np.int64)
    for source in sources:
        rows = nearest(rows, has_message, parent)
        source[:] = entry[rows]
        rows = np.where(rows == NONE, NONE, parent[rows])
    padded = pl.concat([messages, _NO_MESSAGE], how="vertical_relaxed")
    fields = padded[[name for name in padded.columns if name != "event"]]
    known = fields.select(pl.all().is_not_null()).to_numpy()
    # Where no source knows a field, the first gives its null.
    first = np.take_along_axis(sources, known[sources].argmax(axis=0).T, axis=0)
    return pl.DataFrame([field[own] for field, own in zip(fields, first, strict=True)])
