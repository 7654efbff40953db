"""Statistics, shares and scaling of repeated timers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from stallmap.api.loading import Data, as_profile
from stallmap.api.result import Result
from stallmap.model.errors import UsageError
from stallmap.model.profile import Profile
from stallmap.model.units import listed
from stallmap.report.blocks import Section
from stallmap.topics.timings import findings as rules
from stallmap.topics.timings import section as report
from stallmap.topics.timings.analysis import Analysis, Trim, analyse
from stallmap.topics.timings.analysis.selection import select
from stallmap.topics.timings.analysis.shares import TIMER
from stallmap.topics.timings.analysis.statistics import kept_mask, over_tests
from stallmap.topics.timings.section import tables

ROBUST_FACTOR = 3
Names = str | Sequence[str] | None
_FIGURES = ("samples", "mean_ns", "std_ns", "kept", "trimmed_mean_ns", "trimmed_std_ns")
_TABLES = ("configs", "timers", "tests", "samples", "phases", "objects", "parts")


class TimingsResult(Result):
    """docs/timings.md lists the tables and their columns."""

    _KEYS = (*_TABLES, "scaling", "findings", "warnings")
    _SUBJECT = "Timers"

    def __init__(
        self, profile: Profile, analysis: Analysis, chosen: pl.DataFrame | None, raw: bool
    ) -> None:
        found, notices = rules.findings_for(analysis), rules.notices_for(analysis)
        super().__init__(profile, findings=found, notices=notices)
        self._analysis, self._chosen, self._raw = analysis, chosen, raw
        self._tests = analysis.tests if chosen is None else chosen
        self.configs = analysis.configs
        self.timers = over_tests(self._tests)
        self.phases = analysis.phases
        self.objects = analysis.objects
        self.parts = analysis.parts
        self.scaling = analysis.scaling

    @cached_property
    def tests(self) -> pl.DataFrame:
        samples = pl.col("samples_ns").list
        order = {"min_ns": samples.min(), "median_ns": samples.median(), "max_ns": samples.max()}
        return self._tests.select(*TIMER, "test", *_FIGURES, **order)

    @cached_property
    def samples(self) -> pl.DataFrame | None:
        if not self._raw:
            return None
        trim = self._analysis.trim
        outlier = None if trim is None else pl.Series(~kept_mask(self._tests, trim))
        return (
            self._tests.select(
                *TIMER, "test", sample=pl.int_ranges("samples"), duration_ns="samples_ns"
            )
            .explode("sample", "duration_ns")
            .with_columns(outlier=pl.lit(outlier, pl.Boolean))
        )

    def printed(self) -> list[Section]:
        section = report.section(self._analysis, self._chosen, draw=False)
        raw = [] if self.samples is None else [tables.samples(self.samples)]
        return [replace(section, blocks=[*section.blocks, *raw])]

    def _sections(self) -> list[Section]:
        return [report.section(self._analysis, self._chosen)]


def timings(
    data: Data,
    *,
    config: Names = None,
    test: int | Sequence[int] | None = None,
    scope: Names = None,
    object: Names = None,
    function: Names = None,
    trim: float | None = None,
    robust: bool = False,
    raw: bool = False,
) -> TimingsResult:
    """Each timer's mean and deviation in each test, the shares of a step, and scaling.

    `config` and `test` narrow everything. `scope`, `object` and `function` narrow `timers`, `tests`
    and `samples`. `trim` keeps the samples within so many deviations of the mean or, if `robust`,
    of the median. `raw` fills `samples`.
    """
    factor = ROBUST_FACTOR if robust and trim is None else trim
    rule = None if factor is None else Trim(factor, robust)
    profile = as_profile(data)
    timers = select(_timers(profile), {"config": _many(config), "test": _many(test)})
    analysis = analyse(timers, profile.facts, rule)
    named = {"scope": _many(scope), "object": _many(object), "function": _many(function)}
    chosen = select(analysis.tests, named) if any(named.values()) else None
    return TimingsResult(profile, analysis, chosen, raw)


def _timers(profile: Profile) -> pl.DataFrame:
    timers = profile.timers(derived=True)
    if timers.is_empty():
        causes = "".join(f"; {file.reason}" for file in profile.skipped if file.failed)
        files = listed(source.path for source in profile.sources)
        raise UsageError(f"there are no repeated timers and no steps in {files}{causes}")
    return timers


def _many(values: int | str | Sequence[int | str] | None) -> list[int | str]:
    if values is None:
        return []
    return [values] if isinstance(values, int | str) else list(values)
