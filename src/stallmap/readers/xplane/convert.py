"""From a file's planes to its `Reading`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from stallmap.io.source import Source
from stallmap.model.options import ReadOptions
from stallmap.model.reading import Reading
from stallmap.model.tables import conform
from stallmap.model.units import counted
from stallmap.readers.base import Context
from stallmap.readers.timeline import build_timeline
from stallmap.readers.timeline.xla_waits import with_waits
from stallmap.readers.work.peaks import Gpu, PeakFacts, peaks_of
from stallmap.readers.work.table import small_grid_table
from stallmap.readers.xplane import events as xla
from stallmap.readers.xplane import operations
from stallmap.readers.xplane.devices import device_of
from stallmap.readers.xplane.lines import whole
from stallmap.readers.xplane.planes import Plane, Space
from stallmap.readers.xplane.programs import Programs

_WALL_CLOCK_NS = 10**17
"""A time beyond this counts from 1970 already."""
_TIMELINE = ("name", "category", "lane", "device", "start_ns", "duration_ns", "correlation")


class _Facts(PeakFacts, total=False):
    events: int
    recording_start_ns: int | None
    recording_stop_ns: int | None


@dataclass
class _Contents:
    events: list[pl.DataFrame] = field(default_factory=list)
    steps: list[pl.DataFrame] = field(default_factory=list)
    programs: Programs = field(default_factory=Programs)
    gpu: Gpu | None = None
    device_type: str | None = None
    count: int = 0
    start_ns: int | None = None
    stop_ns: int | None = None

    def add(self, plane: Plane) -> None:
        count = sum(len(line.events) for line in plane.lines)
        self.count += count
        if plane.name == "/host:metadata":
            self.programs.add(plane)
        elif plane.name == "Task Environment":
            times = (whole(plane.facts.get(f"profile_{end}_time")) for end in ("start", "stop"))
            self.start_ns, self.stop_ns = (
                time if time and time < 2**62 else None for time in times
            )
        elif count and (device := xla.DEVICE.match(plane.name)):
            self.events.append(xla.device_events(plane, int(device[2]), device[1] == "TPU"))
            self.steps.append(xla.device_steps(plane))
            self.gpu, self.device_type = self.gpu or device_of(plane.facts), device[1]
        elif count and plane.name.startswith(("/host:", "Host Threads")):
            self.events.append(xla.host_events(plane))


def convert(source: Source, context: Context) -> Reading:
    space, contents = Space(source), _Contents()
    for plane in space:
        contents.add(plane)
    context.progress(0.7)
    events, untimed = _joined(contents)
    if events.is_empty():
        damaged = space.cut_off or space.damaged
        raise source.error(
            "it is cut off or damaged, with no event left to read"
            if damaged
            else "it holds no timed event; was the profiler running during the work?"
        )
    ran = operations.described(events, contents.programs)
    given = events.select(*_TIMELINE, pl.col("^bytes$"), step_num="@step_num")
    options = _with_collectives(context.options, ran)
    timeline = build_timeline(given, options, messages=operations.messages(ran))
    spans = with_waits(timeline.tables["spans"])
    span_of = np.full(events.height, -1)
    span_of[timeline.event_of_span] = np.arange(spans.height)
    ran = ran.with_columns(span_id=span_of[ran["event"].to_numpy()]).filter(pl.col("span_id") >= 0)
    gpu = contents.gpu or Gpu()
    peaks = peaks_of(gpu, options.peaks)
    blocks = _blocks(events, span_of)
    tables = {
        **timeline.tables,
        "spans": spans,
        "work": operations.operation_work(spans, ran, peaks),
        "small_grids": small_grid_table(spans, blocks[0], blocks[1] / (gpu.units or 1)),
        "counters": _memory(events),
    }
    facts = _Facts(
        producer="xla",
        events=contents.count,
        gpu_name=gpu.name or contents.device_type,
        cut_off=space.cut_off or None,
        step_source=timeline.step_source,
        recording_start_ns=contents.start_ns,
        recording_stop_ns=contents.stop_ns,
    )
    return Reading(
        source=source.path,
        tables=tables,
        facts=facts | peaks.facts() if contents.gpu else facts,
        warnings=(*_warnings(space, untimed), *timeline.warnings),
        skipped_records=untimed + space.damaged,
    )


def _joined(contents: _Contents) -> tuple[pl.DataFrame, int]:
    """The events that have a time, on the wall clock, and how many have none."""
    if not contents.events:
        return pl.DataFrame(), 0
    parts = contents.events
    if contents.steps and not any(part["@step_num"].count() for part in parts):
        parts = [*parts, xla.step_markers(pl.concat(contents.steps))]
    events, start = pl.concat(parts, how="diagonal"), pl.col("start_ns")
    origin = pl.when(start < _WALL_CLOCK_NS).then(contents.start_ns or 0).otherwise(0)
    timed = events.drop_nulls("start_ns").with_columns(start + origin)
    return timed, events.height - timed.height


def _with_collectives(options: ReadOptions, ran: pl.DataFrame) -> ReadOptions:
    """On a TPU, a collective can have any name, such as that of the `psum` that it comes from.

    On a CPU it is threads adding up shared memory, which is computation.
    """
    names = ran.drop_nulls(["collective", "device"])["name"].unique()
    patterns = [options.comm_pattern, *(f"^{re.escape(name)}$" for name in names)]
    return replace(options, comm_pattern="|".join(filter(None, patterns)) or None)


def _blocks(events: pl.DataFrame, span_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The spans of the kernels that state their grid, and the number of blocks of each."""
    details = pl.col("@kernel_details").cast(pl.String)
    sides = details.str.extract_groups(r"grid:(\d{1,10}),(\d{1,10}),(\d{1,10})\b")
    x, y, z = (sides.struct[axis].cast(pl.Float64, strict=False) for axis in range(3))
    kernels = events.with_columns(span=span_of).filter(
        pl.col("category") == "kernel", pl.col("span") >= 0
    )
    rows = kernels.select("span", blocks=x * y * z).drop_nulls()
    return rows["span"].to_numpy(), rows["blocks"].to_numpy()


def _memory(events: pl.DataFrame) -> pl.DataFrame:
    device = pl.col("@allocator_name").cast(pl.String).str.extract(r"^GPU_([0-9]{1,6})_bfc$")
    rows = events.drop_nulls("@bytes_allocated").select(
        device=device.cast(pl.Int32),
        name=pl.lit("memory_allocated"),
        time_ns="start_ns",
        value="@bytes_allocated",
        unit=pl.lit("bytes"),
    )
    return conform("counters", rows.drop_nulls("device").sort("time_ns", maintain_order=True))


def _warnings(space: Space, untimed: int) -> Iterator[str]:
    if space.cut_off:
        yield "it is cut off or damaged, so the host or some devices may be missing"
    if space.damaged:
        yield f"left out {counted(space.damaged, 'damaged plane')}; each is a host or a device"
    if untimed:
        yield f"left out {counted(untimed, 'event')} with no time, or an impossible one"
    # The messages can name hosts and paths, so they are searched and never repeated.
    if any(re.search(r"(?i)drop|overflow|truncat|limit", said) for said in space.complaints):
        yield "the profiler says that it dropped events; record fewer steps"
    elif space.complaints:
        yield "the profiler logged errors or warnings in it, so it may be incomplete"
