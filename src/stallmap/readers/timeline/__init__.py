"""From one rank's raw host and device events to `spans`, `steps` and `collectives`.

Readers of traces differ in how they find events, and share what is made of them here.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model.columns import frame_of, nullable, repeated
from stallmap.model.notice import Notice
from stallmap.model.options import ReadOptions
from stallmap.model.tables import conform
from stallmap.model.tables.spans import KINDS, SCHEMA
from stallmap.readers.timeline import collectives, kinds, launches, nesting, repairs, steps
from stallmap.readers.timeline.events import NONE, Events, Numbers

_KINDS = pl.Series(KINDS, dtype=SCHEMA["kind"])


@dataclass(frozen=True)
class Timeline:
    tables: dict[str, pl.DataFrame]
    step_source: str | None
    warnings: tuple[Notice | str, ...]
    event_of_span: Numbers
    """For each span's `id`, its row in the events that were given."""
    devices: list[int]


def build_timeline(
    events: pl.DataFrame,
    options: ReadOptions,
    *,
    rank: int | None = None,
    messages: pl.DataFrame | None = None,
) -> Timeline:
    """Nest the events, tie device work to its launches, and find steps and collectives.

    `events` has, in any order, `name`, `category` (PyTorch's current names), `lane`, `device` (null
    on the host), `start_ns` and `duration_ns`. It may have `correlation`, which joins device work
    to a call, `external_id`, which joins it to an operator, `bytes` and `step_num`.

    `messages` has what is known of collectives, as columns of `collectives.MESSAGE`. Its `event` is
    a row of `events`: the collective itself, or a host range around its launch.
    """
    rows = Events(events)
    parent = nesting.parents(rows)
    depth = nesting.depths(parent)
    call = launches.calls(rows)
    repaired = repairs.repair(rows, call)
    found = steps.find(rows, options.step_name, call, parent)
    parent[rows.hosts :] = launches.owners(rows, call, parent, found.markers)
    kind = kinds.classify(rows, call, found.markers, options.comm_pattern)
    step = steps.assign(rows, found, call, parent[rows.hosts :])
    spans = frame_of(
        **{
            name: rows.frame[name] for name in ("device", "lane", "name", "start_ns", "duration_ns")
        },
        id=np.arange(len(rows)),
        parent=nullable(parent),
        rank=repeated(rank, pl.Int32, len(rows)),
        kind=_KINDS[kind],
        step=nullable(step),
        depth=depth,
        launch_id=nullable(np.concatenate([np.full(rows.hosts, NONE), call])),
        bytes=rows.column("bytes"),
        category=rows.frame["category"].clone().scatter(found.markers, "step"),
    )
    comms = np.flatnonzero(kind == KINDS.index("comm"))
    tables = {
        "spans": spans,
        "steps": found.table(rank),
        "collectives": collectives.table(spans, rows, comms, parent, messages),
    }
    return Timeline(
        {name: conform(name, table) for name, table in tables.items()},
        found.source,
        (*repaired, *found.warnings),
        rows.order,
        rows.devices,
    )
