"""A comparison in words, tables and charts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.measure import Series as Times
from stallmap.model.measure import input_wait_ns
from stallmap.model.noise import ALPHA, LEAST_STEPS
from stallmap.model.statistics import Floats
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
from stallmap.report.kernel_names import brief_names
from stallmap.report.thinning import binned_means
from stallmap.topics.compare.analysis import Outcome
from stallmap.topics.compare.analysis.step_parts import StepSeries

_MOST_BARS = 15
_MOST_PRINTED = 12
_MOST_RUNS = 5
_MOST_POINTS = 400
_ONE_RANK = (Column("rank", "Mainly on rank", "id"), Column("rank_change_ns", "Change there", "ns"))
_ON_HOST = ("operator", "range", "call")
_UNPROFILED = (
    "The verdict and any pauses come from the steps that ran without the profiler. All other parts "
    "come from the profiled steps, which can be slower. "
)
_NOISE = {
    "runs": "The interval comes from the spread between separate runs.",
    "steps": "The interval allows for correlation within a run, but not for noise from one run to "
    "the next; to include that, give a folder of two or more runs on each side.",
    "cases": "The interval comes from the scatter between neighbouring cases, and leaves out noise "
    "from one run to the next; to include that, give a folder of two or more runs on each side.",
}


def summary(outcome: Outcome) -> str:
    """The verdict in one sentence, and the change that leads it."""
    measured, ratio, interval = outcome.measured, outcome.ratio, outcome.interval
    if ratio is None:
        return "Inconclusive: the two sides measured no case in common."
    moved = f"{measured.measure} changed by {_percent(ratio)}"
    if interval is None:
        return (
            f"Inconclusive: {moved}, but there is too little data to tell that from noise. "
            f"A verdict takes at least {_needed(outcome)}."
        )
    if outcome.stray_ratio is not None:
        return (
            f"Inconclusive: typical {moved}, but with the strays it is "
            f"{_percent(outcome.stray_ratio)}. About {_needed(outcome)} would show if they recur."
        )
    span = f"{_percent(interval[0])} to {_percent(interval[1])}"
    if outcome.verdict == "inconclusive":
        text = (
            f"Inconclusive: {moved}, but the noise allows anything from {span}. "
            f"About {_needed(outcome)} would settle it."
        )
        if outcome.pause_ratio is not None:
            text += f" Recurring pauses alone clearly add {_percent(outcome.pause_ratio)}."
        return text
    text = f"{outcome.verdict.capitalize()}: {moved} (95% interval {span})."
    if top := _leading(outcome):
        name = units.shorten(top["name"])
        where = "" if top["rank"] is None else f" on rank {top['rank']}"
        change = top["rank_change_ns"] or top["change_ns"]
        own = " of self time" * (top["kind"] in _self_timed(outcome))
        text += f" The leading change is {name}{where}, by {_signed(change)}{own}."
    return text


def _leading(outcome: Outcome) -> dict[str, Any] | None:
    least_share = pl.when("significant").then(0.1).otherwise(0.5)
    leading = _briefly_named(outcome).filter("listed", pl.col("share") >= least_share)
    return next(leading.iter_rows(named=True), None)


def _needed(outcome: Outcome) -> str:
    if (needed := outcome.needed) is None:
        return "more"
    count = outcome.measured.count if needed.unit == "steps" else "{:,} runs".format
    return f"{count(needed.count)} on each side"


def sections(outcome: Outcome) -> list[Section]:
    blocks: list[Block] = [_headline(outcome), Text(_basis(outcome), "note")]
    blocks += [*_step_by_step(outcome), *_over_time(outcome), *_largest(outcome)]
    blocks += [*_tables(outcome), *_split(outcome.traced or outcome)]
    return [Section("comparison", "Comparison", blocks)]


def _briefly_named(outcome: Outcome) -> pl.DataFrame:
    """A kernel's signature runs to several lines. The JSON keeps it."""
    changes = outcome.judged
    briefs = brief_names(changes.filter(kind="kernel")["name"])
    name = pl.col("name")
    return changes.with_columns(
        name=pl.when(kind="kernel").then(name.replace(briefs)).otherwise(name), whole=name
    )


def _self_timed(outcome: Outcome) -> Sequence[str]:
    """The kinds of part whose time leaves out what they enclose."""
    first = (outcome.traced or outcome).measured.before[0]
    return _ON_HOST if isinstance(first, StepSeries) else ("operator",)


def _split(outcome: Outcome) -> Iterator[Table]:
    before, after = (
        pl.DataFrame([run.split for run in runs if isinstance(run, StepSeries) and run.split])
        for runs in (outcome.measured.before, outcome.measured.after)
    )
    if before.is_empty() or after.is_empty():
        return
    rows = pl.DataFrame(
        {"part": before.columns, "before": before.mean().row(0), "after": after.mean().row(0)}
    ).filter((pl.col("before") > 0) | (pl.col("after") > 0))
    columns = [
        Column("part", "Part of a step"),
        *(Column(key, key.capitalize(), "ns") for key in ("change", "before", "after")),
    ]
    yield Table(
        "Where the time goes",
        rows.with_columns(change=pl.col("after") - pl.col("before")),
        columns,
        "Means over devices and profiled steps, strays included. These parts do not overlap.",
    )


def _percent(ratio: float) -> str:
    return f"{ratio - 1:+,.1%}"


def _signed(ns: float) -> str:
    return ("+" if ns > 0 else "") + units.duration(ns)


def _headline(outcome: Outcome) -> Block:
    total, interval, measured = outcome.total, outcome.interval, outcome.measured
    if total is None or (means := outcome.means) is None:
        return Text("No case was measured on both sides.")
    shared = len(outcome.cases.shared)

    def side(label: str, runs: Sequence[Times], mean: float, compared: float) -> Stat:
        count = measured.count(sum(len(run.times) for run in runs))
        detail = f"mean of {count}"
        if shared > 1:
            detail = f"geometric mean of {shared:,} shared cases"
        elif len(runs) > 1 and len(runs[0].times) > 1:
            detail += f" in {len(runs):,} runs"
        if compared != mean:
            detail = f"compared as {units.duration(compared)}, the {detail}"
        if wait := input_wait_ns(runs):
            detail += f"; input wait {units.duration(wait)}"
        return Stat(label, units.duration(mean), detail)

    case = outcome.cases.shared[0]
    bounds = (
        "no interval" if interval is None else "95% interval {:.3f} to {:.3f}".format(*interval)
    )
    return Stats(
        [
            side("Before", outcome.cases.before[case], means.before_ns, total.before_ns),
            side("After", outcome.cases.after[case], means.after_ns, total.after_ns),
            Stat("Ratio", f"{outcome.ratio:.3f}", bounds),
        ]
    )


def _basis(outcome: Outcome) -> str:
    if outcome.total is None:
        return "Cases are matched by their settings, such as operation and size."
    if outcome.noise_from is not None:
        return _UNPROFILED * (outcome.traced is not None) + _NOISE[outcome.noise_from]
    measured = outcome.measured
    longer = (
        f"at least {measured.count(LEAST_STEPS)} after warm-up, or " if measured.warms_up else ""
    )
    return f"For a verdict, give each side {longer}a folder of two or more runs."


def _over_time(outcome: Outcome) -> Iterator[Chart]:
    note = "Recurring pauses are spread over the steps around them." * outcome.has_beats
    if lines := _each_side(outcome, lambda run: run.times):
        measured = outcome.measured
        yield _sides_chart(outcome, f"Each {measured.noun}", measured.measure, lines, note)


def _step_by_step(outcome: Outcome) -> Iterator[Block]:
    """A leading change that is too uneven for its test can still be plain to see."""
    if (top := _leading(outcome)) is None or top["significant"] is not False:
        return
    outcome = outcome if top["kind"] == "pause" else outcome.traced or outcome

    def times(run: Times) -> Floats:
        own = run.parts.filter(kind=top["kind"], name=top["whole"])
        return np.bincount(own["position"], own["time_ns"], len(run.times)).astype(np.float64)

    if not (lines := _each_side(outcome, times)):
        return
    before, after = (np.concatenate(side) for side in lines.values())
    name, noun = units.shorten(top["name"], 60), outcome.measured.noun
    if before.min() > after.max() or after.min() > before.max():
        old, new = (
            f"{units.duration(s.min())} to {units.duration(s.max())}" for s in (before, after)
        )
        yield Text(
            f"{name} varies too much for a clear test, but the two sides do not overlap: every "
            f"{noun} before has {old} of it, and every {noun} after {new}."
        )
    note = "Ranks are averaged." * (top["rank"] is not None)
    yield _sides_chart(outcome, f"The leading change: {name}", "time", lines, note)


def _each_side(outcome: Outcome, times: Callable[[Times], Floats]) -> dict[str, list[Floats]]:
    """Each run's times. Runs of one time each make a line together, and one time makes none."""
    cases, sides = outcome.cases, {}
    for side, runs in (("before", cases.before), ("after", cases.after)) * (len(cases.shared) == 1):
        lines = [times(run) for run in runs[cases.shared[0]]]
        sides[side] = lines if any(len(line) > 1 for line in lines) else [np.concatenate(lines)]
    return sides if any(len(line) > 1 for lines in sides.values() for line in lines) else {}


def _sides_chart(
    outcome: Outcome, title: str, measure: str, sides: dict[str, list[Floats]], note: str
) -> Chart:
    series, thinned = [], False
    for side, lines in sides.items():
        for number, line in enumerate(lines[:_MOST_RUNS]):
            thinned |= len(line) > _MOST_POINTS
            points = pl.DataFrame({"y": line}).with_row_index("x", offset=1)
            x, y = binned_means(points, _MOST_POINTS)
            series.append(
                Series(side, x, y, "line" if len(x) > 60 else "line+points", in_legend=not number)
            )
    note = f"Averaged into {_MOST_POINTS} points. " * thinned + note
    return Chart(
        title, series, Axis(outcome.measured.noun, "count"), Axis(measure, "ns"), note=note
    )


def _largest(outcome: Outcome) -> Iterator[Chart]:
    by_case = len(outcome.cases.shared) > 1
    rows = _briefly_named(outcome).filter("listed")
    rows = rows.drop_nulls("ratio") if by_case else rows
    rows = rows.with_columns(
        value=pl.col("ratio") - 1 if by_case else pl.coalesce("rank_change_ns", "change_ns"),
        label=pl.when(pl.col("name").is_duplicated())
        .then(pl.format("{} ({})", "name", "kind"))
        .otherwise("name"),
    ).with_columns(label=pl.coalesce(pl.format("rank {}: {}", "rank", "label"), "label"))
    rows = (rows if by_case else rows.filter(pl.col("kind") != "case")).head(_MOST_BARS)
    longer = pl.col("value") > 0
    # Both series list every name, so that the bars keep their order.
    series = [
        Series(
            name, rows.select(pl.when(mask).then("value")).to_series(), rows["label"], colour=colour
        )
        for name, mask, colour in (
            ("more time", longer, "outlier"),
            ("less time", ~longer, "memory"),
        )
    ]
    if rows.height > 1:
        yield Chart(
            "Largest changes",
            series,
            Axis("Change", "share" if by_case else "ns"),
            Axis("", "text"),
            stacked=True,
            horizontal=True,
            note="Operators count by their self time." * ("operator" in rows["kind"]),
        )


def _tables(outcome: Outcome) -> Iterator[Block]:
    rows = _briefly_named(outcome).with_columns(
        evidence=pl.when(~pl.col("listed"))
        .then(pl.when("in_noise").then(pl.lit("within noise")).otherwise(pl.lit("too small")))
        .when("significant")
        .then(pl.lit("clear"))
        .when(pl.col("p_value") <= ALPHA)
        .then(pl.lit("likely"))
        .when(~pl.col("significant"))
        .then(pl.lit("unclear"))
        .otherwise(pl.lit("untested")),
        timed=pl.col("kind").replace({kind: f"{kind}, self time" for kind in _self_timed(outcome)}),
    )
    if rows.is_empty():
        return
    if not (listed := outcome.changes.height):
        yield Text(f"None of the {rows.height:,} things that were compared stands out.")
    by_case = (rows["kind"] == "case").all()
    columns = [
        Column("name", "Case" if by_case else "Name", whole="whole"),
        Column("ratio", "Ratio", "ratio") if by_case else Column("change_ns", "Change", "ns"),
        *([] if by_case else [Column("timed", "Kind")]),
        Column("status", "Status"),
        Column("before_ns", "Before", "ns"),
        Column("after_ns", "After", "ns"),
        *(_ONE_RANK if rows["rank"].count() else []),
        *([Column("share", "Of change", "share")] if rows["share"].count() else []),
        Column("evidence", "Evidence"),
    ]
    note = f"Changes that stand out come first: {listed:,} of {rows.height:,}."
    note *= listed < rows.height
    if rows["significant"].count():
        note += " A clear one is beyond its noise, allowing for that many tests."
        note += " A likely one is so only when tested alone." * ("likely" in rows["evidence"])
    if not by_case:
        note += (
            f" Times are for one {outcome.measured.noun}. Parts can overlap in time, so their "
            "changes need not add up. Self time leaves out what a span encloses. Ranks are "
            "averaged."
        )
    yield Table("Changes", rows, columns, note.strip(), terminal_rows=min(listed, _MOST_PRINTED))
    unmatched = rows.filter("listed", pl.col("status").is_in(["new", "vanished"]))
    if unmatched.height and listed > _MOST_PRINTED:
        plain = [
            c for c in columns if c.key in ("name", "timed", "status", "before_ns", "after_ns")
        ]
        yield Table("New and vanished", unmatched, plain, terminal_rows=6)
