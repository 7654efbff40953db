"""The ranking, and the effects of compression, caching and threads."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from stallmap.model import units
from stallmap.report.blocks import Column, Table
from stallmap.report.columns import filled
from stallmap.topics.strategies.analysis import Ranking, wording
from stallmap.topics.strategies.analysis.summary import settings_without

_LABEL = Column("label", "Strategy")
_SPEED = Column("throughput_sps", "Samples/s", "number")


def storage_unit(ranking: Ranking) -> tuple[float, str]:
    """One unit for all rows, so that sizes can be compared at a glance."""
    sizes = ranking.measured["full_stored_bytes"].drop_nulls().to_list()
    return wording.storage_unit(min(max(sizes, default=0), 1e9))


def ranked(ranking: Ranking) -> Iterator[Table]:
    """A strategy's other settings would crowd out the other strategies, so they come apart."""
    every = _every_row(ranking)
    runner_up = pl.col("label").is_in(ranking.rivals["label"].head(1).to_list())
    leading = every.frame.filter(pl.col("strategy").is_first_distinct() | runner_up)
    if leading.height == every.frame.height:
        yield every
        return
    note = f"Each strategy at its best settings, and the runner-up. {every.note}"
    yield replace(every, frame=leading, note=note)
    yield replace(every, title="Every setting", note="", terminal_rows=10)


def _every_row(ranking: Ranking) -> Table:
    scale, suffix = storage_unit(ranking)
    rows = ranking.table.with_columns(
        pl.col("score").round(3),
        storage=pl.col("full_stored_bytes") / scale,
        offline=pl.when(~pl.col("fully_online")).then("full_offline_ns"),
        spread=pl.col("throughput_std_sps") / pl.col("throughput_sps"),
        notes=pl.concat_str(
            pl.when("pareto").then(pl.lit("front")),
            pl.when("too_close").then(pl.lit("too close to call")),
            separator=", ",
            ignore_nulls=True,
        ),
    )
    columns = [
        _LABEL,
        Column("score", "Score", "number"),
        _SPEED,
        Column("spread", "±", "share"),
        Column("storage", f"Storage ({suffix})", "number"),
        Column("offline", "Offline", "ns"),
        Column("full_online_ns", "Epoch", "ns")
        if ranking.goal.epochs is None
        else Column("total_ns", units.counted(ranking.goal.epochs, "epoch"), "ns"),
        Column("payoff_epoch", "Payoff epoch", "count"),
        Column("notes", "Notes"),
    ]
    weights = ",".join(f"{weight:g}" for weight in ranking.goal.weights)
    notes = [f"Weights {weights} (offline, storage, throughput). Costs are for {ranking.scope}."]
    if rows["spread"].count():
        notes.append("± is the standard deviation of the repeats.")
    if rows["payoff_epoch"].count():
        notes.append("Payoff is against the fastest fully online row.")
    notes.append("Nothing beats a row on the front in all three measures.")
    if left := ranking.measured.height - rows.height:
        notes.append(f"The limits leave out {units.counted(left, 'row')}.")
    return Table("Ranking", rows, filled(rows, columns), " ".join(notes), terminal_rows=15)


def compression(ranking: Ranking) -> Table:
    rows = ranking.measured.drop_nulls("compression_speedup").sort("label")
    columns = [
        _LABEL,
        Column("space_saving", "Space saved", "share"),
        Column("compression_speedup", "Throughput", "ratio"),
        Column("compression_offline_ratio", "Offline time", "ratio"),
    ]
    return Table("Compression", rows, columns, "Against the same settings, uncompressed.")


def caching(ranking: Ranking) -> Table:
    cached = pl.col("application_cache")
    rows = (
        ranking.measured.with_columns(speedup=pl.coalesce("warm_speedup", "application_speedup"))
        .drop_nulls("speedup")
        .with_columns(
            cache=pl.when(cached).then(pl.lit("application")).otherwise(pl.lit("page")),
            cached_sps=pl.when(cached).then("throughput_sps").otherwise("warm_throughput_sps"),
        )
        .with_columns(cold_sps=pl.col("cached_sps") / pl.col("speedup"))
    )
    columns = [
        _LABEL,
        Column("cache", "Cache"),
        Column("cold_sps", "Cold samples/s", "number"),
        Column("cached_sps", "Cached samples/s", "number"),
        Column("speedup", "Speed-up", "ratio"),
    ]
    return Table("Caching", rows, columns, "A cache helps only while the data fits in memory.")


def threads(ranking: Ranking) -> Table:
    """For each strategy, its fastest thread count at the largest sample count."""
    alike = settings_without("threads", "shards", "samples")
    samples = pl.col("samples")
    rows = (
        ranking.measured.filter(pl.col("threads") > pl.col("base_threads"))
        .filter(samples == samples.max().over(alike))
        .sort("thread_speedup", descending=True, maintain_order=True)
        .unique(alike, keep="first", maintain_order=True)
        .with_columns(
            efficiency=pl.col("thread_speedup") * pl.col("base_threads") / pl.col("threads")
        )
    )
    columns = [
        _LABEL,
        _SPEED,
        Column("base_threads", "From threads", "count"),
        Column("thread_speedup", "Speed-up", "ratio"),
        Column("efficiency", "Efficiency", "share"),
    ]
    return Table("Threads", rows, columns, "Each strategy's best thread count, against its fewest.")
