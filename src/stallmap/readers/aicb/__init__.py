"""AICB communication logs, and workloads, which are the same rows without times.

Rows are one rank's operations in order, without timestamps, so spans are laid end to end inside
their step. docs/formats/aicb.md describes the format.
"""

from collections.abc import Sequence

import polars as pl

from stallmap.io.console import without_launcher
from stallmap.io.source import Source
from stallmap.io.text import split_lines
from stallmap.model.reading import Reading
from stallmap.model.tables import SCHEMAS
from stallmap.model.tables.facts import Facts
from stallmap.model.units import counted
from stallmap.readers.aicb.rows import COMPUTATION, MARKER, Section, locate_header, sections
from stallmap.readers.base import Context

_IS_MARKER = pl.col("op") == MARKER
_IS_COMPUTATION = pl.col("op") == COMPUTATION
_LONGEST_NS = 2.0**62


class _Facts(Facts, total=False):
    pipeline_stage: int | None
    computations: int


def sniff(source: Source) -> bool:
    return locate_header(split_lines(without_launcher(source.head[:65536]))[:100]) is not None


def read(source: Source, context: Context) -> list[Reading]:
    text = source.table_text()
    # A launcher labels every line, so a clean start spares a pass over the whole log.
    labelled = without_launcher(source.head) != source.head
    found = list(sections(source.path, split_lines(without_launcher(text) if labelled else text)))
    _refuse_unusable(source, found)
    ranks = {section.rank for section in found}
    # Stages of one pipeline have distinct ranks. Anything else is logs pasted one after another.
    one_job = len(found) == 1 or (len(ranks) == len(found) and None not in ranks)
    return [
        _reading(source, section, None if one_job else str(number))
        for number, section in enumerate(found, 1)
    ]


def _refuse_unusable(source: Source, found: Sequence[Section]) -> None:
    good = sum(section.rows.filter(~_IS_MARKER).height for section in found)
    bad = [row for section in found for row in section.skipped.iter_rows()]
    if len(bad) > good:
        line, cause = bad[0]
        raise source.error(f"{cause}; {counted(len(bad), 'row')} in all cannot be read", line)
    if not good:
        raise source.error("it has an AICB header but no operations")


def _reading(source: Source, section: Section, part: str | None) -> Reading:
    rows = _with_steps(section.rows).with_columns(rank=pl.lit(section.rank, pl.Int32))
    took = pl.col("duration_ns").cast(pl.Float64) * pl.col("count")
    if rows.select(took.sum()).item() > _LONGEST_NS:
        raise source.error("its times add up to more than a century")
    timed = rows["duration_ns"].is_not_null().any()
    periods = _periods(rows)
    work = _laid_end_to_end(rows.filter(~_IS_MARKER), periods)
    steps = periods.filter(pl.col("step").is_not_null()).select(
        "rank", "step", start_ns=pl.when(timed).then("start_ns"), duration_ns="wall_ns"
    )
    collectives = work.filter(~_IS_COMPUTATION).rename({"id": "span_id"})
    tables = {
        "steps": steps,
        "collectives": collectives.select(*(c for c in SCHEMAS["collectives"] if c in collectives)),
    }
    if timed:
        tables["spans"] = _spans(work, section.stage)
    cut_off = rows.is_empty() or rows["op"][-1] != MARKER
    setup = periods.filter(pl.col("step").is_null())["wall_ns"]
    return Reading(
        source=source.path,
        tables=tables,
        facts=_Facts(
            timeline="sequential",
            setup_ns=setup[0] if len(setup) else None,
            pipeline_stage=section.stage,
            computations=work.filter(_IS_COMPUTATION).height,
        ),
        warnings=_warnings(section, rows, cut_off),
        skipped_records=section.skipped.height,
        job=source.path if part is None else None,
        rank=section.rank,
        part=part,
    )


def _warnings(section: Section, rows: pl.DataFrame, cut_off: bool) -> tuple[str, ...]:
    warnings = []
    if section.skipped.height:
        line, cause = section.skipped.row(0)
        warnings.append(
            f"skipped {counted(section.skipped.height, 'row')}; the first is line {line}: {cause}"
        )
    untimed = rows.filter(~_IS_MARKER, pl.col("duration_ns").is_null())["line"]
    if len(untimed) and rows["duration_ns"].is_not_null().any():
        warnings.append(
            f"total times leave out {counted(len(untimed), 'row')} without a time; "
            f"the first is line {untimed[0]}"
        )
    if cut_off:
        where = f"after line {rows['line'][-1]}" if rows.height else "after a header"
        warnings.append(
            f"it is cut off {where}, with no closing {MARKER}: "
            "the last rows are counted, but their step has no length"
        )
    return tuple(warnings)


def _with_steps(rows: pl.DataFrame) -> pl.DataFrame:
    """Number each row's period (0 is set-up), step and micro-batch iteration."""
    if (rows["op"] == MARKER).any():
        period = _IS_MARKER.cum_sum() - _IS_MARKER.cast(pl.Int64)
    else:
        period = (~pl.col("label").str.contains(r"^init\b").fill_null(False)).cum_max()
    # Megatron opens each micro-batch with two broadcasts.
    broadcasts = (pl.col("op") == "broadcast").cum_sum().over("period").cast(pl.Int64)
    training = pl.col("period") > 0
    return rows.with_columns(period=period.cast(pl.Int64)).with_columns(
        step=pl.when(training).then(pl.col("period") - 1),
        iteration=pl.when(training).then((broadcasts - 1).clip(0) // 2),
        busy_ns=pl.when(~_IS_MARKER).then(pl.col("duration_ns") * pl.col("count")),
    )


def _periods(rows: pl.DataFrame) -> pl.DataFrame:
    """A marker's time is its period's wall time, which already includes the rows before it."""
    periods = rows.group_by("period", maintain_order=True).agg(
        pl.col("rank", "step").first(),
        wall_ns=pl.col("duration_ns").filter(_IS_MARKER).first(),
        busy_ns=pl.col("busy_ns").sum(),
    )
    length = pl.max_horizontal("wall_ns", "busy_ns")
    return periods.with_columns(start_ns=length.cum_sum() - length)


def _laid_end_to_end(work: pl.DataFrame, periods: pl.DataFrame) -> pl.DataFrame:
    busy = pl.col("busy_ns").fill_null(0)
    starts = periods.select("period", "start_ns")
    return work.join(starts, on="period", how="left", maintain_order="left").with_columns(
        start_ns=pl.col("start_ns") + (busy.cum_sum() - busy).over("period"),
        id=pl.when(pl.col("busy_ns").is_not_null()).then(pl.int_range(pl.len())),
    )


def _spans(work: pl.DataFrame, stage: int | None) -> pl.DataFrame:
    def either(computation: pl.Expr, collective: pl.Expr) -> pl.Expr:
        return pl.when(_IS_COMPUTATION).then(computation).otherwise(collective)

    return work.filter(pl.col("id").is_not_null()).select(
        "id",
        "rank",
        "start_ns",
        "step",
        "iteration",
        duration_ns="busy_ns",
        device=pl.lit(0),
        depth=pl.lit(0),
        stage=pl.lit(stage),
        kind=either(pl.lit("compute"), pl.lit("comm")),
        lane=either(pl.col("op"), pl.col("group_name").fill_null("no group")),
        name=pl.coalesce("label", "op"),
        category=either(
            pl.concat_str("op", "shapes", separator=" ", ignore_nulls=True), pl.col("op")
        ),
        bytes=either(pl.lit(None), pl.col("bytes")),
    )
