"""Find the slow operator of an input pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from stallmap.api.loading import Data, as_profile
from stallmap.api.result import Result
from stallmap.model.errors import UsageError
from stallmap.model.finding import Finding
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.model.units import listed
from stallmap.report.blocks import Section
from stallmap.topics.queues import findings as rules
from stallmap.topics.queues import section as report
from stallmap.topics.queues.analysis import Pipeline, Verdict, pipelines, verdicts
from stallmap.topics.queues.analysis.query import Filter, Query, answer, as_values, from_dictionary
from stallmap.topics.queues.analysis.resources import BatchTimes, CpuUse, batch_times, cpu_use
from stallmap.topics.queues.analysis.table import as_in_2025, look_up, operator_table
from stallmap.topics.queues.analysis.thresholds import Thresholds, check_rule, choose_thresholds

Filters = Mapping[str, object]
"""For each column, a value or a list of them."""


@dataclass(frozen=True, kw_only=True)
class PipelineResult:
    run: str
    rank: int | None
    verdict: Verdict | None
    """The default rule's answer, also when a threshold rule was asked for."""
    flagged: list[int] | None
    """The ids that the threshold rule picks, if one was asked for."""
    size: int
    """How many operators match, before paging."""
    operators: pl.DataFrame
    operator: dict[str, Any] | None
    batches: BatchTimes
    cpu: CpuUse


class QueuesResult(Result):
    """docs/queues.md lists the fields."""

    _KEYS = ("pipelines", "findings", "warnings")
    _SUBJECT = "Input pipeline"

    def __init__(
        self,
        profile: Profile,
        answers: Mapping[Pipeline, PipelineResult],
        findings: list[Finding],
        notices: list[Notice],
    ) -> None:
        super().__init__(profile, findings=findings, notices=notices)
        self._answers = answers
        self.pipelines = list(answers.values())

    def printed(self) -> list[Section]:
        answers = {
            pipeline: (each.operators, each.size, each.operator)
            for pipeline, each in self._answers.items()
        }
        return report.query_sections(self._inputs[0], answers)

    def _sections(self) -> list[Section]:
        return report.sections_for(self._inputs[0], list(self._answers))


def queues(
    data: Data,
    query: Mapping[str, Any] | None = None,
    *,
    rank: int | None = None,
    rule: int | None = None,
    thresholds: Sequence[float] | None = None,
    is_in: Filters | None = None,
    not_in: Filters | None = None,
    match: Filters | None = None,
    detail: bool = False,
    sort: str | None = None,
    ascending: bool = False,
    limit: int | None = None,
    page: int | None = None,
    operator: int | None = None,
) -> QueuesResult:
    """The bottleneck and operator table of each pipeline; docs/queues.md has the options.

    `query` is MindInsight's dictionary, in place of the options from `thresholds` to `page`.
    """
    tests = {"in": is_in, "not_in": not_in, "partial_match_str_in": match}
    asked = Query(
        filters=[
            Filter(column, test, as_values(values))
            for test, columns in tests.items()
            for column, values in (columns or {}).items()
        ],
        thresholds=thresholds,
        detail=detail,
        sort=sort,
        ascending=ascending,
        limit=limit,
        page=page,
    )
    notes: list[str] = []
    if query is not None:
        if asked != Query(filters=[]):
            raise UsageError("give the query as a dictionary or as options, not as both")
        asked, notes = from_dictionary(query)
    check_rule(2025 if rule is None else rule)
    # In the dictionary form, `rule` only says which revision reads the query.
    judged = asked.thresholds is not None or (rule is not None and query is None)
    levels = choose_thresholds(rule or 2025, asked.thresholds) if judged else None
    profile = as_profile(data)
    chosen = _choose(profile, rank)
    results = {each: _result(profile, each, asked, levels, rule, operator) for each in chosen}
    if levels is None:
        found = rules.findings_for(profile, chosen)
    else:
        picked = {each: result.flagged or [] for each, result in results.items()}
        found = rules.flagged_findings(profile, picked, levels)
        notes += [
            f"{each.name}: the {levels.rule} rule flags no operator, which does not mean that none "
            "is slow. The default rule needs no thresholds"
            for each, ids in picked.items()
            if not ids
        ]
    return QueuesResult(profile, results, found, [*rules.notices(profile), *map(Notice, notes)])


def _choose(profile: Profile, rank: int | None) -> list[Pipeline]:
    found = profile.memo(pipelines)
    if not found:
        causes = "".join(f"; {file.reason}" for file in profile.skipped if file.failed)
        raise UsageError(f"the input has no input-pipeline operators or batch records{causes}")
    chosen = [pipeline for pipeline in found if rank in (None, pipeline.rank)]
    if not chosen:
        ranks = sorted({pipeline.rank for pipeline in found if pipeline.rank is not None})
        raise UsageError(
            f"no pipeline has rank {rank}; the ranks are {listed(ranks, 10) or 'unknown'}"
        )
    return chosen


def _result(
    profile: Profile,
    pipeline: Pipeline,
    query: Query,
    levels: Thresholds | None,
    rule: int | None,
    operator: int | None,
) -> PipelineResult:
    table = operator_table(pipeline)
    table = as_in_2025(table) if rule == 2025 else table
    answered = answer(table, query, levels, match_case=rule == 2020)
    return PipelineResult(
        run=pipeline.run,
        rank=pipeline.rank,
        verdict=profile.memo(verdicts)[pipeline],
        flagged=answered.flagged,
        size=answered.size,
        operators=answered.rows,
        operator=None if operator is None else look_up(pipeline, table, operator),
        batches=batch_times(pipeline),
        cpu=cpu_use(pipeline),
    )
