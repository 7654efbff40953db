"""`stallmap try`."""

import os
import signal
from typing import Annotated

import typer

from stallmap.cli.inputs import Json
from stallmap.cli.output import print_json, print_written, write_page
from stallmap.cli.record import Words, say
from stallmap.cli.report import DEFAULT_HTML


def command(
    words: Words,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="DIR", help="Keep the recording, logs and page."),
    ] = None,
    bold: Annotated[
        bool,
        typer.Option("--bold", help="Also try TF32, bf16, channels-last and torch.compile."),
    ] = False,
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:FUNCTION", help="Also try a fix of your own."),
    ] = None,
    only: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="Try only these built-in fixes, or '' for none."),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop measuring by then. Default: under 3 minutes."),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(metavar="N", help="Steps to time in each run, to cover a rare cost."),
    ] = None,
    writable: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Let the command really write there."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the results that are in DIR.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Apply fixes to an unmodified PyTorch training command, and measure what each gains.

    The command runs several times, for a few steps each. Your files are not changed.

    Example: stallmap try -- torchrun --nproc-per-node 4 train.py
    """
    from stallmap.report import terminal
    from stallmap.topics.fixes.api import BUDGET_S, try_fixes

    result = try_fixes(
        words,
        output,
        fixes=fix or (),
        only=None if only is None else only.replace(",", " ").split(),
        bold=bold,
        budget=BUDGET_S if budget is None else budget,
        steps=steps,
        writable=writable or (),
        overwrite=overwrite,
        progress=say,
    )
    page = os.path.join(output or "", DEFAULT_HTML) if output or not as_json else None
    written = []
    try:
        written = write_page(result, page)
    finally:  # minutes of measurement are not lost to a page that cannot be written
        if as_json:
            print_json(result.to_dict(), result.notices)
        else:
            terminal.print_line(f"\n{result.verdict}", "bold")
            terminal.print_sections(result.printed())
            if result.together is None:
                terminal.print_findings(result.findings)
            terminal.print_warnings(result.notices)
    print_written(written, as_json)
    if result.interrupted:
        raise typer.Exit(128 + signal.SIGINT)
