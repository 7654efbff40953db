"""The timeline of a run's lanes, for any input with spans."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from stallmap.api.diagnosis import diagnose
from stallmap.api.runs import MOST_RUNS, section_per_run
from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.model.tables.spans import KINDS
from stallmap.report.blocks import Column, Section, Table, Widget
from stallmap.timeline.run import run_timeline
from stallmap.timeline.steps import step_times
from stallmap.topics.viewer.analysis.bars import MOST_DEPTH, MOST_LANES
from stallmap.topics.viewer.analysis.ranks import MOST_AT_ONCE, Held, drawn_first, held_ranks
from stallmap.topics.viewer.analysis.samples import time_by_line
from stallmap.topics.viewer.section.view import Texts, rank_view

MOST_BARS = 100_000
"""In a whole report. A bar takes about 35 bytes."""
MOST_TEXT = 1_200_000
"""Characters of names, and as many of facts, in a whole report."""
_FIRST_WEIGHT = 4
"""A rank that is drawn at the start gets this many times the bars of another."""
_HERE = Path(__file__).parent


def sections(profile: Profile) -> list[Section]:
    runs = min(MOST_RUNS, len({part.run for part in profile.ranks}))
    if not runs:
        return []
    build = partial(_section, findings=diagnose(profile), runs=runs)
    return section_per_run(profile, lambda run: bool(run.ranks), build)


def _section(run: Profile, findings: Sequence[Finding], runs: int) -> Section:
    own = [finding for finding in findings if finding.run == run.runs[0]]
    held, telling = held_ranks(run, own), _telling_steps(run)
    first = [one.part.rank for one in drawn_first(held)]
    timeline = run.memo(run_timeline)
    offset = timeline.offset_of if timeline else lambda _: 0
    windows = [(f.window_ns, offset(f.window_rank)) for f in own if f.window_ns]
    marks = [(start - ahead, end - ahead) for (start, end), ahead in windows[:3]]
    texts = Texts(MOST_TEXT // runs)
    views = [
        rank_view(run, part, offset(part.rank), marks, telling, budget, texts) | {"role": role}
        for (part, role), budget in zip(held, _budgets(held, first, MOST_BARS // runs), strict=True)
    ]
    data = {
        "kinds": KINDS,
        "ranks": views,
        "first": first,
        "mostAtOnce": MOST_AT_ONCE,
        "clocks": {str(f.window_rank): str(offset(f.window_rank)) for f in own if f.window_ns},
        "labels": list(texts.labels),
        "facts": list(texts.facts),
    }
    widget = Widget(
        "",
        _HERE / "timeline.js",
        data,
        " ".join(_notes(run, views, texts)),
        colours=[colour for *_, colour in texts.labels if colour],
        helpers=[
            _HERE / f"timeline_{part}.js" for part in ("model", "painter", "details", "input")
        ],
    )
    return Section("timeline", "Timeline", [widget, *_lines(run)])


def _lines(run: Profile) -> Iterator[Table]:
    if run.stored("samples").is_empty() or (timeline := run.memo(run_timeline)) is None:
        return
    rows = time_by_line(run, timeline.steps).with_columns(
        place=pl.format("{}:{}", pl.col("file").str.replace(r".*[/\\]", ""), "line"),
        path=pl.format("{}:{}", "file", "line"),
    )
    columns = [
        Column("place", "Line", whole="path"),
        Column("function", "Function"),
        Column("line_ns", "In the line", "ns"),
        Column("function_ns", "In the function", "ns"),
    ]
    note = (
        "Times a step, with all that the line calls. They are estimated from samples, so they "
        "differ a little from a finding's, which come from the trace."
    )
    if len(run.ranks) > 1:
        columns += [Column("rank", "Longest on rank", "id"), Column("rank_ns", "There", "ns")]
        note += " The first two are means over the ranks."
    claims = ("replay/host_code",)
    yield Table("Your code, by line", rows, columns, note, terminal_rows=0, evidence_for=claims)


def _budgets(held: Sequence[Held], first: Sequence[int | None], total: int) -> list[int]:
    weights = [_FIRST_WEIGHT if one.part.rank in first else 1 for one in held]
    return [total * weight // sum(weights) for weight in weights]


def _notes(run: Profile, views: Sequence[dict[str, Any]], texts: Texts) -> Iterator[str]:
    if run.is_sequential:
        yield "The file has no timestamps, so operations are laid end to end in each step."
    if len(views) > 1:
        yield "Clocks are aligned where collectives tie the ranks."
    cuts = {
        f"The page holds {len(views)} of {len(run.ranks):,} ranks, first those in findings.": (
            len(views) < len(run.ranks)
        ),
        "Short spans are merged into paler bars, which a search passes over. Fewest are merged in "
        "the findings' windows and in the typical and slowest steps.": any(
            view["merged"] for view in views
        ),
        f"Libraries' Python frames, and what is beyond {MOST_LANES} lanes a rank or {MOST_DEPTH} "
        "levels a lane, are left out.": any(view["hidden"] for view in views),
        "There is no room for some names and details.": texts.is_full,
    }
    yield from (note for note, applies in cuts.items() if applies)
    if any(cuts.values()):
        yield "`stallmap export --to perfetto` keeps every span."


def _telling_steps(run: Profile) -> list[int]:
    """A typical step and the slowest."""
    if (times := run.memo(step_times)) is None:
        return []
    order = times.steps.sort("duration_ns", "step")["step"]
    return list(dict.fromkeys([order[(len(order) - 1) // 2], order[-1]]))
