"""Filter, judge, count, sort and page the operator table, in that order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import polars as pl

from stallmap.model.errors import UsageError
from stallmap.topics.queues.analysis import table as operator_table
from stallmap.topics.queues.analysis.thresholds import Thresholds, flagged

_TESTS = ("in", "not_in", "partial_match_str_in")
_PAGE_ROWS = 10


@dataclass(frozen=True)
class Filter:
    column: str
    test: str
    values: Sequence[object]


@dataclass(frozen=True, kw_only=True)
class Query:
    filters: Sequence[Filter] = ()
    thresholds: Sequence[float] | None = None
    detail: bool = False
    sort: str | None = None
    ascending: bool = False
    limit: int | None = None
    page: int | None = None

    def __post_init__(self) -> None:
        for column in [*(each.column for each in self.filters), *filter(None, [self.sort])]:
            if column not in operator_table.SCHEMA:
                raise UsageError(_unknown_column(column))
        if self.sort and operator_table.SCHEMA[self.sort] == pl.List:
            raise UsageError(f"{self.sort} holds lists, so the table cannot be sorted by it")
        if (self.limit is not None and self.limit < 1) or (self.page or 0) < 0:
            raise UsageError("the limit is at least 1, and pages count from 0")


@dataclass(frozen=True)
class Answer:
    rows: pl.DataFrame
    size: int
    """The count before paging."""
    flagged: list[int] | None


class _Sort(msgspec.Struct, forbid_unknown_fields=True):
    name: str | None = None
    type: Literal["ascending", "descending"] = "descending"


class _Group(msgspec.Struct, forbid_unknown_fields=True):
    limit: int | None = None
    offset: int | None = None


class _Conditions(msgspec.Struct):
    filter_condition: dict[str, Any] | None = None
    sort_condition: _Sort | None = None
    group_condition: _Group | None = None


def from_dictionary(form: Mapping[str, Any]) -> tuple[Query, list[str]]:
    """MindInsight's form of a query, and a warning for each part that it silently passes over."""
    try:
        conditions = msgspec.convert(form, _Conditions)
        wanted = dict(conditions.filter_condition or {})
        thresholds = wanted.pop("threshold", None) or None
        detail = bool(wanted.pop("is_display_op_detail", False))
        columns = msgspec.convert(wanted, dict[str, dict[str, Any]])
    except msgspec.ValidationError as error:
        raise UsageError(f"the query is not in MindInsight's form: {error}") from error
    unknown = [column for column in columns if column not in operator_table.SCHEMA]
    filters = [
        Filter(column, test, as_values(values))
        for column, tests in columns.items()
        if column not in unknown
        for test, values in tests.items()
    ]
    warnings = [f"{_unknown_column(column)}. Its filter is ignored" for column in unknown]
    warnings += [
        f"the filter {each.test!r} matches nothing; the filters are {', '.join(_TESTS)}"
        for each in filters
        if each.test not in _TESTS
    ]
    sort, group = conditions.sort_condition or _Sort(), conditions.group_condition or _Group()
    query = Query(
        filters=filters,
        thresholds=thresholds,
        detail=detail,
        sort=sort.name,
        ascending=sort.type == "ascending",
        limit=group.limit,
        page=group.offset,
    )
    return query, warnings


def as_values(values: object) -> Sequence[object]:
    return list(values) if isinstance(values, list | tuple | set | range) else [values]


def answer(
    table: pl.DataFrame, query: Query, thresholds: Thresholds | None, match_case: bool
) -> Answer:
    rows = table
    for each in query.filters:
        cells = rows[each.column].to_list()
        passed = [_passes(cell, each, match_case) for cell in cells]
        rows = rows.filter(pl.Series(passed, dtype=pl.Boolean))
    picked = None
    if thresholds is not None:
        picked = flagged(table, rows["op_id"].to_list(), thresholds)
        order = pl.DataFrame({"op_id": picked}, schema={"op_id": pl.Int64})
        rows = order.join(rows, on="op_id", maintain_order="left")
    size = rows.height
    if query.sort:
        falling = not query.ascending
        rows = rows.sort(query.sort, descending=falling, nulls_last=falling, maintain_order=True)
    if query.limit is not None or query.page is not None:
        limit = query.limit or _PAGE_ROWS
        rows = rows.slice(min(size, limit * (query.page or 0)), min(size, limit))
    return Answer(rows if query.detail else rows.drop(operator_table.DETAIL), size, picked)


def _passes(cell: object, test: Filter, match_case: bool) -> bool:
    if test.test == "partial_match_str_in":
        fold = str if match_case else str.casefold
        return cell is not None and any(fold(str(part)) in fold(str(cell)) for part in test.values)
    found = any(_equal(cell, value) for value in test.values)
    return {"in": found, "not_in": not found}.get(test.test, False)


def _equal(cell: object, value: object) -> bool:
    """Values from a command line are text, also for a column of numbers."""
    if isinstance(value, str) and not isinstance(cell, str):
        try:
            return bool(cell == msgspec.json.decode(value))
        except msgspec.DecodeError:
            return False
    return cell == value


def _unknown_column(column: str) -> str:
    return f"no column is named {column!r}; there are {', '.join(operator_table.SCHEMA)}"
