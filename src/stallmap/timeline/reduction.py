"""The reducer: what the rest of the timeline needs of each rank, as small tables."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from xxhash import xxh64_intdigest

from stallmap.model.columns import filled, frame_of, only_where, repeated
from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline import occupancy, sites
from stallmap.timeline.counts import count_links
from stallmap.timeline.damage import launches_of, step_damage
from stallmap.timeline.intervals import Intervals
from stallmap.timeline.occupancy import MEASURES, Occupancy
from stallmap.timeline.rank import RankTimeline
from stallmap.timeline.span_arrays import NONE
from stallmap.timeline.steady import choose_steps

_MEASURED = dict.fromkeys(("start_ns", *MEASURES), pl.Int64())
_SCHEMAS = {
    "whole": pl.Schema({"device": pl.Int32(), **_MEASURED}),
    "windows": pl.Schema({"device": pl.Int32(), "step": pl.Int64(), **_MEASURED}),
    "sites": pl.Schema({"device": pl.Int32(), **sites.SCHEMA}),
}
_EMPTY = {name: schema.to_frame() for name, schema in _SCHEMAS.items()}
_DESCRIBED = ("op", "group_size", "bytes", "peer")


@reducer("timeline", needs_times=True)
def reduce_rank(trace: Trace) -> Reduced:
    """The rank's `steps`, its `calls` to collectives, and one row of `counts`.

    Each device, or the training thread without any, has `whole`, `windows` and `sites`.
    """
    rank = trace.memo(RankTimeline)
    parts = dict(_EMPTY)
    processors, places = dict(_processors(rank)), sites.Sites(rank.host)
    busy, computing, launches = Intervals.of(), Intervals.of(), launches_of(rank)
    for occupied in processors.values():
        computing |= occupied.compute
        busy |= occupied.busy if rank.work.on_device else Intervals.of()
    steps = {
        "step": rank.steps.number,
        "start_ns": rank.start,
        "end_ns": rank.end,
        "late_ns": rank.start - rank.steps.start,
        "computes": computing.within(rank.start, rank.end) > 0,
        **step_damage(rank, launches, busy),
    }
    steady = choose_steps({name: column[None] for name, column in steps.items()}).steady
    judged = Intervals.of(rank.start[steady], rank.end[steady])
    for device, occupied in processors.items():
        # The whole recording is measured as one more window, ahead of the steps.
        start, end = np.append(occupied.first_ns, rank.start), np.append(occupied.last_ns, rank.end)
        numbers = np.append(0, rank.steps.number)
        rows = frame_of(
            device=repeated(device, pl.Int32, len(start)),
            step=only_where((np.arange(len(start)) > 0) & rank.steps.marked, numbers),
            start_ns=start,
            **occupied.measure(start, end),
        )
        charged = places.charge(occupied.starved(judged))
        own = {
            "whole": rows.head(1).to_dict(),
            "windows": rows.slice(1).to_dict(),
            "sites": charged.to_dict()
            | {
                "device": repeated(device, pl.Int32, charged.height),
                "idle_ns": charged["idle_ns"].to_numpy() // max(len(rank.start[steady]), 1),
            },
        }
        for name, columns in own.items():
            parts[name] = parts[name].vstack(
                frame_of(**{key: columns[key] for key in _SCHEMAS[name]})
            )
    stages, count = rank.spans.frame["stage"], len(rank.start)
    return {
        **parts,
        "counts": pl.DataFrame([count_links(rank, launches, list(processors.values()), busy)]),
        "calls": _calls(rank, trace.collectives),
        "steps": frame_of(
            **steps,
            marked=np.full(count, rank.steps.marked),
            has_launches=np.full(count, rank.work.has_launches or not stages.has_nulls()),
            stage=repeated(stages.max(), pl.Int32, count),
        ),
    }


def _processors(rank: RankTimeline) -> Iterator[tuple[int | None, Occupancy]]:
    spans = rank.spans
    if not len(spans.work) and spans.on_host.any():
        yield None, occupancy.of_host(rank)
    devices = filled(spans.frame["device"][spans.work], NONE)
    for device in np.unique(devices):
        own = devices == device
        yield int(device), occupancy.of_device(rank, spans.work[own], spans.calls[own])


def _calls(rank: RankTimeline, described: pl.DataFrame) -> pl.DataFrame:
    """`step` is a position among the rank's own. A fused send and receive share their `piece`."""
    work = rank.work
    rows, pieces = work.comm_rows[rank.calls], work.comm_work[rank.calls]
    ids = rank.spans.frame["id"][rows]
    row_of = {id_: row for row, id_ in reversed([*enumerate(described["span_id"].to_list())])}
    row_of.pop(None, None)
    found = pl.Series([row_of.get(id_) for id_ in ids.to_list()], dtype=pl.get_index_type())
    names, members = (described[name][found].to_list() for name in ("group_name", "group_ranks"))
    groups = [xxh64_intdigest(repr(group).encode()) for group in zip(names, members, strict=True)]
    return frame_of(
        span_id=ids,
        piece=pieces.astype(np.int32),
        step=rank.steps.index(work.issued[pieces]).astype(np.int32),
        start=work.start[pieces],
        end=work.end[pieces],
        on_host=rank.spans.on_host[rows],
        **{name: described[name][found] for name in _DESCRIBED},
        group=np.array(groups, np.uint64),
    )
