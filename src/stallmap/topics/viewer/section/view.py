"""One rank as the columns that the timeline's script reads."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.model.trace import RankSpans
from stallmap.report.kernel_names import brief_name
from stallmap.report.logged_names import with_logged_names
from stallmap.timeline.span_arrays import NONE, SpanArrays, spans_of
from stallmap.topics.viewer.analysis.bars import (
    STACK,
    Window,
    condense,
    lanes_of,
    with_stacks_apart,
)
from stallmap.topics.viewer.analysis.facts import Fact, collectives_of, facts_of, source_lines
from stallmap.topics.viewer.analysis.samples import LIBRARY, OWN, sampled_spans

MOST_STEPS = 2_000
MOST_ITERATIONS = 5_000
_LONGEST_NAME = 4_000
_NAMED_BY = ("name", "category", "op", "on_device")


class Texts:
    """Each name and fact of a run once, until the room for them is spent. Then it is `NONE`."""

    def __init__(self, room: int) -> None:
        self.labels: dict[tuple[str, ...], int] = {}
        """A name on a bar, the whole name if it is another, the category, and what colours it."""
        self.facts: dict[tuple[str, ...], int] = {}
        self._room = {"labels": room, "facts": room}

    @property
    def is_full(self) -> bool:
        return min(self._room.values()) <= 0

    def label(self, label: tuple[str, str, str, str]) -> int:
        return self._number("labels", self.labels, label)

    def fact(self, fact: Fact) -> int:
        return self._number("facts", self.facts, fact)

    def _number(self, sort: str, known: dict[tuple[str, ...], int], texts: tuple[str, ...]) -> int:
        if texts not in known and self._room[sort] > 0:
            self._room[sort] -= sum(len(text) + 3 for text in texts)
            known[texts] = len(known)
        return known.get(texts, NONE)


def rank_view(
    run: Profile,
    part: RankSpans,
    ahead: int,
    marks: Sequence[Window],
    telling: Sequence[int],
    budget: int,
    texts: Texts,
) -> dict[str, Any]:
    """Its clock is `ahead` of the one that `marks` are on. They and `telling` steps get detail."""
    spans = spans_of(run, part)
    drawn, sampled = sampled_spans(run, part.rank, with_stacks_apart(spans))
    spans = spans if drawn is spans.frame else SpanArrays(drawn)
    frame, origin = spans.frame, int(spans.start.min()) if len(spans) else 0
    own = run.steps.filter(pl.col("rank").eq_missing(part.rank))
    steps = _windows(frame, "step").head(MOST_STEPS)
    steps = steps.join(own.select("step", "start_ns", "duration_ns"), on="step", how="left").select(
        "step",
        start=pl.min_horizontal("start", "start_ns"),
        end=pl.max_horizontal("end", pl.col("start_ns") + pl.col("duration_ns")),
    )
    iterations = _windows(frame, "step", "iteration").head(MOST_ITERATIONS)
    focus = steps.filter(pl.col("step").is_in(telling)).select("start", "end").rows()
    lanes = lanes_of(frame)
    bars = condense(spans, lanes, budget, [*((a + ahead, b + ahead) for a, b in marks), *focus])
    relative, placed = (
        pl.col("start", "end") - origin,
        bars.with_columns(pl.col("start_ns") - origin),
    )
    return {
        "rank": part.rank,
        # Nanoseconds since 1970 do not fit a JavaScript number.
        "origin": str(origin - ahead),
        "length": int(spans.end.max(initial=origin)) - origin,
        "lanes": [
            {
                "name": _lane_name(lane, run.is_sequential),
                "levels": lane["levels"],
                "host": lane["device"] is None,
                "thread": (lane["lane"] or "").removeprefix(STACK),
                "stack": (lane["lane"] or "").startswith(STACK),
            }
            for lane in lanes.to_dicts()
        ],
        "steps": steps.sort("step").with_columns(relative).rows(),
        "iterations": iterations.with_columns(relative).rows(),
        "merged": bool((bars["count"] > 1).any()),
        "hidden": part.rows + len(sampled) - int(bars["count"].sum()),
        **_bars(run, part.rank, spans, placed, sampled, texts),
    }


def _windows(spans: pl.DataFrame, *keys: str) -> pl.DataFrame:
    end = pl.col("start_ns") + pl.col("duration_ns")
    spans = spans if spans[keys[-1]].count() else spans.clear()
    rows = spans.lazy().drop_nulls(keys).group_by(keys)
    return rows.agg(start=pl.col("start_ns").min(), end=end.max()).sort(keys).collect()


def _lane_name(lane: dict[str, Any], sequential: bool) -> str:
    name = units.shorten(lane["lane"] or "lane", 60).strip()
    if lane["waits"]:
        return f"waits of {name}"
    # A log without timestamps is about one device, and does not say which.
    return name if lane["device"] is None or sequential else f"GPU {lane['device']} {name}"


def _bars(
    run: Profile,
    rank: int | None,
    spans: SpanArrays,
    bars: pl.DataFrame,
    sampled: Mapping[int, list[Fact]],
    texts: Texts,
) -> dict[str, Any]:
    places = np.flatnonzero(bars["span"].is_not_null().to_numpy())
    rows = bars["span"].drop_nulls().to_numpy()
    collectives = collectives_of(run, rank)
    whole = (
        spans.frame[rows]
        .with_columns(bar=pl.Series(places), on_device=pl.col("device").is_not_null())
        .join(
            collectives.select("op", "meeting", id="span_id"), "id", "left", maintain_order="left"
        )
    )
    if run.is_sequential:
        whole = with_logged_names(whole, collectives)
    bar_of = np.full(len(spans) + 1, NONE, np.int32)
    bar_of[rows] = places

    def column(values: Any, otherwise: int = NONE) -> list[int]:
        filled = np.full(bars.height, otherwise)
        filled[places] = values
        return list(filled.tolist())

    def link(targets: Any) -> list[int]:
        """How many bars further on the other end is. It is 0 where the page does not hold it."""
        return column(np.where(bar_of[targets] == NONE, 0, bar_of[targets] - places), 0)

    is_sampled = whole["id"].is_in(list(sampled))
    lines = np.full(len(rows), NONE)
    for at, line in source_lines(run, rank, spans, rows).items():
        lines[at] = texts.fact(line)
    of_samples = (
        (bar, fact)
        for bar, own in whole.filter(is_sampled).select("bar", "id").rows()
        for fact in sampled[own]
    )
    facts: dict[int, list[int]] = {}
    for bar, fact in chain(of_samples, facts_of(run, rank, whole, collectives)):
        if (number := texts.fact(fact)) != NONE:
            facts.setdefault(bar, []).append(number)
    start = pl.col("start_ns")
    columns = bars.select(
        "row",
        "count",
        "kind",
        gap=start - start.shift(fill_value=0),
        duration="duration_ns",
        busy=pl.when(pl.col("count") > 1).then("busy_ns").otherwise(0),
    ).to_dict(as_series=False)
    columns |= {
        "label": column(_labels(whole, texts, run.is_sequential)),
        "line": column(np.where(is_sampled, NONE, lines)),
        "parent": link(spans.parent[rows]),
        "call": link(spans.rows_of(whole["launch_id"])),
    }
    meetings = dict(whole.drop_nulls("meeting").select("bar", "meeting").iter_rows())
    return {"bars": columns, "facts": facts, "meetings": meetings}


def _labels(whole: pl.DataFrame, texts: Texts, sequential: bool) -> Any:
    """The names that take the most time get their room first."""
    names = whole.group_by(_NAMED_BY, maintain_order=True).agg(pl.col("duration_ns").sum())
    names = names.sort("duration_ns", descending=True, maintain_order=True).select(_NAMED_BY)
    numbers = [texts.label(_label(*row, sequential)) for row in names.iter_rows()]  # type: ignore[call-arg]
    names = names.with_columns(label=pl.Series(numbers, dtype=pl.Int32))
    joined = whole.join(names, _NAMED_BY, "left", nulls_equal=True, maintain_order="left")
    return joined["label"].to_numpy()


def _label(
    name: str | None, category: str | None, op: str | None, on_device: bool, sequential: bool
) -> tuple[str, str, str, str]:
    name = units.shorten(name or "unnamed", _LONGEST_NAME)
    category = units.shorten(category or "", 80)
    if sequential:
        return name, "", "", op or ""
    if category in (OWN, LIBRARY):
        brief = name if category == OWN else ".".join(name.replace(".<locals>", "").split(".")[-2:])
        return brief, name * (name != brief), "", category
    brief = brief_name(name) if on_device else units.shorten(name, 120)
    return brief, name * (name != brief), category, ""
