"""Rank preprocessing strategies, and save their trials for PRESTO's notebooks."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from stallmap.api.loading import Data, PathLike, as_profile
from stallmap.api.outputs import refuse_inputs
from stallmap.api.result import Result
from stallmap.model.errors import UsageError
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.model.units import listed
from stallmap.report.blocks import Section
from stallmap.topics.strategies.analysis import DataSet, Goal, Ranking, Study, find_studies
from stallmap.topics.strategies.analysis.studies import one_study, without_copies
from stallmap.topics.strategies.findings import recommendation
from stallmap.topics.strategies.sample_folder import SampleFolder, measure_samples
from stallmap.topics.strategies.section import section
from stallmap.topics.strategies.writer import write_presto

# What the analysis keeps for itself, and no user should come to rely on.
_PRIVATE = ("score_low", "score_high", "first_epoch_ns", "offline_min_ns", "offline_max_ns")


class Strategies(Result):
    """The measured strategies, best first."""

    def __init__(
        self, profile: Profile, rankings: dict[str, Ranking], warnings: Sequence[str]
    ) -> None:
        found = [recommendation(ranking, run) for run, ranking in rankings.items()]
        super().__init__(profile, findings=found, notices=map(Notice, warnings))
        self._rankings = rankings
        parts = (r.table.with_columns(run=pl.lit(run)) for run, r in rankings.items())
        self.table = (
            pl.concat(parts).drop(_PRIVATE).sort("score", descending=True, maintain_order=True)
        )

    @property
    def best(self) -> dict[str, Any]:
        """The first row of `table`."""
        return self.table.row(0, named=True)

    def _sections(self) -> list[Section]:
        return [section(ranking, run) for run, ranking in self._rankings.items()]

    def save_presto(self, folder: PathLike, prefix: str | None = None) -> list[str]:
        """Write every input's trials and activity as PRESTO's two files, and return their paths."""
        (profile,) = self._inputs
        return write_presto(
            os.fspath(folder),
            without_copies(profile.trials),
            without_copies(profile.counters),
            prefix=prefix,
            facts=profile.facts,
            check=partial(refuse_inputs, profile),
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.findings[0].title}>"


def strategies(
    data: Data,
    *,
    weights: str | Sequence[float] = (0, 0, 1),
    max_storage: str | float | None = None,
    max_offline: str | float | None = None,
    epochs: int | None = None,
    dataset_gb: float | None = None,
    sample_kb: float | None = None,
    sample_dir: PathLike | None = None,
    sample_limit: int | None = None,
    together: bool = False,
) -> Strategies:
    """Rank the strategies by the weights of offline time, storage and throughput.

    Limits are text such as `500GB` and `2h`, or numbers of bytes and seconds. Files that measured
    different pipelines or data are ranked apart, unless `together` is set.
    """
    goal = Goal.of(weights, max_storage, max_offline, epochs)
    _check_sizes(dataset_gb, sample_kb, sample_dir, sample_limit)
    profile = as_profile(data)
    if profile.trials.is_empty():
        raise UsageError(
            f"there are no trials of strategies in {listed(s.path for s in profile.sources)}; "
            "give PRESTO's run table (cum-df) or the results of `stallmap tune`"
        )
    folder = None if sample_dir is None else measure_samples(os.fspath(sample_dir), sample_limit)
    studies = [one_study(profile)] if together else find_studies(profile, across_folders=True)
    warnings: list[str] = []
    if len(studies) > 1:
        warnings.append(
            f"{listed(study.runs[0] for study in studies)} measured different pipelines or data, "
            "so each is ranked on its own; --together ranks them as one"
        )
    rankings: dict[str, Ranking] = {}
    unmet: list[str] = []
    for study in studies:
        data_set = _data_set(study, dataset_gb, sample_kb, folder)
        try:
            rankings[study.runs[0]] = ranking = study.rank(goal, data_set)
            warnings += ranking.warnings
        except UsageError as error:
            unmet.append(f"{study.runs[0]}: {error}" if len(studies) > 1 else str(error))
    if not rankings:
        raise UsageError(unmet[0])
    return Strategies(profile, rankings, [*warnings, *unmet])


def _check_sizes(
    dataset_gb: float | None, sample_kb: float | None, folder: object, limit: int | None
) -> None:
    for flag, size in (("--dataset-gb", dataset_gb), ("--sample-kb", sample_kb)):
        if size is not None and not (math.isfinite(size) and 1e-9 <= size <= 1e12):
            raise UsageError(f"{flag} must be a size above 0 and up to 1e12, not {size:g}")
    if sample_kb is not None and folder is not None:
        raise UsageError("give --sample-kb or --sample-dir, not both")
    if limit is not None and folder is None:
        raise UsageError("--sample-limit needs --sample-dir")
    if limit is not None and limit < 1:
        raise UsageError(f"--sample-limit must be at least 1, not {limit}")


def _data_set(
    study: Study, dataset_gb: float | None, sample_kb: float | None, folder: SampleFolder | None
) -> DataSet:
    """What the user says, and otherwise what the inputs do."""
    samples, size = study.data_set.samples, study.data_set.sample_bytes
    if sample_kb is not None:
        size = sample_kb * 1e3
    if folder is not None:
        size = folder.mean_bytes
        # With fewer files than a trial read, it can only be an extract of the data set.
        if samples is None and folder.files >= max(study.trials["samples"]):
            samples = folder.files
    if dataset_gb is None:
        return DataSet(samples, size)
    if size is None:
        raise UsageError("--dataset-gb needs the size of a sample: add --sample-kb or --sample-dir")
    if dataset_gb * 1e9 < size:
        raise UsageError(
            f"--dataset-gb {dataset_gb:g} is less than one sample of {size / 1e3:g} kB"
        )
    return DataSet(dataset_gb * 1e9 / size, size)
