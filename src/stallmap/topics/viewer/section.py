"""The zoomable timeline of a run's lanes, for any input with spans."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from stallmap.api.diagnosis import diagnose
from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.model.tables.spans import KINDS
from stallmap.model.trace import RankSpans
from stallmap.report.blocks import Section, Widget
from stallmap.report.runs import MOST_RUNS, section_per_run
from stallmap.timeline.run import run_timeline
from stallmap.timeline.steps import step_times
from stallmap.topics.viewer.analysis import MOST_DEPTH, MOST_LANES, Window, condense, lanes_of

MOST_BARS = 60_000
"""In a whole report. A bar takes about 30 bytes."""
MOST_RANKS = 4
MOST_STEPS = 2_000
MOST_ITERATIONS = 5_000
MOST_NAMES = 4_000


def sections(profile: Profile) -> list[Section]:
    runs = min(MOST_RUNS, len({part.run for part in profile.ranks}))
    if not runs:
        return []
    build = partial(_section, findings=diagnose(profile), budget=MOST_BARS // runs)
    return section_per_run(profile, lambda run: bool(run.ranks), build)


def _section(run: Profile, findings: Sequence[Finding], budget: int) -> Section:
    shown = [f for f in findings if f.run == run.runs[0] and f.window_ns]
    parts = _telling_ranks(run, shown)
    telling = _telling_steps(run)
    timeline = run.memo(run_timeline)
    offset = timeline.offset_of if timeline else lambda _: 0
    marks = [
        (f.window_ns[0] - offset(f.window_rank), f.window_ns[1] - offset(f.window_rank))
        for f in shown[:3]
        if f.window_ns
    ]
    views = [_view(run, p, offset(p.rank), marks, telling, budget // len(parts)) for p in parts]
    notes = ["Drag to pan; scroll with Ctrl held, or double-click, to zoom."]
    if run.is_sequential:
        notes.append("The file has no timestamps, so operations are laid end to end in each step.")
    if len(parts) < len(run.ranks):
        notes.append(
            f"{len(parts)} of {len(run.ranks):,} ranks are drawn: those in findings, the slowest "
            "and a typical one."
        )
    if len(parts) > 1:
        notes.append("Clocks are aligned where collectives tie the ranks.")
    if any(max(view["bars"]["count"], default=0) > 1 for view in views):
        notes.append(
            "Short spans are merged into paler bars, least in the findings' windows and in the "
            "typical and slowest steps."
        )
    if any(view["hidden"] for view in views):
        notes.append(f"At most {MOST_LANES} lanes a rank and {MOST_DEPTH} levels a lane are drawn.")
    if len(notes) > 2:
        notes.append("`stallmap export --to perfetto` keeps every span.")
    clocks = {str(f.window_rank): str(offset(f.window_rank)) for f in shown}
    data = {"kinds": KINDS, "ranks": views, "clocks": clocks}
    return Section(
        "timeline",
        "Timeline",
        [Widget("", Path(__file__).with_name("timeline.js"), data, " ".join(notes))],
    )


def _telling_ranks(run: Profile, findings: Sequence[Finding]) -> list[RankSpans]:
    parts = {part.rank: part for part in run.ranks}
    pace = run.steps.group_by("rank").agg(pl.col("duration_ns").mean()).sort("duration_ns", "rank")
    paced = [pace["rank"][-1], pace["rank"][pace.height // 2]] if pace.height else []
    wanted = dict.fromkeys([*(finding.rank for finding in findings[:2]), *paced, *parts])
    chosen = [parts[rank] for rank in wanted if rank in parts][:MOST_RANKS]
    # The lanes scroll, so a rank that is blamed comes first.
    blamed = {finding.rank for finding in findings[:2]}
    return sorted(chosen, key=lambda part: (part.rank not in blamed, part.rank or 0))


def _telling_steps(run: Profile) -> list[int]:
    """A typical step and the slowest."""
    if (times := run.memo(step_times)) is None:
        return []
    order = times.steps.sort("duration_ns", "step")["step"]
    return list(dict.fromkeys([order[(len(order) - 1) // 2], order[-1]]))


def _view(
    run: Profile, part: RankSpans, ahead: int, marks: list[Window], telling: list[int], budget: int
) -> dict[str, Any]:
    spans = part.load()
    origin: int = spans.select(pl.col("start_ns").min()).item()
    steps = _windows(spans, "step").head(MOST_STEPS)
    own = run.steps.filter(pl.col("rank").eq_missing(part.rank))
    steps = steps.join(own.select("step", "start_ns", "duration_ns"), on="step", how="left").select(
        "step",
        start=pl.min_horizontal("start", "start_ns"),
        end=pl.max_horizontal("end", pl.col("start_ns") + pl.col("duration_ns")),
    )
    iterations = _windows(spans, "step", "iteration").head(MOST_ITERATIONS)
    focus = steps.filter(pl.col("step").is_in(telling)).select("start", "end").rows()
    lanes = lanes_of(spans)
    bars = condense(spans, lanes, budget, [*((a + ahead, b + ahead) for a, b in marks), *focus])
    relative = pl.col("start", "end") - origin
    return {
        "rank": part.rank,
        # Nanoseconds since 1970 do not fit a JavaScript number.
        "origin": str(origin - ahead),
        "lanes": [
            {"name": _lane_name(lane, run.is_sequential), "levels": lane["levels"]}
            for lane in lanes.to_dicts()
        ],
        "steps": steps.sort("step").with_columns(relative).rows(),
        "iterations": iterations.with_columns(relative).rows(),
        "hidden": spans.height - int(bars["count"].sum()),
        **_bars(bars, origin),
    }


def _windows(spans: pl.DataFrame, *keys: str) -> pl.DataFrame:
    end = pl.col("start_ns") + pl.col("duration_ns")
    rows = spans.lazy().drop_nulls(keys).group_by(keys)
    return rows.agg(start=pl.col("start_ns").min(), end=end.max()).sort(keys).collect()


def _lane_name(lane: dict[str, Any], sequential: bool) -> str:
    name = units.shorten(lane["lane"] or "lane", 60)
    # A log without timestamps is about one device, and does not say which.
    return name if lane["device"] is None or sequential else f"GPU {lane['device']} {name}"


def _bars(bars: pl.DataFrame, origin: int) -> dict[str, Any]:
    """Columns, with each name and category stored once."""
    keys = ["name", "category"]
    names = (
        bars.drop_nulls("name")
        .group_by(keys, maintain_order=True)
        .agg(pl.col("duration_ns").sum())
        .sort("duration_ns", descending=True, maintain_order=True)
        .head(MOST_NAMES * bars.height // MOST_BARS + 300)
        .select(keys)
        .with_row_index("label")
    )
    bars = bars.join(names, on=keys, how="left", nulls_equal=True, maintain_order="left")
    start = pl.col("start_ns") - origin
    columns = bars.select(
        "row",
        "count",
        gap=start - start.shift(fill_value=0),
        duration="duration_ns",
        kind="kind",
        label=pl.col("label").cast(pl.Int32).fill_null(-1),
        busy=pl.when(pl.col("count") > 1).then("busy_ns").otherwise(0),
    )
    return {
        "bars": columns.to_dict(as_series=False),
        "labels": [
            [units.shorten(name, 200), units.shorten(category or "", 80)]
            for _, name, category in names.rows()
        ],
    }
