"""`results_*.xml`: every step's time, for each timer."""

import re

import polars as pl

from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.units import NS_PER, counted, duration
from stallmap.readers.base import Context
from stallmap.topics.timings.reader import markup, timers
from stallmap.topics.timings.reader.samples import LONGEST
from stallmap.topics.timings.reader.timers import IS_STEP, Config
from stallmap.topics.timings.reader.unit import TimerFacts, infer_unit

_DECIMALS = 4
_SIGNS = re.compile(
    r"<paradigm>|<obj_type>|<num_threads>|^<root>\s*(?:</root>\s*)?$|^<root\s*/>\s*$"
)
_IS_UPTIME = (pl.col("scope") == "net") & (pl.col("function") == "proj_post_event")
_KEY = ("scope", "object", "function")


def is_xml(head: str) -> bool:
    # The C++ that ANNarchy generates holds the same tags, and does not start with one.
    start = re.sub(r"^\s*(?:<\?xml[^>]*>\s*)?", "", head[:50_000])
    return start.startswith("<") and "<root" in start and _SIGNS.search(start) is not None


def read_config(source: Source) -> Config:
    if "<!ENTITY" in source.head:
        raise source.error("it declares XML entities, which are never expanded or fetched")
    found = {
        tag: match[1].strip().lower()
        for tag in ("paradigm", "num_threads", "rank")
        if (match := re.search(rf"<{tag}>([^<]{{1,200}})</{tag}>", source.head))
    }
    threads, rank = (found.get(tag, "") for tag in ("num_threads", "rank"))
    paradigm = found.get("paradigm") or None
    threaded = paradigm != "cuda" and re.fullmatch("[1-9][0-9]{0,5}", threads)
    ranked = re.fullmatch("[0-9]{1,6}", rank)
    return Config(paradigm, int(threads) if threaded else None, int(rank) if ranked else None)


def read_xml(source: Source, context: Context, config: Config, call_ns: float | None) -> Reading:
    """The reading has no rows if the file measures nothing. `call_ns` is its CSV's total time."""
    found = markup.scan(source, context.progress)
    lost = found.damaged + found.bad_samples
    warnings = _faults(found, config)
    if found.rows.select(_IS_UPTIME.all()).item():
        return Reading(source=source.path, warnings=tuple(warnings), skipped_records=lost)
    rows = _checked(found.rows)
    unit, reason = context.options.unit, "as given"
    if unit is None:
        unit, reason = infer_unit(rows, call_ns)
    scale = NS_PER[unit]
    rows, uptime = _without_uptime(rows)
    if uptime is not None:
        warnings.append(
            f"the network's proj_post_event timer is discarded: it holds the machine's uptime "
            f"({duration(uptime * scale)}), because ANNarchy never starts it"
        )
    rows = rows.select(
        *_KEY,
        "label",
        "test",
        reported_mean_ns=pl.col("mean") * scale,
        reported_std_ns=pl.col("std") * scale,
        samples_ns=pl.col("samples").list.eval(pl.element() * scale),
        resolution_ns=pl.lit(scale / 10**_DECIMALS),
    )
    return Reading(
        source=source.path,
        tables={"timings": timers.timings(rows, config, "step", unit)},
        facts=TimerFacts(unit_reason=reason, cut_off=None if found.closed else True),
        warnings=tuple(warnings),
        skipped_records=lost,
    )


def _faults(found: markup.Scan, config: Config) -> list[str]:
    unknown_threads = config.threads is None and config.paradigm != "cuda"
    checks = {
        "it has no closing tag, so the run was cut off; every whole dataset is read": (
            not found.closed
        ),
        f"{counted(found.damaged, 'dataset')} skipped as cut off or damaged": found.damaged,
        f"{counted(found.bad_samples, 'sample')} skipped as not a duration": found.bad_samples,
        "it states no thread count, so scaling leaves it out": unknown_threads,
    }
    return [warning for warning, holds in checks.items() if holds]


def _checked(rows: pl.DataFrame) -> pl.DataFrame:
    """With plain names, usable means, and test numbers."""
    for column in (*_KEY, "label"):
        escaped = rows[column].filter(rows[column].str.contains("&", literal=True)).unique()
        if len(escaped):
            plain = {name: markup.unescaped(name) for name in escaped}
            rows = rows.with_columns(pl.col(column).replace(plain))
    figures = pl.col("mean", "std")
    return rows.with_columns(
        pl.when(figures.is_between(0, LONGEST)).then(figures),
        test=timers.number_tests(rows.select(_KEY)),
    )


def _without_uptime(rows: pl.DataFrame) -> tuple[pl.DataFrame, float | None]:
    """A phase cannot outlast its step, so the timer is kept in a release that has mended it."""
    figures = rows.select(
        uptime=pl.col("samples").list.first().filter(_IS_UPTIME).median(),
        step=pl.col("samples").list.first().filter(IS_STEP).median(),
    )
    uptime, step = figures.row(0)
    if uptime is None or uptime <= (step or 0):
        return rows, None
    return rows.filter(~_IS_UPTIME), uptime
