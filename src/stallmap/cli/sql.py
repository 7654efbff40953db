"""`stallmap sql`."""

from typing import Annotated

import typer

from stallmap.cli.inputs import Json, Loader, Paths, reads_profiles
from stallmap.cli.output import print_json


@reads_profiles
def command(
    loader: Loader,
    paths: Paths,
    query: Annotated[str, typer.Option("--query", "-q", metavar="QUERY", help="A SELECT query.")],
    as_json: Json = False,
) -> None:
    """Query the tables with SQL.

    Example: stallmap sql run/ -q "select op, sum(bytes) from collectives group by op"
    """
    from stallmap.api.query import sql
    from stallmap.report import terminal
    from stallmap.report.blocks import Column, Table

    profile = loader.load(paths)
    rows = sql(profile, query)
    if as_json:
        print_json(rows, profile.notices)
        return
    columns = [
        Column(name, name, "id" if dtype.is_numeric() else "text")
        for name, dtype in rows.schema.items()
    ]
    terminal.print_warnings(profile.notices)
    terminal.print_table(Table("", rows, columns, terminal_rows=1000))
