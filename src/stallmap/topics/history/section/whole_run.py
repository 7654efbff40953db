"""One chart of a whole run with its events, and where its time went."""

from collections.abc import Iterator
from typing import cast

import polars as pl

from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import (
    Axis,
    Block,
    Chart,
    Column,
    Section,
    Series,
    Stat,
    Stats,
    Table,
    Text,
)
from stallmap.report.thinning import binned_means
from stallmap.topics.history.analysis import History, history
from stallmap.topics.history.findings.wording import PAUSES, SECTION
from stallmap.topics.history.schema import TIMERS

_MOST_POINTS, _MOST_MARKS, _MOST_LINES = 1500, 200, 30
_PARTS = {
    "useful": "Useful steps",
    "start_up": "Start-up",
    "evaluation": "Evaluation",
    "checkpoints": "Checkpoints",
    "stalls": "Stalls and slow spells",
    "redone": "Steps redone after restarts",
    "restarting": "Restarting",
    "between_steps": "Between steps",
    "after_last_step": "After the last step",
}
_COLOURS = {
    "evaluation": "comm",
    "checkpoint": "memory",
    "garbage_collection": "launch",
    "input": "all_to_all",
    "unexplained": "outlier",
}


def section(run: Profile) -> Section:
    return Section(SECTION, "The whole run", list(_blocks(cast(History, run.memo(history)))))


def _blocks(steps: History) -> Iterator[Block]:
    yield Stats(list(_stats(steps)))
    if (omitted := steps.fact("log_omits")) and not steps.rows["outside_ns"].sum():
        yield Text(f"The times in this log leave out {omitted}, so the run took longer.")
    if steps.median_step_ns is None:
        return
    yield _chart(steps)
    account = pl.DataFrame(
        [(label, steps.account[part]) for part, label in _PARTS.items()],
        {"part": pl.String, "time_ns": pl.Float64},
        orient="row",
    ).with_columns(share=pl.col("time_ns") / steps.wall_ns)
    if (account := account.filter(pl.col("share") >= 0.0005)).height > 1:
        parts = [
            Column("part", "Part"),
            Column("time_ns", "Time", "ns"),
            Column("share", "Share", "share"),
        ]
        yield Table("Where the time went", account, parts, in_summary=True)
    if events := sorted(_events(steps), key=lambda event: -event[3]):
        types = {"what": pl.String, "where": pl.String, "size": pl.String, "cost_ns": pl.Float64}
        columns = [Column("what", "Event"), Column("where", "When"), Column("size", "Size")]
        frame = pl.DataFrame(events, types, orient="row")
        yield Table("Events", frame, [*columns, Column("cost_ns", "Cost", "ns")], html_rows=40)


def _stats(steps: History) -> Iterator[Stat]:
    reach = f"steps {steps.attempts[0][0]:,} to {steps.attempts[-1][1]:,}"
    read_as = f"read as {steps.fact('log_dialect')}"
    if (median := steps.median_step_ns) is None:
        yield Stat("Mean step", units.duration(steps.mean_step_ns), read_as)
        yield Stat(
            "Wall time", units.duration(steps.wall_ns), units.counted(steps.attempts[0][1], "step")
        )
        return
    yield Stat("Median step", units.duration(median), read_as)
    attempts = f", in {len(steps.attempts):,} attempts" * (len(steps.attempts) > 1)
    unprofiled = ", without the profiler's cost" * steps.is_recording
    yield Stat("Wall time", units.duration(steps.wall_ns), reach + attempts + unprofiled)
    yield Stat(
        "Useful steps", units.share(steps.account["useful"] / steps.wall_ns), "of the wall time"
    )
    usual = (
        steps.rows.filter("calm")
        .select(pl.col("mfu", "flops_per_s", *TIMERS).median())
        .row(0, named=True)
    )
    if usual["mfu"]:
        yield Stat("MFU", units.share(usual["mfu"]), "the median of what the log prints")
    elif usual["flops_per_s"]:
        yield Stat(
            "TFLOP/s for each GPU",
            units.number(usual["flops_per_s"] / 1e12),
            "as the log prints it",
        )
    shares = {label: usual[name] / median for name, label in TIMERS.items() if usual[name]}
    if shares and 0.005 < max(shares.values()) < 1.1:
        (label, most), *rest = sorted(shares.items(), key=lambda share: -share[1])
        others = "".join(f", {name} {share:.0%}" for name, share in rest if share >= 0.005)
        yield Stat("Longest timer", label, f"{most:.0%} of a step{others}")


def _events(steps: History) -> Iterator[tuple[str, str, str, float]]:
    for shift in (*steps.shifts, *filter(None, [steps.drift])):
        size = " to ".join(map(units.duration, (shift.before_ns, shift.after_ns)))
        if shift is steps.drift:
            yield "Drift", f"from about step {shift.step:,}", size, shift.cost_ns
        else:
            yield (
                "Slower" if shift.change > 0 else "Faster",
                f"from step {shift.step:,}",
                size,
                shift.cost_ns,
            )
    for pause in steps.pauses:
        count = units.counted(pause.rows.height, "time")
        when = f"every {pause.every:,} steps, {count}" if pause.every else count
        when = f"step {pause.rows['step'][0]:,}" if pause.rows.height == 1 else when
        yield PAUSES[pause.cause], when, units.duration(pause.extra_ns), pause.total_ns
    for rows, cost in steps.spells:
        when = f"steps {rows['step'][0]:,} to {rows['step'][-1]:,}"
        yield "Slow spell", when, units.duration(steps.typical_ns(rows)), cost
    for restart in steps.restarts:
        when = f"after step {restart.last_step:,}"
        yield "Restart", when, f"back to step {restart.resumed_at:,}", restart.cost_ns


def _chart(steps: History) -> Chart:
    rows, series = steps.rows, []
    for column, name, colour, most in (
        ("calm_ns", "Step time", "compute", _MOST_POINTS),
        ("level_ns", "Level", "host", _MOST_POINTS // 3),
    ):
        points = _thinned(rows.select("attempt", "step", value=column), most)
        series.append(
            Series(
                name,
                points["step"],
                points["value"],
                "line" if column == "calm_ns" else "dashed",
                colour,
            )
        )
    top = 1.12 * max(value for value in series[0].y if value is not None)
    for cause, label in PAUSES.items():
        if own := [pause.rows for pause in steps.pauses if pause.cause == cause]:
            marks = pl.concat(own).top_k(_MOST_MARKS, by=["extra_ns", "step"])
            hover = [f"Took {units.duration(extra)} more" for extra in marks["extra_ns"]]
            height = [top] * marks.height
            series.append(
                Series(label, marks["step"], height, "points", _COLOURS[cause], hover, is_mark=True)
            )
            top *= 1.05
    lines = {
        "Shift": ([shift.step for shift in steps.shifts], "sync"),
        "Restart": ([restart.last_step for restart in steps.restarts], "reduce_scatter"),
        "Profiled": (steps.logged.filter("profiled")["step"].gather_every(10**9).to_list(), "idle"),
    }
    for name, (places, colour) in lines.items():
        if places := places[:_MOST_LINES]:
            x = [value for place in places for value in (place, place, None)]
            series.append(
                Series(name, x, [0, top, None] * len(places), "dashed", colour, is_mark=True)
            )
    if spells := [rows for rows, _ in steps.spells][:_MOST_LINES]:
        x = [value for rows in spells for value in (rows["step"][0], rows["step"][-1], None)]
        series.append(
            Series(
                "Slow spell", x, [top, top, None] * len(spells), "line", "broadcast", is_mark=True
            )
        )
    note = "Pauses are taken out of the line and marked above it. A mark's height means nothing."
    note *= bool(steps.pauses)
    note += " Each point is the mean of several steps." * (rows.height > _MOST_POINTS)
    return Chart(
        "Step time",
        series,
        Axis("Step", "id"),
        Axis("Step time", "ns"),
        note=note.strip(),
        wide=True,
        evidence_for=("slowdown", "unexplained"),
    )


def _thinned(rows: pl.DataFrame, most: int) -> pl.DataFrame:
    """With an empty point between two attempts, which breaks the line."""
    gap = pl.DataFrame({"step": [None], "value": [None]})
    parts = []
    for attempt in rows.partition_by("attempt", include_key=False)[: most // 4]:
        points = binned_means(attempt, max(2, most * attempt.height // rows.height))
        parts += [points.with_columns(pl.col("step").cast(pl.Int64)), gap]
    return pl.concat(parts[:-1], how="vertical_relaxed")
