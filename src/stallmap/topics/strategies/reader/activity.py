"""The machine-activity table, into `counters`."""

import polars as pl

from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.topics.strategies.layout import GAUGES, SETTINGS_FACT, TRAFFIC
from stallmap.topics.strategies.reader import cells

_REQUIRED = ("rel_time_s", *TRAFFIC, "run", "sample_count", "shard_count", "thread_count", "ueid")


def read_activity(source: Source) -> Reading:
    table, cut = cells.whole_rows(source, _REQUIRED)
    if not len(table):
        # PRESTO's analysis needs this file, so it is also written where nothing was sampled.
        return Reading(source=source.path, warnings=cut, skipped_records=len(cut))
    time_ns = cells.amount(table, "rel_time_s", 1e9)
    table.reject("rel_time_s", time_ns.is_null(), "is not a number")
    settings = cells.settings(table)
    moments = (
        settings.with_columns(
            sample_count=cells.count(table, "sample_count", 1), run=cells.count(table, "run")
        )
        .select(time_ns=time_ns, trial=cells.trial_id(pl.col("run")))
        .with_columns(sample=pl.int_range(pl.len()).over("trial"))
    )
    counters = pl.concat(
        moments.with_columns(
            name=pl.lit(gauge.name),
            value=table.number(column) * gauge.scale,
            unit=pl.lit(gauge.unit),
        )
        for column, gauge in GAUGES.items()
        if table.has(column)
    )
    facts = settings.unique("ueid", maintain_order=True).select(
        name=pl.lit(SETTINGS_FACT), value=pl.struct(pl.all()).struct.json_encode()
    )
    return Reading(
        source=source.path,
        tables={"counters": counters.filter(pl.col("value").is_finite()), "facts": facts},
        facts=cells.layout(table),
        warnings=cut,
        skipped_records=len(cut),
    )
