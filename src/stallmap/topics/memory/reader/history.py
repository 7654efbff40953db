"""One device's events, replayed: what was alive after each, and each allocation's life and role."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.topics.memory.lives import lives
from stallmap.topics.memory.schema import PLACE

_GROWS, _SHRINKS = ["segment_alloc", "segment_map"], ["segment_free", "segment_unmap"]
_STEP_ENDS = (("Optimizer.step#", "END"), ("ProfilerStep#", "END"), ("enumerate(DataL", "START"))
_ORIGIN = ("phase", "site", *PLACE)
_ACTION, _PHASE, _EVENT = pl.col("action"), pl.col("phase"), pl.col("event")


@dataclass(frozen=True)
class Mark:
    """The start or end of a `record_function` range."""

    name: str
    stage: str
    time_ns: int


def replay(
    events: pl.DataFrame, blocks: pl.DataFrame, marks: Sequence[Mark]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`memory_events` and `allocations`. History starts late, so it is anchored on the blocks."""
    events = _with_phases(events, marks)
    actions = set(events["action"].unique())
    free = next((name for name in ("free_completed", "free") if name in actions), "free_requested")
    sign = (_ACTION == "alloc").cast(pl.Int64) - _ACTION.eq(free).cast(pl.Int64)
    events = events.with_columns(change=sign * pl.col("bytes"))
    changes = events.filter(_ACTION.is_in(["alloc", free]))
    untouched = (
        blocks.filter(pl.col("state") != "inactive")
        .join(changes, on="address", how="anti", maintain_order="left")
        .select(*_ORIGIN, bytes="requested_bytes")
    )
    allocations = pl.concat([untouched, lives(changes, _ORIGIN)], how="diagonal")
    before = allocations.filter(pl.col("start_event").is_null())["bytes"].sum()
    growth = (
        _ACTION.is_in(_GROWS).cast(pl.Int64) - _ACTION.is_in(_SHRINKS).cast(pl.Int64)
    ) * pl.col("bytes")
    ends = _step_ends(events, marks)
    emptied = _ACTION.is_in(_SHRINKS) & (_PHASE == "empty_cache")
    table = events.select(
        "event",
        "time_ns",
        "bytes",
        "device_free_bytes",
        *PLACE,
        action=pl.when(emptied).then(pl.lit("empty_cache")).otherwise(_ACTION),
        step=pl.Series(np.searchsorted(ends, np.arange(events.height), "right")),
        ends_step=pl.Series(np.isin(np.arange(events.height) + 1, ends)),
        live_bytes=before + pl.col("change").cum_sum(),
        reserved_bytes=blocks["bytes"].sum() - growth.sum() + growth.cum_sum(),
    )
    if not len(ends):
        table = table.drop("step")
    return table, _with_roles(allocations, events, marks)


def _positions(events: pl.DataFrame, marks: Sequence[Mark], prefix: str, stage: str) -> np.ndarray:
    """The first event after each such mark."""
    if events["time_ns"].null_count():
        return np.zeros(0, np.int64)
    times = sorted(m.time_ns for m in marks if m.name.startswith(prefix) and m.stage == stage)
    clock = events["time_ns"].cum_max().to_numpy()
    return np.searchsorted(clock, np.array(times, np.int64), "right" if stage == "END" else "left")


def _with_phases(events: pl.DataFrame, marks: Sequence[Mark]) -> pl.DataFrame:
    starts, ends = (_positions(events, marks, "Optimizer.step#", s) for s in ("START", "END"))
    at = np.arange(events.height)
    stepping = pl.Series(np.searchsorted(starts, at, "right") > np.searchsorted(ends, at, "right"))
    has_stacks = ((_ACTION == "alloc") & _PHASE.ne_missing("native")).any()
    return events.with_columns(
        event=pl.int_range(pl.len(), dtype=pl.Int64),
        phase=pl.when(stepping & ~_PHASE.is_in(["forward", "backward"]).fill_null(False))
        .then(pl.lit("optimizer"))
        .when((_PHASE == "native") & has_stacks)
        .then(pl.lit("backward"))
        .otherwise(_PHASE),
    )


def _step_ends(events: pl.DataFrame, marks: Sequence[Mark]) -> np.ndarray:
    """By the first kind of mark that there is, or else where a forward pass follows a backward."""
    for prefix, stage in _STEP_ENDS:
        names = Counter(m.name.rstrip("0123456789") for m in marks if m.name.startswith(prefix))
        ends = _positions(events, marks, max(names, key=names.__getitem__, default=prefix), stage)
        if ends.any():
            return np.unique(ends[ends > 0])
    passes = events.filter(_ACTION == "alloc", _PHASE.is_in(["forward", "backward"]))
    return passes.filter(_PHASE == "forward", _PHASE.shift() == "backward")["event"].to_numpy()


def _with_roles(
    allocations: pl.DataFrame, events: pl.DataFrame, marks: Sequence[Mark]
) -> pl.DataFrame:
    """What outlives a backward pass is a gradient, and what outlives an optimizer's step its
    state."""
    made = events.filter(_ACTION == "alloc", _PHASE.is_in(["forward", "backward", "optimizer"]))
    bounds = [_positions(events, marks, "Optimizer.step#", stage) for stage in ("START", "END")]
    if not len(bounds[0]):
        # Nothing may be allocated between a backward pass and `zero_grad`, so it ends at its last.
        last = made.filter(_PHASE == "backward", _PHASE.shift(-1) == "forward")
        bounds.append(last["event"].to_numpy() + 1)
    bounds.append(made.filter(_PHASE.shift() != _PHASE)["event"].to_numpy())
    edges = np.append(np.sort(np.concatenate(bounds)), never := events.height + 1)
    starts = allocations["start_event"].fill_null(-1).to_numpy()
    phase_end = pl.lit(pl.Series(edges[np.searchsorted(edges, starts, "right")]))
    earlier = pl.col("start_event").is_null()
    lasting = earlier | (pl.col("end_event").fill_null(never) >= phase_end)
    cases = {
        "weights": _PHASE == "weights",
        "activations": _PHASE == "forward",
        "optimizer state": (_PHASE == "optimizer") & lasting,
        "temporaries": _PHASE.is_in(["optimizer", "backward"]) & ~lasting,
        "gradients": (_PHASE == "backward") & (earlier | (phase_end < never)),
        "backward pass": _PHASE == "backward",
    }
    role = pl.coalesce(pl.when(case).then(pl.lit(name)) for name, case in cases.items())
    return allocations.with_columns(role=role).drop("phase")
