"""CSV files and JSON lines with a step and a time, found by the names of their columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import msgspec
import polars as pl

from stallmap.io import long_logs, spreadsheets
from stallmap.io.delimited import DELIMITERS, Header, TextTable, split_line
from stallmap.io.source import Source
from stallmap.model.units import NS_PER
from stallmap.readers.base import Context
from stallmap.topics.history.reader import clocks
from stallmap.topics.history.reader.scan import Block, Scan, each_block, thinned

_NAMES = {
    "step": "global_step|current_steps|(?:train_|optimizer_)?step|iteration|iter(?:_num)?|steps",
    "own_ns": "(?:step|iter|iteration|batch)_?(?:time|duration|timing)|time_per_(?:step|iter)"
    "|end_to_end|dt|duration|step|iter",
    "elapsed_ns": "elapsed(?:_time)?|time_elapsed|runtime|(?:train|training|total)_time",
    "end_ns": "time_?stamp|wall_?(?:time|clock)|wall|date_?time|time|ts|seconds",
    "rank": "rank",
    "epoch": "epoch",
    "total": "total_steps|max_steps",
    "input_ns": "data_?(?:loader|loading|load|time)(?:_time)?|data",
    "forward_ns": "(?:fwd|forward)(?:_time)?",
    "backward_ns": "(?:bwd|backward)(?:_time)?",
    "optimizer_ns": "(?:opt|optim|optimizer)(?:_time)?",
    "mfu": "mfu",
    "tokens_per_s": "tokens_per_s(?:ec|econd)?|tok_s|tps",
    "evaluation": r"(?:eval|val|valid|validation)_\w+",
}
"""Each role's names, the best first. Those of times may end in a unit."""
_TIMES = ("own_ns", "elapsed_ns", "end_ns")
_UNIT = re.compile(r"(.*?)(?:_(?:in_)?(ns|us|ms|s)(?:ec|ecs|econds)?)?")
_TITLE_LINES = 20


@dataclass(frozen=True)
class Layout:
    roles: dict[str, tuple[str, str | None]]
    """For each role, its column and the unit that the name states."""
    header: Header | None
    """None for JSON lines."""


def roles_of(names: Iterable[str]) -> dict[str, tuple[str, str | None]]:
    found: dict[str, tuple[str, str | None]] = {}
    keys = {name: re.sub(r"[\W_]+", "_", name.lower()).strip("_") for name in names}
    for role, choices in _NAMES.items():
        for choice in re.split(r"\|(?![^(]*\))", choices):
            for name, key in keys.items():
                split = _UNIT.fullmatch(key) if role.endswith("_ns") else None
                stem, unit = split.groups() if split else (key, None)
                group = "" if role == "evaluation" else "(?:train_|trainer_|perf_|time_metrics_)?"
                bare = role != "step" and unit is None and stem in ("step", "iter", "data")
                if not bare and re.fullmatch(group + choice, stem):
                    found.setdefault(role, (name, unit))
        if not found:  # without a step, the rest does not matter
            break
    return found


def layout(source: Source) -> Layout | None:
    lines = spreadsheets.unwrapped(source.head[:65536]).split("\n")
    if sum(line.startswith(("{", " {")) for line in lines[:_TITLE_LINES]) > 1:
        options = [Layout(roles_of(key for line in lines[:200] for key in _keys(line)), None)]
    else:
        cut = [
            Header(index, delimiter, tuple(split_line(line, delimiter)))
            for index, line in enumerate(lines[:_TITLE_LINES])
            if re.search("(?i)step|iter", line) and "\0" not in line
            for delimiter in DELIMITERS
        ]
        options = [Layout(roles_of(one.names), one) for one in cut if len(one.names) > 1]
    named = (one for one in options if "step" in one.roles and one.roles.keys() & _TIMES)
    return next((one for one in named if _has_steps(one, lines[:200])), None)


def _has_steps(layout: Layout, lines: list[str]) -> bool:
    """Source code and prose have such words between commas too, but no numbers under them."""
    name, header = layout.roles["step"][0], layout.header
    if header is None:
        return sum(bool(re.search(rf'"{re.escape(name)}"\s*:\s*"?\d', line)) for line in lines) > 1
    place = header.names.index(name)
    rows = (split_line(line, header.delimiter) for line in lines[header.index + 1 :])
    cells = [row[place] for row in rows if len(row) == len(header.names) and row[place]]
    return sum(cell[0].isdigit() for cell in cells) > max(1, len(cells) / 2)


def _keys(line: str) -> list[str]:
    try:
        # Python writes NaN, which is no JSON.
        return list(msgspec.json.decode(re.sub("-?Infinity|NaN", "0", line), type=dict))
    except (msgspec.DecodeError, RecursionError):
        return []


def scan(source: Source, layout: Layout, context: Context) -> Scan:
    convert = partial(_scan_block, source.path, layout, context.options.unit)
    size = long_logs.BLOCK_BYTES // 4  # cells take several times the memory of their line
    parts = list(each_block(source, size, convert, context.progress))
    rows = pl.concat(
        [part.rows for part in parts if part.rows.height] or [parts[0].rows], how="diagonal"
    )
    damaged = sum(part.damaged for part in parts)
    name = "CSV" if layout.header else "JSON lines"
    return Scan(rows, {"log_dialect": name}, parts[0].averaged, None, damaged, parts[0].warnings)


def _scan_block(path: str, layout: Layout, unit: str | None, block: Block) -> Scan:
    text, numbers, count = _cells(path, layout, block)
    values = {role: numbers[role] for role in layout.roles if not role.endswith("_ns")}
    warnings = []
    for role, (name, stated) in layout.roles.items():
        if role.endswith("_ns"):
            values[role], guessed = _nanoseconds(text[role], numbers[role], role, stated or unit)
            if guessed and role == "own_ns":
                warnings.append(f"{name} is taken to be in seconds; if it is not, give --unit")
    rows = pl.DataFrame(values).with_columns(pl.col("^(step|total)$").cast(pl.Int64, strict=False))
    if "rank" in rows.columns:
        rows = rows.filter(pl.col("rank").eq_missing(pl.col("rank").min())).drop("rank")
    rows = _by_behaviour(rows)
    times = [name for name in _TIMES if name in rows.columns]
    if "evaluation" in rows.columns:  # it follows the step of its own row
        rows = rows.with_columns(pl.col("evaluation").is_not_null().shift(fill_value=False))
    if "mfu" in rows.columns:
        rows = rows.with_columns(
            pl.col("mfu") / pl.when(pl.col("mfu").max() > 1).then(100).otherwise(1)
        )
    if "end_ns" in rows.columns:
        rows = rows.with_columns(pl.col("end_ns").cast(pl.Int64, strict=False))
    rows = rows.drop_nulls(["step", *times[:1]]) if times else rows.clear().with_columns(own_ns=0.0)
    damaged = count - numbers["step"].count()
    return Scan(thinned(rows, block.share), {}, "own_ns" not in times, None, damaged, warnings)


def _cells(path: str, layout: Layout, block: Block) -> tuple[pl.DataFrame, pl.DataFrame, int]:
    """Each role as text and as numbers, and how many rows should have had a step."""
    lines = long_logs.lines_of(block.data)
    columns = {role: name for role, (name, _) in layout.roles.items()}
    if layout.header is None:
        text = lines.to_frame().select(
            pl.col("text")
            .str.extract(rf'"{pl.escape_regex(name)}"\s*:\s*("[^"]*"|[^\s,}}]+\s*[,}}])')
            .str.strip_chars('",} ')
            .alias(role)
            for role, name in columns.items()
        )
        cut = lines.str.contains(r"^\s*\{") & ~lines.str.contains(r"\}\s*,?\s*$")
        numbers = text.select(pl.all().cast(pl.Float64, strict=False).fill_nan(None))
        return text, numbers, numbers["step"].count() + int((cut & text["step"].is_null()).sum())
    first = layout.header.index + 2 if block.index == 0 else 0
    body = cast("Sequence[str]", lines.slice(first))
    if b'"' in block.data:
        body = spreadsheets.unwrapped("\n".join(body)).split("\n")
    table = TextTable(path, layout.header, body, range(first, first + len(body)))
    count = len(table)
    table.keep(table.widths >= (table.widths.median() or 0))  # a live file ends within a row
    for role in columns.keys() & {"elapsed_ns", "end_ns"}:
        table.require_exact(columns[role])
    text = pl.DataFrame({role: table.text(name) for role, name in columns.items()})
    numbers = pl.DataFrame(
        {role: table.number(name, strict=False) for role, name in columns.items()}
    )
    numbers = numbers.with_columns(step=table.integer(columns["step"], strict=False))
    return text, numbers, count


def _nanoseconds(
    text: pl.Series, numbers: pl.Series, role: str, unit: str | None
) -> tuple[pl.Series, bool]:
    """Also whether the unit is a guess."""
    if not numbers.count():
        cells = text.alias("text").to_frame()
        dates = cells.select(clocks.stamp(pl.col("text"))).to_series()
        amount, suffix = text.str.extract_groups(r"^([\d.]+) ?([num]?s)$").struct.unnest()
        scales = suffix.replace_strict(NS_PER, default=None).cast(pl.Float64)
        spans = cells.select(clocks.span(pl.col("text"))).to_series()
        spans = spans.fill_null(amount.cast(pl.Float64, strict=False) * scales)
        return (dates if dates.count() else spans), False
    if role == "end_ns":  # only one unit makes a date of this century
        usual = float(numbers.drop_nulls()[0])
        unit = next((u for u, ns in NS_PER.items() if 1e18 < usual * ns < 4e18), unit)
    return numbers * NS_PER[unit or "s"], unit is None


def _by_behaviour(rows: pl.DataFrame) -> pl.DataFrame:
    """A column named `time` or `elapsed` that does not rise is each step's own time."""
    for clock in ("elapsed_ns", "end_ns"):
        if clock in rows.columns and (rows[clock].diff() < 0).sum() > 0.2 * rows.height:
            rows = rows.drop(clock) if "own_ns" in rows.columns else rows.rename({clock: "own_ns"})
    return rows.drop(name for name in _TIMES if name in rows.columns and not rows[name].count())
