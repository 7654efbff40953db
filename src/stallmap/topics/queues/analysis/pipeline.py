"""One rank's operator tree, with the gauges that were recorded beside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from stallmap.model import tables
from stallmap.model.profile import Profile
from stallmap.topics.queues import SIGNS
from stallmap.topics.queues.schema import children_by_id

# These show an input pipeline even where its operators are unknown.
_GAUGE = ("run", "rank", "name", "stage")
_READING = ("sample", "time_ns", "value")
_Gauges = dict[tuple[str, int | None], pl.DataFrame]
_NO_ROWS = tables.empty("counters").select(_READING)


@dataclass(frozen=True)
class Stage:
    id: int
    parent: int | None
    children: tuple[int, ...]
    name: str
    workers: int | None
    capacity: int | None
    usage: float | None
    """None without a measured queue."""
    stated_usage: float | None
    """As in the file, which may write 0 for an operator that has no queue."""
    interval_ns: int | None

    @property
    def label(self) -> str:
        return f"{self.name} {self.id}"


@dataclass(frozen=True, eq=False)
class Pipeline:
    run: str
    rank: int | None
    stages: Mapping[int, Stage]
    """Breadth-first from the operator that the consumer reads. Empty if only gauges are known."""
    gauges: Mapping[tuple[str, int | None], pl.DataFrame]
    """`counters` rows by name and stage."""

    @property
    def name(self) -> str:
        return f"{self.run}, rank {self.rank}" if self.rank else self.run

    @cached_property
    def root(self) -> Stage:
        return next(iter(self.stages.values()))

    @cached_property
    def has_queues(self) -> bool:
        return any(stage.usage is not None for stage in self.stages.values())

    def gauge(self, name: str, stage: int | None = None) -> pl.DataFrame:
        return self.gauges.get((name, stage), _NO_ROWS)

    def values(self, name: str, stage: int | None = None) -> pl.Series:
        return self.gauge(name, stage)["value"]

    def mean(self, name: str, stage: int | None = None) -> float | None:
        values = self.values(name, stage)
        return float(values.sum()) / len(values) if len(values) else None

    def inputs(self, reader: Stage | None) -> tuple[list[Stage], list[Stage]]:
        """The queues that an operator, or for None the consumer, takes its items from.

        Also the operators on the way to those queues, which have none of their own.
        """
        queued, inline = [], []
        waiting = [self.root.id] if reader is None else list(reversed(reader.children))
        while waiting:
            stage = self.stages[waiting.pop()]
            if stage.usage is None:
                inline.append(stage)
                waiting.extend(reversed(stage.children))
            else:
                queued.append(stage)
        return queued, inline


def pipelines(profile: Profile) -> list[Pipeline]:
    """One for each rank of each run."""
    stages, counters = profile.stored("stages"), profile.stored("counters")
    if counters["trial"].null_count() < counters.height:
        # These were taken while some other arrangement of the pipeline was on trial.
        counters = counters.filter(pl.col("trial").is_null())
    signs = _stretches(counters).filter(pl.col("name").is_in(SIGNS))
    owners = pl.concat(frame.select("run", "rank") for frame in (stages, signs))
    if owners.is_empty():
        return []
    trees = stages.partition_by("run", "rank", as_dict=True)
    gauges = _gauges(counters)
    return [
        Pipeline(run, rank, _tree(trees.get((run, rank))), gauges.get((run, rank), {}))
        for run, rank in owners.unique(maintain_order=True).iter_rows()
    ]


def _tree(rows: pl.DataFrame | None) -> dict[int, Stage]:
    if rows is None:
        return {}
    children = children_by_id(rows["id"].to_list(), rows["parent"].to_list())
    sized = pl.col("capacity").is_not_null()
    rows = rows.select(
        "id",
        "parent",
        "workers",
        "capacity",
        "interval_ns",
        name=pl.col("name").fill_null("operator"),
        usage=pl.when((pl.col("usage") > 0) | sized | ~sized.any()).then("usage"),
        stated_usage="usage",
    )
    by_id = {row["id"]: row for row in rows.iter_rows(named=True)}
    return {id_: Stage(children=tuple(own), **by_id[id_]) for id_, own in children.items()}


def _gauges(counters: pl.DataFrame) -> dict[tuple[str, int | None], _Gauges]:
    """By run and rank. A gauge's readings mostly lie together, and then need no copy."""
    stretches = _stretches(counters)
    if stretches.select(_GAUGE).is_duplicated().any():
        counters = counters.sort(_GAUGE, maintain_order=True)
        stretches = _stretches(counters)
    readings = counters.select(_READING)
    found: dict[tuple[str, int | None], _Gauges] = {}
    for run, rank, name, stage, start, length in stretches.iter_rows():
        rows = readings.slice(start, length).drop_nulls("value")
        found.setdefault((run, rank), {})[name, stage] = rows
    return found


def _stretches(counters: pl.DataFrame) -> pl.DataFrame:
    """Each unbroken stretch of one gauge's rows, with its `start` and `length`."""
    changes = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()) for key in _GAUGE)
    starts = counters.select(changes).to_series().arg_true().cast(pl.Int64)
    length = starts.shift(-1, fill_value=counters.height) - starts
    return counters.select(_GAUGE)[starts].with_columns(start=starts, length=length)
