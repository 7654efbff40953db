"""`stallmap compare`."""

from typing import Annotated

import typer

from stallmap.cli.inputs import Json, Loader, reads_profiles
from stallmap.cli.output import Html, print_analysis, print_json, print_written, write_page
from stallmap.model.errors import UsageError


@reads_profiles
def command(
    loader: Loader,
    before: Annotated[str, typer.Argument(help="A profile, or a folder of repeated runs.")],
    after: Annotated[str, typer.Argument(help="Another of the same kind.")],
    fail_over: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT", help="Exit with 1 for a slowdown beyond both the noise and this."
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="With --fail-over, also exit with 1 if inconclusive.")
    ] = False,
    output: Html = None,
    as_json: Json = False,
) -> None:
    """Say what changed between two profiles, beyond noise.

    Example: stallmap compare before/ after/ --fail-over 5
    """
    from stallmap.report.terminal import print_line
    from stallmap.topics.compare.api import check_threshold, compare

    if fail_over is not None:
        check_threshold(fail_over)
    elif strict:
        raise UsageError("--strict needs a threshold, such as --fail-over 5")
    result = compare(loader.load([before]), loader.load([after]))
    written = write_page(result, output)
    if as_json:
        print_json(result.to_dict(), result.notices)
    else:
        print_line(result.summary, "bold")
        print_analysis(result.sections, notices=result.notices)
    print_written(written, as_json)
    if fail_over is None:
        return
    if result.slower_by_over(fail_over):
        print_line(f"failed: slower by more than {fail_over:g}%", "red", errors=True)
        raise typer.Exit(1)
    if result.verdict != "inconclusive":
        return
    if strict:
        print_line("failed: the comparison is inconclusive", "red", errors=True)
        raise typer.Exit(1)
    lenient = "warning: --fail-over passes for lack of evidence; with --strict it would fail"
    print_line(lenient, "yellow", errors=True)
