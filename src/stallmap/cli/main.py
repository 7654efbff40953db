"""The `stallmap` command and its subcommands."""

import atexit
import gc
import inspect
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from stallmap.cli import demo, export, record, report, sql
from stallmap.cli.exits import clean_exits
from stallmap.model.topic import named_parts


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stallmap {version('stallmap')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def build_app(only: str | None = None) -> typer.Typer:
    """It stops at `only` if that is `report` or `demo`, since preparing the rest takes a while."""
    app = typer.Typer(
        help="Find out why your ML training is slow, and what each fix will gain.",
        epilog="Example: stallmap report ./traces",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    for name, main_job in (("report", report.command), ("demo", demo.command)):
        app.command(name)(main_job)
        if name == only:
            return app
    for name, command in {"record": record.command, **named_parts("commands")}.items():
        # Options end where a training command begins, so that `--` may be left out.
        wraps_another = "words" in inspect.signature(command).parameters
        app.command(name, context_settings={"allow_interspersed_args": not wraps_another})(command)
    app.command("sql")(sql.command)
    app.command("export")(export.command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A console that lacks "µ" or a name's script should still get the rest.
            stream.reconfigure(errors="replace")
    # Imports and tables make many objects and few cycles, so frequent collection only costs time.
    gc.set_threshold(200_000, 50, 100)
    atexit.register(gc.freeze)  # the collections at shutdown would walk every module once more
    with clean_exits():
        words = sys.argv[1:] if arguments is None else arguments
        build_app(next(iter(words), None))(args=arguments, prog_name="stallmap")
