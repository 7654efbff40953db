"""What a reader returns for a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    import polars as pl

    from stallmap.model.errors import InputError
    from stallmap.model.notice import Notice
    from stallmap.model.tables.facts import Facts
    from stallmap.model.trace import RankSpans

APART_NS = 60 * 10**9
"""Recordings with this much time between them are of different jobs, or on a wrong clock."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The rows that one file gives to one run. A file that holds several runs gives several.

    Tables need only the columns that the format knows. The loader adds the rest, with `run` and
    `source`.
    """

    source: str
    format: str = ""
    """The loader sets it."""
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    facts: Facts = field(default_factory=lambda: cast("Facts", {}))
    """Rows for the `facts` table. Values are stored as text, and None is left out."""
    warnings: tuple[Notice | str, ...] = ()
    """The loader makes the file their place. One that many files may share needs a code."""
    skipped_records: int = 0
    job: str | None = None
    """Readings from one folder with the same `job` are one run. None is a run of its own."""
    companion: bool = False
    """It joins the run of its own file or else of the traces in its folder, if there is one."""
    rank: int | None = None
    """The rank that the file claims in each table that it fills. A second claim of one starts
    another run."""
    part: str | None = None
    """Tells apart the runs of one file, in their names."""
    run: str | None = None
    """The run's name, where the file states one. Empty for a reading that is part of no run."""
    period: tuple[int, int] | None = None
    """When its spans begin and end. The loader sets it."""
    ranks: tuple[RankSpans, ...] = ()
    """Spans that stay out of memory. The loader moves a `spans` table here."""


@dataclass(frozen=True)
class SourceSummary:
    """One input file, as reports list it."""

    path: str
    format: str
    skipped_records: int = 0


@dataclass(frozen=True)
class SkippedFile:
    """A file that was found and not analysed."""

    path: str
    reason: str
    failed: bool = False
    """True for a profile that could not be read, false for a file that is no profile."""

    @classmethod
    def of(cls, error: InputError) -> SkippedFile:
        return cls(error.path, str(error), failed=True)
