"""Join the files of one folder, several of which repeat each other, into one pipeline a device."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from stallmap.model.reading import Reading

_JOB = "mindspore"
# In each group, the first layout holds all that the later ones do.
_GROUPS = (("pipeline", "raw", "summary"), ("device_queue", "iterator"), ("cpu",), ("get_next",))


def combine(readings: Sequence[Reading]) -> list[Reading]:
    ranks = {reading.rank for reading in readings} - {None}
    # A renamed file has no rank, and belongs with the others if they leave no choice.
    only = ranks.pop() if len(ranks) == 1 else None
    devices: dict[int | None, list[Reading]] = {}
    for reading in readings:
        devices.setdefault(only if reading.rank is None else reading.rank, []).append(reading)
    return [
        _placed(reading, rank)
        for rank, files in sorted(devices.items(), key=lambda item: item[0] or 0)
        for reading in _with_queue_times(list(_without_repeats(files)))
    ]


def _without_repeats(files: Sequence[Reading]) -> Iterator[Reading]:
    """Repeats stay as sources without rows. A file of another recording becomes its own run."""
    for layouts in _GROUPS:
        group = [file for layout in layouts for file in files if file.part == layout]
        for index, file in enumerate(group):
            if index == 0:
                yield replace(file, job=_JOB)
            elif _repeats(file, group[0]):
                yield replace(file, job=_JOB, tables={})
            else:
                note = f"it does not match {group[0].source}, and is analysed as a separate run"
                yield replace(file, warnings=(*file.warnings, note))


def _repeats(file: Reading, best: Reading) -> bool:
    if "stages" not in file.tables:
        same = file.tables["counters"].equals(best.tables["counters"])
        return same or file.part != best.part
    pairs = file.tables["stages"].join(best.tables["stages"], on="id", how="left", suffix="_best")
    # The summary drops the `Op` from names, and rounds the mean before it divides.
    name, best_name = (pl.col(column).str.strip_suffix("Op") for column in ("name", "name_best"))
    close = ((pl.col("usage") - pl.col("usage_best")).abs() < 0.006).fill_null(True)
    return bool(pairs.select((name.eq_missing(best_name) & close).all()).item())


def _with_queue_times(files: list[Reading]) -> Iterator[Reading]:
    """Queues are sampled together with CPU use, and only that file has the times."""
    cpu = next((file for file in files if file.part == "cpu"), None)
    for file in files:
        if cpu is None or file.job is None or "stages" not in file.tables:
            yield file
            continue
        counters = file.tables["counters"].filter(pl.col("name") == "queue_size")
        times = cpu.tables["counters"].select("sample", "time_ns").drop_nulls().unique("sample")
        if abs(counters["sample"].n_unique() - times.height) <= 1:
            timed = counters.drop("time_ns").join(times, "sample", "left", maintain_order="left")
            counters = timed.select(counters.columns)
        yield replace(file, tables={**file.tables, "counters": counters})


def _placed(reading: Reading, rank: int | None) -> Reading:
    """The rank goes into the rows: as a claim, each file of a device would start a new run."""
    frames = {
        name: frame.with_columns(rank=pl.lit(rank, pl.Int32))
        for name, frame in reading.tables.items()
    }
    return replace(
        reading,
        tables=frames,
        rank=None,
        part=None,
        facts=reading.facts if "stages" in frames else {},
    )
