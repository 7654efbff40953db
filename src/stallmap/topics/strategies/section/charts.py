"""Throughput against storage, thread scaling, and the race over epochs."""

from collections.abc import Iterator

import polars as pl

from stallmap.model import units
from stallmap.report.blocks import Axis, Chart, Series
from stallmap.topics.strategies.analysis import Ranking
from stallmap.topics.strategies.analysis.summary import settings_without
from stallmap.topics.strategies.section.tables import storage_unit

_MOST_POINTS = 2000
_MOST_LINES = 10
_THROUGHPUT = Axis("Samples/s")


def trade_off(ranking: Ranking) -> Iterator[Chart]:
    scale, suffix = storage_unit(ranking)
    rows = ranking.measured.with_columns(storage=pl.col("full_stored_bytes") / scale)
    sized = rows.filter(pl.col("storage") > 0)
    if sized.is_empty():
        return
    front = sized.filter("storage_front").sort("storage").head(_MOST_POINTS)
    first = sized["strategy"].unique(maintain_order=True).head(_MOST_LINES)
    shown = sized.head(_MOST_POINTS).with_columns(
        series=pl.when(pl.col("strategy").is_in(first.implode()))
        .then("strategy")
        .otherwise(pl.lit("other"))
    )
    x, y, labels = front["storage"], front["throughput_sps"], front["label"]
    series = [
        Series("On the front", x, y, "points", "other", labels, size=[1] * len(x), in_legend=False),
        Series("Pareto front", x, y, "step", "other", labels),
    ]
    series += [
        Series(
            points["series"][0],
            points["storage"],
            points["throughput_sps"],
            "points",
            hover=points["label"],
            error=points["throughput_std_sps"].fill_null(0),
        )
        for points in shown.sort("series").partition_by("series")
    ]
    ends = sized["storage"].sort().gather([0, -1])
    notes = ["Grey discs mark the front: nothing is both smaller and faster."]
    unsized = rows.filter("fully_online", pl.col("storage").is_null())
    if unsized.height:
        top = unsized.top_k(1, by="throughput_sps").row(0, named=True)
        series.append(Series(top["strategy"], ends, [top["throughput_sps"]] * 2, "dashed"))
        notes.append("Fully online is a line, because the size of its source is unknown.")
    if sized.height > shown.height:
        notes.append(f"The points are the best {shown.height:,} of {sized.height:,}.")
    wide_range = ends[1] > 20 * ends[0]
    yield Chart(
        "Throughput against storage",
        series,
        Axis(f"Storage ({suffix})", log=wide_range),
        _THROUGHPUT,
        note=" ".join(notes),
    )


def thread_scaling(ranking: Ranking) -> Iterator[Chart]:
    alike = settings_without("threads", "shards", "samples")
    samples = pl.col("samples")
    rows = (
        ranking.measured.drop_nulls("thread_speedup")
        .filter(samples == samples.max().over(alike), pl.col("threads") > 0)
        .unique([*alike, "threads"], keep="first", maintain_order=True)
        .with_columns(line=pl.col("label").str.replace_all(r", \d+ (thread|shard|sample)s?", ""))
    )
    lines = [line.sort("threads") for line in rows.partition_by(alike)]
    series = [
        Series(
            line["line"][0],
            line["threads"],
            line["throughput_sps"],
            "line+points",
            colour=line["strategy"][0],
            hover=[f"{speedup:.2f}× its fewest threads" for speedup in line["thread_speedup"]],
            error=line["throughput_std_sps"].fill_null(0),
        )
        for line in lines[:_MOST_LINES]
    ]
    note = "Each at the largest number of samples that has several thread counts."
    if len(lines) > _MOST_LINES:
        note += f" These are the best {_MOST_LINES} of {len(lines):,}."
    if series:
        yield Chart(
            "Thread scaling",
            sorted(series, key=lambda line: line.name),
            Axis("Threads", "count", log=True),
            _THROUGHPUT,
            note=note,
        )


def time_to_finish(ranking: Ranking) -> Iterator[Chart]:
    """Each strategy's best row. Where two lines cross, the longer preparation has paid off."""
    rows = (
        ranking.table.drop_nulls(["full_offline_ns", "first_epoch_ns"])
        .unique("strategy", keep="first", maintain_order=True)
        .head(_MOST_LINES)
    )
    if rows.height < 2:
        return
    last = ranking.goal.epochs or min(1000, max(10, 2 * (ranking.best["payoff_epoch"] or 0)))
    epochs = sorted({0, 1, *(round(last * part / 20) for part in range(21))})
    series = [
        Series(
            row["strategy"],
            epochs,
            [
                row["full_offline_ns"]
                + (row["first_epoch_ns"] + (epoch - 1) * row["full_online_ns"] if epoch else 0)
                for epoch in epochs
            ],
            "line",
            hover=[row["label"]] * len(epochs),
        )
        for row in rows.sort("strategy").to_dicts()
    ]
    yield Chart(
        f"Time to finish {units.counted(last, 'epoch')}",
        series,
        Axis("Epochs", "count"),
        Axis("Offline and online time", "ns"),
        note="Each strategy at its best settings. Where lines cross, preparing has paid off.",
    )
