"""`stallmap export`."""

from typing import Annotated, Literal

import typer

from stallmap.cli.inputs import Loader, Paths, reads_profiles


@reads_profiles
def command(
    loader: Loader,
    paths: Paths,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="OUT", help="A folder for tables, or a file for Perfetto."
        ),
    ],
    to: Annotated[
        Literal["parquet", "csv", "perfetto"],
        typer.Option(help="A Parquet export is itself a valid PATH."),
    ] = "parquet",
) -> None:
    """Save the tables as Parquet or CSV, or the spans as one trace for Perfetto.

    Example: stallmap export ./traces --to parquet -o tables
    """
    from stallmap.api.exporting import export
    from stallmap.report.terminal import print_line, print_warnings

    profile = loader.load(paths)
    print_warnings(profile.notices)
    export(profile, output, to=to)
    print_line(f"Wrote {output}")
