"""`stallmap report`."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Annotated

import typer

from stallmap.cli.inputs import Json, Loader, Paths, reads_profiles
from stallmap.cli.output import print_json, write_page
from stallmap.model.topic import parts

DEFAULT_HTML = "stallmap-report.html"
Html = Annotated[
    str | None,
    typer.Option("--output", "-o", metavar="FILE.html", help=f"Default: ./{DEFAULT_HTML}."),
]


@reads_profiles
def command(loader: Loader, paths: Paths, output: Html = None, as_json: Json = False) -> None:
    """Rank the causes of slowness, and write an offline HTML report.

    Example: stallmap report ./traces -o report.html
    """
    show_report(loader, paths, output, as_json)


def show_report(loader: Loader, paths: Sequence[str], output: str | None, as_json: bool) -> None:
    """Print the summary or the JSON, and write the HTML unless only JSON was asked for."""
    profile = loader.load(paths, _imports(page=bool(output) or not as_json))

    from stallmap.api.reporting import build_report
    from stallmap.report import terminal

    report = build_report(profile)
    if as_json:
        write_page(report, output)
        print_json(report.to_dict(), report.notices)
        return
    try:
        (written,) = write_page(report, output or DEFAULT_HTML)
    finally:
        terminal.print_summary(report.page)
        terminal.print_warnings(report.notices)
    terminal.print_line(f"\nReport: {written}", "bold")


def _imports(page: bool) -> Iterator[object]:
    """What every report needs, in small steps. Afterwards, other cores would stand idle for it."""
    from stallmap.model.profile import Profile

    yield from parts("reducer")
    for kind in ("notices", "findings"):
        yield from parts(kind, Profile())
    yield import_module("stallmap.report.terminal")
    if page:
        yield from parts("sections", Profile())
        yield import_module("stallmap.report.html")
