"""`stallmap queues`."""

from functools import partial
from typing import Annotated, Literal

import typer

from stallmap.cli.inputs import Json, Loader, Paths, reads_profiles
from stallmap.cli.output import Html, deliver
from stallmap.model.errors import UsageError

_table_option = partial(typer.Option, rich_help_panel="Operator table")
_VALUES = "COLUMN=A,B"


@reads_profiles
def command(
    loader: Loader,
    paths: Paths,
    rank: Annotated[int | None, typer.Option(metavar="N", help="Only this rank.")] = None,
    rule: Annotated[
        Literal["2020", "2025"] | None,
        typer.Option(help="Judge by MindInsight's threshold rule of that year."),
    ] = None,
    thresholds: Annotated[
        str | None, typer.Option(metavar="HIGH,LOW", help="That rule's thresholds on queue use.")
    ] = None,
    operator: Annotated[
        int | None,
        typer.Option(metavar="ID", help="Show an operator, its parent and the queue between."),
    ] = None,
    is_in: Annotated[
        list[str] | None, _table_option("--in", help="Keep these values.", metavar=_VALUES)
    ] = None,
    not_in: Annotated[
        list[str] | None, _table_option(help="Drop these values.", metavar=_VALUES)
    ] = None,
    match: Annotated[
        list[str] | None, _table_option(help="Keep cells that contain one.", metavar=_VALUES)
    ] = None,
    detail: Annotated[bool, _table_option("--detail", help="Add workers and samples.")] = False,
    sort: Annotated[str | None, _table_option(help="Largest first.", metavar="COLUMN")] = None,
    ascending: Annotated[bool, _table_option("--ascending", help="Smallest first.")] = False,
    limit: Annotated[int | None, _table_option(help="Rows on a page.", metavar="N", min=1)] = None,
    page: Annotated[
        int | None, _table_option(help="Which page, from 0.", metavar="N", min=0)
    ] = None,
    output: Html = None,
    as_json: Json = False,
) -> None:
    """Find the slow operator of an input pipeline.

    Example: stallmap queues profiler/ --sort output_queue_usage_rate --ascending
    """
    from stallmap.topics.queues.api import queues

    result = queues(
        loader.load(paths),
        rank=rank,
        rule=None if rule is None else int(rule),
        thresholds=None if thresholds is None else _pair(thresholds),
        is_in=_filters(is_in),
        not_in=_filters(not_in),
        match=_filters(match),
        detail=detail,
        sort=sort,
        ascending=ascending,
        limit=limit,
        page=page,
        operator=operator,
    )
    deliver(result, output, as_json)


def _pair(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise UsageError(f"--thresholds takes two numbers, as in 0.8,0.2, not {text!r}") from None


def _filters(options: list[str] | None) -> dict[str, list[str]]:
    """Values that are given for one column in several options add up."""
    columns: dict[str, list[str]] = {}
    for option in options or ():
        column, equals, values = option.partition("=")
        if not equals:
            raise UsageError(f"a filter is {_VALUES}, as in op_type=MapOp, not {option!r}")
        columns.setdefault(column.strip(), []).extend(value.strip() for value in values.split(","))
    return columns
