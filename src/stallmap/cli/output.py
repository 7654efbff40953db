"""How a command hands over its result: as JSON or as text, and as a page."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from stallmap.api.result import Result
    from stallmap.model.finding import Finding
    from stallmap.model.notice import Notice
    from stallmap.report.blocks import Section

Html = Annotated[
    str | None,
    typer.Option("--output", "-o", metavar="FILE.html", help="Also write an HTML report."),
]


def deliver(result: "Result", path: str | None, as_json: bool) -> None:
    """Write the page if one was asked for, then print the JSON or the sections."""
    written = write_page(result, path)
    if as_json:
        print_json(result.to_dict(), result.notices)
    else:
        print_analysis(result.printed(), result.findings, result.notices)
    print_written(written, as_json)


def write_page(result: "Result", path: str | None) -> list[str]:
    """Called before anything is printed, so that a reader who closes the pipe still gets it."""
    if path is None:
        return []
    result.write_html(path)
    return [path]


def print_json(value: object, notices: Sequence["Notice"] = ()) -> None:
    from stallmap.report.jsonout import to_json
    from stallmap.report.terminal import print_warnings

    print_warnings(notices)
    sys.stdout.flush()
    sys.stdout.buffer.write(to_json(value).encode() + b"\n")
    sys.stdout.buffer.flush()


def print_analysis(
    sections: Sequence["Section"],
    findings: Sequence["Finding"] = (),
    notices: Sequence["Notice"] = (),
) -> None:
    """Warnings on standard error, then the findings, then each section in full."""
    from stallmap.report import terminal

    several = len({section.run for section in sections if section.run}) > 1
    terminal.print_warnings(notices)
    terminal.print_findings(findings, name_runs=several)
    terminal.print_sections(sections, name_runs=several)


def print_written(paths: list[str], as_json: bool) -> None:
    from stallmap.report.terminal import print_line

    for path in paths:
        print_line(f"Wrote {path}", "bold", errors=as_json)
