"""`stallmap tune`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stallmap.cli.inputs import Json
from stallmap.cli.output import print_analysis, print_json
from stallmap.cli.panels import panel_option
from stallmap.model import units
from stallmap.model.errors import UsageError
from stallmap.topics.strategies.options import Epochs, MaxOffline, MaxStorage, Weights

if TYPE_CHECKING:
    from stallmap.tune.tuning import Tuning

_search = partial(panel_option, "Search")
_build = partial(panel_option, "Build")


def command(
    file: Annotated[
        str, typer.Argument(metavar="FILE.py", help="Defines the pipeline; FILE.py:NAME picks one.")
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="ARG", help="For the file.")
    ] = None,
    exhaustive: Annotated[bool, _search("Run the whole grid.", None, "--exhaustive")] = False,
    batch_size: Annotated[int, _search("As in training.", "N")] = 32,
    samples: Annotated[
        int | None, _search("Source items to measure. Default: a second's worth.", "N")
    ] = None,
    repeats: Annotated[int, _search("Runs of each strategy.", "N")] = 3,
    split: Annotated[
        str | None, _search("Only these splits, by last stored step; 0 stores none.", "LIST")
    ] = None,
    workers: Annotated[str | None, _search("Only these numbers of loader workers.", "LIST")] = None,
    shards: Annotated[str | None, _search("Only these numbers of shards.", "LIST")] = None,
    compression: Annotated[str | None, _search("Only these of none, gzip, zstd.", "LIST")] = None,
    cache: Annotated[str | None, _search("Only these of cold, warm, memory.", "LIST")] = None,
    scratch: Annotated[str | None, _search("Where trial shards go for a while.", "DIR")] = None,
    weights: Weights = "0,0,1",
    max_storage: MaxStorage = None,
    max_offline: MaxOffline = None,
    epochs: Epochs = None,
    build: Annotated[str | None, _build("Store the winner here, or at a URL.", "DIR")] = None,
    build_only: Annotated[
        bool,
        _build("Do not measure: resume, or build --split.", None, "--build-only"),
    ] = False,
    jobs: Annotated[int | None, _build("Processes. Default: every core.", "N")] = None,
    ray: Annotated[str | None, _build("Build on this Ray cluster.", "ADDRESS")] = None,
    skip_errors: Annotated[
        bool, typer.Option("--skip-errors", help="Skip and count the samples that a step fails on.")
    ] = False,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="DIR", help="Save the results, for `report`."),
    ] = None,
    presto: Annotated[
        str | None, typer.Option(metavar="DIR", help="Save them in PRESTO's format.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find, and build, the best way to run a preprocessing pipeline. It runs FILE.py.

    Example: stallmap tune examples/images.py ~/photos --build shards
    """
    from stallmap.tune.pipeline import pipeline_in_file, tune_pipeline

    layout: dict[str, Any] = {
        "split": _words(split),
        "compression": _words(compression),
        "shards": _numbers("--shards", shards),
    }
    crew: dict[str, Any] = {"jobs": jobs, "ray": ray, "skip_errors": skip_errors}
    if build_only:
        if build is None or output or presto or any(len(values) > 1 for values in layout.values()):
            raise UsageError(
                "--build-only needs --build, takes one value a setting, and has no results to save"
            )
        with _quiet_stdout() if as_json else nullcontext():
            chosen = {name: values[0] for name, values in layout.items() if values}
            built = pipeline_in_file(file, arguments or ()).build(build, **chosen, **crew)
        if as_json:
            print_json({"schema": 1, "shards": _described(built)})
        else:
            _print_shards(built)
        return
    with _quiet_stdout() if as_json else nullcontext():
        tuning = tune_pipeline(
            file,
            *arguments or (),
            exhaustive=exhaustive,
            batch_size=batch_size,
            samples=samples,
            repeats=repeats,
            workers=_numbers("--workers", workers),
            cache=_words(cache),
            weights=weights,
            max_storage=max_storage,
            max_offline=max_offline,
            epochs=epochs,
            build=build,
            scratch=scratch,
            **layout,
            **crew,
        )
    try:
        _save(tuning, output, presto)
    finally:  # a long search is not lost to a folder that cannot be written
        _show(tuning, as_json)


def _save(tuning: "Tuning", output: str | None, presto: str | None) -> None:
    from stallmap.api.exporting import export

    if output:
        export(tuning.profile, output)
    if presto:
        tuning.save_presto(presto)


def _show(tuning: "Tuning", as_json: bool) -> None:
    from stallmap.report.terminal import print_line

    if as_json:
        result = {
            "schema": 1,
            "strategies": tuning.table.to_dicts(),
            "steps": tuning.steps.to_dicts(),
            "predictions": tuning.predictions.to_dicts(),
            "race": tuning.race.to_dicts(),
            "findings": tuning.findings,
            "warnings": tuning.warnings,
            "shards": tuning.shards and _described(tuning.shards),
        }
        print_json(result, tuning.notices)
        return
    print_analysis(tuning.sections, tuning.findings, tuning.notices)
    best = tuning.best
    if tuning.shards is not None and tuning.shards.split:
        won = best["strategy"].startswith(f"{tuning.shards.split}-")
        _print_shards(tuning.shards, won and best["cache"] == "application")
    elif tuning.shards is not None or best["fully_online"]:
        workers = best["threads"] if tuning.shards is None else tuning.shards.workers
        settings = f"workers={workers}" + ", assist=True" * bool(workers and tuning.assist)
        print_line(f"\nNothing needs storing. Use: pipeline.loader({settings})", "bold")
    else:
        print_line("\nTo store the winner, add: --build DIR", "bold")


def _described(shards: Any) -> dict[str, Any]:
    names = ("folder", "split", "compression", "records", "skipped", "stored_bytes")
    return {name: getattr(shards, name) for name in names}


def _print_shards(shards: Any, in_memory: bool = False) -> None:
    from stallmap.report.terminal import print_line

    skipped = f"; {shards.skipped:,} failed and were skipped" if shards.skipped else ""
    records, size = units.counted(shards.records, "record"), units.size(shards.stored_bytes)
    print_line(f"\nStored split {shards.split}: {records}, {size}{skipped}.")
    more = ", in_memory=True" if in_memory else ""
    print_line(f"Use: pipeline.loader({shards.folder!r}{more})", "bold")


def _words(text: str | None) -> list[Any]:
    return [word.strip() for word in text.split(",")] if text else []


def _numbers(option: str, text: str | None) -> list[int]:
    try:
        return [int(word) for word in _words(text)]
    except ValueError:
        raise UsageError(f"{option} takes numbers with commas between, not {text!r}") from None


@contextmanager
def _quiet_stdout() -> Iterator[None]:
    """What the user's code prints, here or in a worker, goes to standard error."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
