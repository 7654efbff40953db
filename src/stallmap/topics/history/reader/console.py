"""Step lines in a job's console output, with the mentions and timers between them."""

import math
import re
from dataclasses import dataclass
from functools import partial

import polars as pl

from stallmap.io import long_logs
from stallmap.io.console import COLOUR
from stallmap.io.source import Source
from stallmap.model.units import NS_PER
from stallmap.readers.base import Context
from stallmap.topics.history.reader import clocks, dialects, surroundings
from stallmap.topics.history.reader.dialects import Dialect
from stallmap.topics.history.reader.scan import (
    LEAST_RECORDS,
    Block,
    Scan,
    each_block,
    quota_of,
    thinned,
)
from stallmap.topics.history.reader.skimming import skimmed

_TEXT = pl.col("text")
_PLAIN = _TEXT.str.replace_all(COLOUR, "")
_RANK = r"^ *[0-9]+: |\[(?:rank|default)[ :_-]?[0-9]+\]|\[[0-9]+,[0-9]+\]<|\([^()]*pid=[0-9]+"
_GROUP = re.compile(r"\(\?P<(\w+)>")
_LEAST_WEAK_RECORDS = 8
_SAMPLED_LINES = 3000
_DETAILED_RECORDS = 20_000


@dataclass(frozen=True)
class Layout:
    """A dialect, as one file uses it."""

    dialect: Dialect
    dated: bool = True
    label: str | None = None
    """That of the one rank to read, where several print each step."""
    samples_per_step: int = 1


def layouts(sample: bytes, candidates: tuple[Dialect, ...]) -> list[Layout]:
    """The first dialect that fits, or else all the weak ones that do."""
    lines, found = long_logs.lines_of(sample).to_frame().with_row_index("line"), []
    for dialect in candidates:
        if layout := _layout(dialect, lines):
            found.append(layout)
            if not dialect.weak:
                break
    return found


def _layout(dialect: Dialect, lines: pl.DataFrame) -> Layout | None:
    own = _with_keyword(lines, dialect)
    if own.height < LEAST_RECORDS:
        return None
    if own.height > _SAMPLED_LINES and dialect.keyword:
        runs = pl.int_range(pl.len()) // 100 % math.ceil(own.height / _SAMPLED_LINES)
        own = own.filter(runs == 0)
    own, batch = own.with_columns(_PLAIN), 1
    if dialect.samples_per_step:
        stated = lines["text"].str.extract(dialect.samples_per_step).cast(pl.Int32, strict=False)
        batch = next(iter(stated.drop_nulls()), 0)
    for dated in (True, False) if batch else ():
        rows = _rows(own, Layout(dialect, dated, samples_per_step=batch))
        rows = rows.filter(pl.col("bar").is_null()) if "bar" in rows.columns else rows
        steps, rises = rows["step"].n_unique(), rows["step"].diff().drop_nulls().sign()
        weak = steps < _LEAST_WEAK_RECORDS or (rises > 0).sum() < 2 * (rises < 0).sum()
        if steps >= LEAST_RECORDS and not (dialect.weak and weak):
            return Layout(dialect, dated, _one_rank(rows), batch)
    return None


def _one_rank(rows: pl.DataFrame) -> str | None:
    labelled = rows.select("step", label=_TEXT.str.extract(_RANK, 0)).drop_nulls()
    steps = labelled.group_by("label", maintain_order=True).agg(pl.col("step").n_unique())
    whole = steps.filter(pl.col("step") >= 0.9 * rows["step"].n_unique())
    return whole["label"][0] if steps.height > 1 and whole.height else None


def _with_keyword(lines: pl.DataFrame, dialect: Dialect) -> pl.DataFrame:
    return lines.filter(_TEXT.str.contains(dialect.keyword, literal=True))


def _groups(text: pl.Series, pattern: str) -> list[pl.Series]:
    if not (names := _GROUP.findall(pattern)):
        return [text.str.extract(pattern, 0).alias(pattern)]
    try:
        groups = text.str.extract_groups(pattern).struct.unnest()
    except pl.exceptions.ComputeError:  # a look-around, which only Python's expressions have
        matches = [found and found.groupdict() for found in map(re.compile(pattern).search, text)]
        return [pl.Series(name, [m and m[name] for m in matches], pl.String) for name in names]
    return [groups[name] for name in names]


def _rows(lines: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """The lines that report a step, with `line` and `text`."""
    dialect, text = layout.dialect, lines["text"]
    needed = [group for pattern in dialect.patterns for group in _groups(text, pattern)]
    optional = [group for pattern in dialect.optional for group in _groups(text, pattern)]
    found = lines.with_columns(*needed, *optional)
    checks = [pl.col("step").is_not_null()]
    for pattern in dialect.patterns:
        checks += [] if "(?P<" in pattern else [pl.col(pattern).is_not_null()]

    def number(name: str) -> pl.Expr:
        cells = pl.col(name) if dialect.keyword else pl.col(name).str.replace_all("[,_ ]", "")
        return cells.cast(pl.Float64, strict=False)

    if (group := next((name for name in dialects.TIME_GROUPS if name in found), None)) is None:
        time = (clocks.stamp if layout.dated else clocks.time_of_day)(_TEXT).alias("end_ns")
    else:
        column, unit = dialects.TIME_GROUPS[group]
        time = clocks.span(pl.col(group)) if group == "elapsed" else number(group) * NS_PER[unit]
        time = (time.cast(pl.Int64, strict=False) if column == "end_ns" else time).alias(column)
    counts = [pl.col(n).cast(pl.Int64, strict=False) for n in ("total", "epoch") if n in found]
    step = (number("step") / layout.samples_per_step).cast(pl.Int64, strict=False)
    rows = found.filter(checks).select("line", "text", step, time, *counts)
    rows = rows.drop_nulls(["step", time.meta.output_name()])
    if dialect.name != "tqdm":
        return rows
    other = pl.when(_TEXT.str.contains(dialects.EVALUATION_BAR)).then(pl.lit("evaluation"))
    return rows.remove(_TEXT.str.contains(dialects.NOT_TRAINING)).with_columns(bar=other)


def scan(source: Source, layout: Layout, context: Context) -> Scan:
    parts = list(
        each_block(source, long_logs.BLOCK_BYTES, partial(_scan_block, layout), context.progress)
    )
    rows = surroundings.joined([part.rows for part in parts])
    if not layout.dated:
        rows = rows.with_columns(clocks.past_midnights(pl.col("end_ns")))
    last = next((part.last_ns for part in reversed(parts) if part.last_ns), None)
    damaged = sum(part.damaged for part in parts)
    facts = parts[0].facts | {"log_dialect": layout.dialect.name, "log_omits": layout.dialect.omits}
    return Scan(rows, facts, layout.dialect.averaged, last, damaged)


def _stated(dialect: Dialect, clean: pl.Expr, lines: pl.DataFrame) -> pl.Series | None:
    for pattern in dialect.patterns:
        for unit in {"ms", "s"}.intersection(_GROUP.findall(pattern)):
            # Colours seldom come between a time and its label, and taking them out is slow.
            for text in (_TEXT, clean) if dialect.keyword else (clean,):
                groups = _groups(lines.select(text).to_series(), pattern)
                cells = next(group for group in groups if group.name == unit)
                if cells.count() > len(cells) / 2 or clean is _TEXT:
                    break
            return cells.cast(pl.Float64, strict=False) * NS_PER[unit]
    return None


def _scan_block(layout: Layout, block: Block) -> Scan:
    dialect = layout.dialect
    lines = long_logs.lines_of(block.data).to_frame().with_row_index("line")
    has_keyword = lines["text"].str.contains(dialect.keyword, literal=True)
    own = lines if has_keyword.all() else lines.filter(has_keyword)
    clean = _PLAIN if b"\x1b" in block.data else _TEXT
    if layout.label:
        leads = layout.label.endswith(": ")  # srun's, which any number could end with
        has = (
            _TEXT.str.starts_with(layout.label)
            if leads
            else _TEXT.str.contains(layout.label, literal=True)
        )
        own = own.filter(has) if own.select(has.any()).item() else own
    others = lines.filter(~has_keyword)

    def parse(some: pl.DataFrame) -> pl.DataFrame:
        return _rows(some.with_columns(clean), layout)

    unread = own.clear()
    if (stride := own.height // quota_of(block.share)) > 2:
        rows = skimmed(own, stride, parse, partial(_stated, dialect, clean))
    elif (rows := parse(own)).height < own.height:
        unread = own.join(rows, on="line", how="anti")
    rows, others = thinned(rows, block.share), pl.concat([others, unread])
    every = math.ceil(rows.height / max(16, _DETAILED_RECORDS * block.share)) or 1
    every = 1 if block.share == 1 else every
    said = others.filter(_TEXT.str.contains(dialects.WORTH_A_LOOK)).with_columns(clean).sort("line")
    detailed = surroundings.described(rows, lines["text"], said, every, dialect.name == "Megatron")
    facts = surroundings.opening(lines["text"], rows, said) if block.index == 0 else {}
    last = lines.tail(50).select(clocks.any_stamp(_TEXT).drop_nulls().last()).item()
    # A line that names a step as the dialect does, and lacks the rest, was cut or garbled.
    damaged = 0
    if dialect.keyword and not dialect.weak:
        damaged = unread.select(clean.str.contains(dialect.patterns[0]).sum()).item()
    return Scan(detailed, facts, last_ns=last, damaged=damaged)
