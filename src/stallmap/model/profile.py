"""Everything that was read from a set of inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from html import escape
from typing import Any, TypeVar, cast

import msgspec
import numpy as np
import polars as pl

from stallmap.model import tables
from stallmap.model.columns import repeated_rows
from stallmap.model.errors import UsageError
from stallmap.model.notice import Notice
from stallmap.model.reading import SkippedFile, SourceSummary
from stallmap.model.stacks import Stacks
from stallmap.model.tables.facts import Facts
from stallmap.model.topic import named_parts
from stallmap.model.trace import RankSpans, Reducer, Trace
from stallmap.model.units import counted, listed

T = TypeVar("T")


class Profile:
    """Tables of Polars frames, with where they came from and what was wrong with the inputs.

    Make one with `stallmap.load`. The public surface is in docs/api.md; the other methods serve
    the analyses.
    """

    def __init__(
        self,
        stored: Mapping[str, pl.DataFrame] | None = None,
        ranks: Sequence[RankSpans] = (),
        *,
        sources: Sequence[SourceSummary] = (),
        notices: Sequence[Notice] = (),
        skipped: Sequence[SkippedFile] = (),
        keep_alive: object = None,
    ) -> None:
        self._keep_alive = keep_alive  # owns the files that `ranks` load from
        self._stored = dict(stored or {})
        self._memo: dict[object, Any] = {}
        self.ranks = tuple(ranks)
        self.sources = tuple(sources)
        self.notices = tuple(notices)
        self.warnings = tuple(map(str, notices))
        self.skipped = tuple(skipped)

    @property
    def spans(self) -> pl.DataFrame:
        """Every rank's spans at once. On a big job, `iter_spans` needs far less memory."""
        return self.table("spans")

    @property
    def steps(self) -> pl.DataFrame:
        return self.table("steps")

    @property
    def collectives(self) -> pl.DataFrame:
        return self.table("collectives")

    @property
    def ops(self) -> pl.DataFrame:
        return self.table("ops")

    @property
    def timings(self) -> pl.DataFrame:
        return self.table("timings")

    @property
    def stages(self) -> pl.DataFrame:
        return self.table("stages")

    @property
    def trials(self) -> pl.DataFrame:
        return self.table("trials")

    @property
    def counters(self) -> pl.DataFrame:
        return self.table("counters")

    @property
    def work(self) -> pl.DataFrame:
        return self.table("work")

    @property
    def samples(self) -> pl.DataFrame:
        return self.table("samples")

    @property
    def facts(self) -> pl.DataFrame:
        return self.table("facts")

    @property
    def runs(self) -> tuple[str, ...]:
        """The names of the runs."""
        return self.memo(Profile._run_names)

    def table(self, name: str) -> pl.DataFrame:
        """A table by name, with the rows that are derived from spans."""
        if name not in tables.SCHEMAS:
            raise UsageError(f"no table is named {name!r}; there are {', '.join(tables.SCHEMAS)}")
        if name == "spans":
            return pl.concat([plain_text(tables.empty("spans")), *self.iter_spans()])
        if (derived := self._derived(name)) is not None:
            return pl.concat([self.stored(name), tables.conform(name, derived)], how="diagonal")
        return self.stored(name)

    def stored(self, name: str) -> pl.DataFrame:
        """Only the rows that the files themselves hold. Not for `spans`."""
        if name == "timings":
            return tables.timings.unpack(self.timers())
        return self._stored[name] if name in self._stored else tables.empty(name)

    def holds(self, *names: str) -> bool:
        """Whether the files themselves have rows for any of these tables."""
        return any(self._stored[name].height for name in names if name in self._stored)

    def has_gauge(self, *names: str) -> bool:
        return self.holds("counters") and self.counters["name"].is_in(names).any()

    def timers(self, *, derived: bool = False) -> pl.DataFrame:
        """`timings` packed, with a row for each timer in each test."""
        parts = [self._stored.get("timings", tables.empty("timings"))]
        if derived and (more := self._derived("timings")) is not None:
            parts.append(more)
        return pl.concat(tables.timings.pack(part) for part in parts)

    def iter_spans(self) -> Iterator[pl.DataFrame]:
        """The `spans` table, one rank at a time."""
        for part in self.ranks:
            origin = {"run": pl.lit(part.run), "source": pl.lit(part.source)}
            yield plain_text(tables.conform("spans", part.load().with_columns(**origin)))

    def fact(self, name: str) -> str | None:
        """The first value of any fact, as text."""
        return next(iter(self.facts.filter(name=name)["value"]), None)

    @cached_property
    def stated(self) -> Facts:
        """The first value of each shared fact, in its type. Ask a profile of one run."""
        found: Facts = {}
        firsts = self.facts.unique("name", keep="first").select("name", "value")
        for name, value in firsts.iter_rows():
            with suppress(msgspec.ValidationError):  # an export can have been edited
                found |= msgspec.convert({name: value}, Facts, strict=False)
        return found

    @property
    def is_sequential(self) -> bool:
        """Whether a log without timestamps had its spans laid end to end. Ask of one run."""
        return self.stated.get("timeline") == "sequential"

    @property
    def has_timeline(self) -> bool:
        """Whether there are spans with their real times. Ask of one run."""
        return bool(self.ranks) and not self.is_sequential

    def only(self, run: str) -> "Profile":
        """The profile of one run."""
        if run not in self.runs:
            raise UsageError(f"no run is named {run!r}; there are {listed(self.runs, 10)}")
        return self if len(self.runs) == 1 else self.memo(Profile._split)[run]

    def each_run(self) -> Iterator[tuple[str, "Profile"]]:
        return ((run, self.only(run)) for run in self.runs)

    def trace(self, part: RankSpans) -> Trace:
        """Load one rank."""
        key = (part.run, part.rank)
        steps, collectives = (
            self.memo(Profile._by_rank)[name].get(key, tables.empty(name))
            for name in ("steps", "collectives")
        )
        return Trace(part.run, part.rank, part.load(), steps, collectives, part.reduced)

    def reduce(self, reducer: Reducer) -> dict[str, pl.DataFrame]:
        """Reduce every rank and stack the results, with `run` and `rank` in front."""
        if reducer.name is None:
            return self._reduce(reducer)
        if reducer.name not in self._memo:
            self._memo[reducer.name] = self._reduce(reducer)
        return cast(dict[str, pl.DataFrame], self._memo[reducer.name])

    def memo(self, analysis: Callable[["Profile"], T]) -> T:
        """`analysis(self)`, computed once, so that rules and report sections share the work."""
        if analysis not in self._memo:
            self._memo[analysis] = analysis(self)
        return cast(T, self._memo[analysis])

    def _owners(self) -> pl.DataFrame:
        rows = [(part.run, part.rank, part.source) for part in self.ranks]
        return pl.DataFrame(
            rows, {"run": pl.String, "rank": pl.Int32, "source": pl.String}, orient="row"
        )

    def _derived(self, table: str) -> pl.DataFrame | None:
        derive = named_parts("derived").get(table) if self.ranks else None
        if derive is None:
            return None
        rows: pl.DataFrame = self.memo(derive)
        keys = rows.select("run", "rank")
        owners = keys.join(
            self._owners(), keys.columns, "left", nulls_equal=True, maintain_order="left"
        )
        return rows.with_columns(owners["source"])

    def _reduce(self, reducer: Reducer) -> dict[str, pl.DataFrame]:
        if not self.ranks:
            spans = tables.empty("spans").drop(*tables.ORIGIN)
            blank = Trace("", None, spans, tables.empty("steps"), tables.empty("collectives"))
            owners = self._owners().drop("source")
            return {
                name: _owned(rows.clear(), owners) for name, rows in blank.reduce(reducer).items()
            }
        key = reducer.name or ""
        stacks = Stacks([p.reduced.get(key) or self.trace(p).reduce(reducer) for p in self.ranks])
        for place, part in enumerate(self.ranks if key else ()):
            part.reduced[key] = stacks[place]  # so that no row is held twice
        owners = self._owners().drop("source")
        return {
            name: _owned(rows, repeated_rows(owners, np.diff(stacks.edges[name])))
            for name, rows in stacks.frames.items()
        }

    def _run_names(self) -> tuple[str, ...]:
        # To take the column out would spell out a lone run's name for each row.
        distinct = pl.col("run").unique(maintain_order=True)
        names = [run for frame in self._stored.values() for run in frame.select(distinct)["run"]]
        return tuple(dict.fromkeys([*(part.run for part in self.ranks), *names]))

    def _by_rank(self) -> dict[str, dict[tuple[Any, ...], pl.DataFrame]]:
        return {
            name: self.stored(name).partition_by("run", "rank", as_dict=True)
            for name in ("steps", "collectives")
        }

    def _split(self) -> dict[str, "Profile"]:
        stored: dict[str, dict[str, pl.DataFrame]] = {run: {} for run in self.runs}
        for name, frame in self._stored.items():
            for (run,), rows in frame.partition_by("run", as_dict=True).items():
                stored[run][name] = rows
        ranks: dict[str, list[RankSpans]] = {run: [] for run in self.runs}
        for part in self.ranks:
            ranks[part.run].append(part)
        return {
            run: Profile(stored[run], ranks[run], keep_alive=self._keep_alive) for run in self.runs
        }

    def row_counts(self) -> dict[str, int]:
        counts = {"spans": sum(part.rows for part in self.ranks)}
        counts |= {name: frame.height for name, frame in self._stored.items()}
        counts["timings"] = int(self.timers()["samples_ns"].list.len().sum())
        return {name: rows for name, rows in counts.items() if rows}

    def __repr__(self) -> str:
        rows = ", ".join(f"{name}={count:,}" for name, count in self.row_counts().items())
        return f"<Profile of {counted(len(self.runs), 'run')}: {rows}>"

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{name}</td><td>{count:,}</td></tr>"
            for name, count in self.row_counts().items()
        )
        warnings = "".join(f"<li>{escape(warning)}</li>" for warning in self.warnings[:20])
        return (
            f"<div><b>Profile</b> of {escape(listed(self.runs))}"
            f"<table><tr><th>table</th><th>rows</th></tr>{rows}</table><ul>{warnings}</ul></div>"
        )


def plain_text(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with its dictionary-encoded columns as strings."""
    encoded = [name for name, dtype in frame.schema.items() if dtype in (pl.Categorical, pl.Enum)]
    return frame.with_columns(pl.col(encoded).cast(pl.String))


def _owned(rows: pl.DataFrame, owners: pl.DataFrame) -> pl.DataFrame:
    return owners.hstack(rows.drop(owners.columns, strict=False))
