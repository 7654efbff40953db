"""The communication section."""

from collections.abc import Iterator

from stallmap.api.runs import section_per_run
from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import Block, Section, Stat, Stats, Text
from stallmap.timeline.steps import StepTimes
from stallmap.topics.comms import analysis as comms
from stallmap.topics.comms.analysis import Communication
from stallmap.topics.comms.section import charts, tables


def sections(profile: Profile) -> list[Section]:
    if not comms.has_collectives(profile):
        return []
    return section_per_run(profile, comms.has_collectives, _section)


def _section(run: Profile) -> Section:
    result = run.memo(comms.communication)
    if benchmark := run.stated.get("benchmark"):
        blocks: list[Block] = [
            Stats(list(_benchmark_stats(result))),
            *_sweep_notes(result, benchmark),
            charts.bandwidth(result),
            charts.time_against_size(result),
            tables.by_size(result, sweep=True),
            tables.fits(result, sweep=True),
            *tables.disagreements(result),
        ]
        return Section("comms", "Communication", blocks)
    # A trace's steps and computation have a section of their own.
    own_steps = run.is_sequential
    times = result.step_times if own_steps else None
    blocks = [
        Stats([*_volume_stats(result), *(_step_stats(times) if times else ())]),
        *_notes(result, own_steps),
        tables.by_operation(result),
        *([charts.shares(result)] if result.by_operation["op"].n_unique() > 1 else ()),
        *_against_size(result),
        *charts.balance(result),
        tables.by_size(result),
        tables.fits(result),
        *([tables.small_messages(result)] if own_steps else ()),
        tables.stalls(result),
        *([tables.step_statistics(times)] if times else ()),
        tables.steps(result),
        tables.iterations(result),
        tables.by_step(result),
        tables.by_label(result),
        *tables.disagreements(result),
    ]
    return Section("comms", "Communication", blocks)


def _against_size(result: Communication) -> Iterator[Block]:
    """Where all messages are alike, the table by size says it in one row."""
    if result.by_size.height > 1:
        yield charts.size_distribution(result)
        yield charts.sizes(result, "op", "operation")
        yield charts.sizes(result, "group_name", "group")
        yield charts.bandwidth(result)
        yield charts.time_against_size(result)


def _volume_stats(result: Communication) -> Iterator[Stat]:
    totals = result.totals
    steps = f"in {units.counted(totals.steps, 'step')}" if totals.steps else "in the recording"
    several = totals.ranks > 1
    if totals.comm_ns is not None:
        detail = f"{steps}, mean of {totals.ranks:,} ranks" if several else steps
        yield Stat("Communication", units.duration(totals.comm_ns), detail)
    if totals.compute_ns is not None:
        yield Stat("Computation", units.duration(totals.compute_ns), steps)
    detail = f"{steps}, over {totals.ranks:,} ranks" if several else steps
    yield Stat("Collectives", f"{totals.calls:,}", detail)
    if totals.bytes is not None:
        yield Stat("Message bytes", units.size(totals.bytes), detail)


def _step_stats(times: StepTimes) -> Iterator[Stat]:
    steady = f"{units.duration(times.steady.median_ns)} without warm-up"
    yield Stat(
        "Median step", units.duration(times.all.median_ns), steady if times.warmup_steps else ""
    )
    if warm := times.warmup_steps:
        which = "the first step" if len(warm) == 1 else f"the first {len(warm)} steps"
        yield Stat("Warm-up", units.duration(times.all.total_ns - times.steady.total_ns), which)
    if times.setup_ns is not None:
        yield Stat("Set-up", units.duration(times.setup_ns), "before the first step")


def _notes(result: Communication, own_steps: bool) -> Iterator[Text]:
    if result.totals.comm_ns is None:
        yield Text("This is a plan without times: it gives counts and sizes only.")
    elif not own_steps:
        yield Text(
            "A collective's time includes waiting for the last rank, so bandwidth here is a lower "
            "bound on what the links can do.",
            "note",
        )
    elif result.totals.compute_ns is None:
        yield Text("The log has no computation, so a real training step is longer.", "note")
    if (check := result.bandwidth_check) and check.file_unit != "GB/s":
        yield Text(f"The file prints {check.file_unit}. Figures here are in GB/s.", "note")


def _benchmark_stats(result: Communication) -> Iterator[Stat]:
    sized = result.by_size.filter(result.by_size["median_algbw"].is_not_null())
    if sized.is_empty():
        return
    column, kind = charts.best_bandwidth(sized)
    peak = sized.sort(column, nulls_last=False).row(-1, named=True)
    smallest = sized.sort("bytes", "median_ns").row(0, named=True)
    ranks = units.counted(peak["group_size"], "rank") if peak["group_size"] else "ranks unknown"
    yield Stat("Operation", peak["op"], ranks)
    where = f"at {units.size(peak['bytes'])}, {peak['group_name']}"
    yield Stat(f"Peak {kind} bandwidth", units.bandwidth(peak[column]), where)
    where = f"at {units.size(smallest['bytes'])}, {smallest['group_name']}"
    yield Stat("Smallest message", units.duration(smallest["median_ns"]), where)


def _sweep_notes(result: Communication, benchmark: str) -> Iterator[Text]:
    yield Text(f"A sweep by {benchmark}. Bandwidth is recomputed from size and time.", "note")
    linked = result.by_size.filter(result.by_size["group_size"].ne_missing(1))
    speeds = linked.group_by("bytes").max().sort("bytes")["median_algbw"].drop_nulls()
    if len(speeds) > 1 and speeds[-1] > 1.1 * speeds[:-1].to_numpy().max():
        yield Text("Bandwidth still rises at the largest size, so the peak is higher.", "warning")
