"""ANNarchy 5 writes an XML and a CSV of one run, and either may be the one worth reading."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from stallmap.model.reading import Reading
from stallmap.model.tables.timings import COARSE, ERASED
from stallmap.model.units import duration
from stallmap.topics.timings.reader.timers import IS_STEP


def total_ns(reading: Reading) -> float:
    """The time of all the steps."""
    steps = reading.tables["timings"].filter(IS_STEP)
    return float(steps["samples_ns"].list.sum().sum())


def pair(xml: Reading, csv: Reading | None) -> list[Reading]:
    """The two files as one run. A file whose rows the other makes needless stays as a source."""
    job = f"annarchy {xml.source}"
    if "timings" not in xml.tables:
        assert csv is not None
        note = f"it holds no measurements, so {csv.source} is used"
        return [_noted(xml, note, job), replace(csv, job=job)]
    rows = xml.tables["timings"]
    tick, step = rows["resolution_ns"][0], _mean_step(rows)
    rounding = f"it rounds every time to {duration(tick)}"
    if csv is None or not _same_recording(xml, csv, tick):
        if step >= COARSE * tick:
            return [xml]
        effect = "erases nearly all of them" if step < ERASED * tick else "blurs the short ones"
        missing = "The profile_net*.csv that ANNarchy writes beside it has them in full"
        return [_noted(xml, f"{rounding}, which {effect}. {missing}, and is missing", None)]
    if step >= COARSE * tick:
        return [replace(xml, job=job), replace(csv, job=job, tables={}, facts={})]
    if step < ERASED * tick:
        note = f"{rounding}, which erases nearly all of them, so {csv.source} is used"
        return [replace(_noted(xml, note, job), tables={}, facts={}), replace(csv, job=job)]
    calls = csv.tables["timings"].with_columns(config=pl.col("config") + " csv")
    note = f"{rounding}, which blurs the short ones, so findings come from {csv.source}"
    return [_noted(xml, note, job), replace(csv, job=job, tables={"timings": calls})]


def combine(readings: Sequence[Reading]) -> list[Reading]:
    """A CSV comes twice if it was named, and also found beside its XML. Ranks share a job."""
    kept: dict[str, Reading] = {}
    for reading in readings:
        if reading.source not in kept or reading.job is not None:
            kept[reading.source] = reading
    return [_ranked(reading) for reading in kept.values()]


def _ranked(reading: Reading) -> Reading:
    rows = reading.tables.get("timings")
    if rows is None or reading.job is not None or rows["rank"].null_count() == rows.height:
        return reading
    return replace(reading, job=f"annarchy {rows['threads'][0]} threads", rank=rows["rank"][0])


def _mean_step(rows: pl.DataFrame) -> float:
    mean = pl.col("reported_mean_ns").fill_null(pl.col("samples_ns").list.first())
    step = rows.select(pl.coalesce(mean.filter(IS_STEP).mean(), mean.max())).item()
    return float(step)


def _same_recording(xml: Reading, csv: Reading, tick: float) -> bool:
    """A CSV can be left over from an earlier run in the folder."""
    own, other = (
        set(reading.tables["timings"].filter(pl.col("scope") != "net")["object"].unique())
        for reading in (xml, csv)
    )
    cut = xml.facts.get("cut_off") or csv.facts.get("cut_off")
    slack = tick * int(xml.tables["timings"].filter(IS_STEP)["samples_ns"].list.len().sum())
    steps, calls = total_ns(xml), total_ns(csv)
    # The CSV scales a call's last 1,000 steps up to the whole call, so totals agree only roughly.
    agree = steps - slack <= 3 * calls and (bool(cut) or calls <= 3 * (steps + slack))
    return bool(own & other or not own) and bool(agree)


def _noted(reading: Reading, warning: str, job: str | None) -> Reading:
    return replace(reading, warnings=(*reading.warnings, warning), job=job)
