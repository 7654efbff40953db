"""What a console log says besides its step times: mentions, timers, rates and time stamps."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from stallmap.topics.history.reader import clocks, dialects
from stallmap.topics.history.reader.dialects import NUMBER, TIMER_LINE
from stallmap.topics.history.reader.scan import LogFacts, keep

_TEXT, _ROW = pl.col("text"), pl.col("row")
_TIMER_LINES = 12
_LOOK_BACK = 3
"""A step line without a time stamp takes that of one of so many lines before it."""
_LONGEST_START_NS = 6 * 3600 * 10**9
"""An earlier date at the head of a log is that of something else, such as a build."""


def described(
    rows: pl.DataFrame, text: pl.Series, said: pl.DataFrame, every: int, late_line: bool
) -> pl.DataFrame:
    """One block's rows, and a last one without a step for what is said after them.

    Only one row in `every` gets timers and rates. With `late_line`, DeepSpeed prints a step's
    timers before the step's own line.
    """
    places = np.searchsorted(rows["line"].to_numpy(), said["line"].to_numpy())
    rows = rows.with_columns(row=pl.int_range(pl.len()))
    breaks = (pl.col("step").diff() < 0).fill_null(True)
    chosen = rows.filter((_ROW % every == 0) | breaks | breaks.shift(-1, fill_value=True))
    details = chosen.select("row", *_rates())
    if "end_ns" not in rows.columns:
        details = details.with_columns(end_ns=_stamps(text, chosen["line"]))
    rows = pl.concat([rows, pl.DataFrame({"row": [rows.height]})], how="diagonal")
    found = [details]
    if said.height:
        said = said.with_columns(row=places)
        is_timers = said["text"].str.contains(TIMER_LINE, literal=True)
        # After a thinned row come the timers of many steps, and the first are its own.
        nth = np.arange(said.height) - np.searchsorted(places, places)
        timers = said.filter(
            is_timers & pl.Series((places % every <= 1) & ((nth < _TIMER_LINES) | (every == 1)))
        )
        early = _TEXT.str.contains("log_dist", literal=True) & late_line
        timers = timers.with_columns(row=_ROW - 1 + early.cast(pl.Int64), early=early)
        found += [_timers(timers, every)] if timers.height else []
        found += [] if is_timers.all() else [_mentions(said.filter(~is_timers))]
    for more in found:
        rows = rows.join(more, on="row", how="left", maintain_order="left")
    return rows.drop("row", "line", "text")


def joined(blocks: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """What was said after a block's last step belongs to the next block's first."""
    flags = dict.fromkeys(dialects.MENTIONS, pl.Boolean)
    blank = pl.DataFrame(schema={**flags, "evaluation_ns": pl.Float64})
    rows = pl.concat([*blocks, blank], how="diagonal_relaxed", rechunk=True)
    return keep(rows, pl.col("step").is_not_null())


def opening(text: pl.Series, rows: pl.DataFrame, said: pl.DataFrame) -> LogFacts:
    """When the log begins, and what took longest before its first step."""
    first = rows["line"][0] if rows.height else len(text)
    head = text.head(first + 1).to_frame()
    stamps = head.select(stamp=clocks.any_stamp(_TEXT)).drop_nulls()
    stamp = pl.col("stamp")
    start = stamps.filter(stamp > stamp.last() - _LONGEST_START_NS).select(stamp.first()).item()
    lines = said.filter(pl.col("line") < first, _TEXT.str.starts_with(TIMER_LINE))["text"]
    timers = re.findall(rf"\| ([^|:]{{1,60}}): ({NUMBER})", "\n".join(lines))
    longest = max(((float(ms) * 1e6, name) for name, ms in timers), default=None)
    return {"log_start_ns": start, "log_setup": longest and f"{longest[0]:.0f} {longest[1]}"}


def _rates() -> list[pl.Expr]:
    found = []
    for name, (pattern, scale) in dialects.RATES.items():
        groups = _TEXT.str.extract_groups(pattern).struct.unnest()
        cells = pl.coalesce(groups).str.replace_all(",", "", literal=True)
        found.append((cells.cast(pl.Float64, strict=False) * scale).alias(name))
    return found


def _stamps(text: pl.Series, lines: pl.Series) -> pl.Series:
    at = lines.to_numpy().astype(np.int64)
    stamps = pl.repeat(None, len(at), dtype=pl.Int64, eager=True)
    for back in range(_LOOK_BACK + 1):
        if stamps.null_count():
            earlier = text.gather(np.maximum(at - back, 0)).to_frame()
            stamps = stamps.fill_null(earlier.select(clocks.stamp(_TEXT)).to_series())
    return stamps


def _mentions(said: pl.DataFrame) -> pl.DataFrame:
    """Hugging Face states how long an evaluation took, and MLPerf marks its two ends."""
    runtime = _TEXT.str.extract(f"""eval_runtime['"]: '?({NUMBER})""").cast(pl.Float64) * 1e9
    unix = _TEXT.str.extract('"time_ms": *([0-9]+)').cast(pl.Float64) * 1e6
    start, stop = (
        pl.when(_TEXT.str.contains(f'"eval_{end}"', literal=True)).then(unix)
        for end in ("start", "stop")
    )
    flags = {name: _TEXT.str.contains(pattern) for name, pattern in dialects.MENTIONS.items()}
    return (
        said.select("row", **flags, evaluation_ns=pl.coalesce(runtime, stop - start.forward_fill()))
        .group_by("row")
        .agg(pl.col(*flags).any(), pl.col("evaluation_ns").max())
    )


def _timers(lines: pl.DataFrame, every: int) -> pl.DataFrame:
    """A program's own timers count before those of DeepSpeed within it."""
    values = {
        name: _TEXT.str.extract(rf"\| {timer}: ({NUMBER})").cast(pl.Float64) * 1e6
        for name, timer in dialects.TIMERS.items()
    }
    return (
        lines.filter(_ROW % every == 0)
        .sort("early", maintain_order=True)
        .select("row", **values)
        .group_by("row")
        .agg(pl.all().drop_nulls().first())
    )
