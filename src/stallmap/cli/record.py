"""`stallmap record`."""

import os
import shlex
import signal
import sys
import traceback
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from stallmap.cli.inputs import Loader
from stallmap.cli.report import show_report
from stallmap.model.errors import StallmapError
from stallmap.model.notice import Notice

if TYPE_CHECKING:
    from stallmap.api.record import Recorded

Words = Annotated[
    list[str], typer.Argument(metavar="-- COMMAND...", help="The training command, unchanged.")
]


def command(
    words: Words,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="Folder for the recording.")
    ],
    warmup: Annotated[int, typer.Option(metavar="N", min=1, help="Optimizer steps to skip.")] = 5,
    steps: Annotated[int, typer.Option(metavar="N", min=1, help="Steps to capture.")] = 20,
    stacks: Annotated[
        bool, typer.Option("--stacks", help="Capture Python calls too. This slows those steps.")
    ] = False,
    shapes: Annotated[
        bool, typer.Option("--shapes", help="Take shapes in every step, for batches that vary.")
    ] = False,
    memory: Annotated[
        bool, typer.Option("--memory", help="Record allocations, and running out of GPU memory.")
    ] = False,
    stall_after: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Save stacks when no step has ended for this long."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a recording that is in DIR.")
    ] = False,
    no_report: Annotated[bool, typer.Option("--no-report", help="Only record.")] = False,
) -> None:
    """Profile an unmodified PyTorch training command on every rank, then report.

    The command keeps standard output, its exit code and Ctrl-C. The report goes to standard error.

    Example: stallmap record -o run1 -- torchrun --nproc-per-node 4 train.py
    """
    from stallmap.api.record import record_command

    report = f"run `stallmap report {shlex.quote(output)}`"
    recorded = record_command(
        words,
        output,
        warmup=warmup,
        steps=steps,
        stacks=stacks,
        overwrite=overwrite,
        shapes=shapes,
        memory=memory,
        stall_after=stall_after,
        on_saved=lambda: say(
            f"the capture is saved. Wait for the end, press Ctrl-C, or {report} now."
        ),
        on_stall=lambda stall: say(f"{stall}. The job is left running; {report} to see why."),
    )
    try:
        with redirect_stdout(sys.stderr):
            _conclude(recorded, report=not no_report)
    except Exception:
        traceback.print_exc()
    finally:  # a scheduler must hear how the training ended, whatever became of the report
        _exit_like(recorded.exit_code)


def say(text: str) -> None:
    with suppress(OSError):  # whoever read standard error may have gone
        print(f"stallmap: {text}", file=sys.stderr)


def _conclude(recorded: "Recorded", report: bool) -> None:
    from stallmap.api.record import report_path
    from stallmap.report.terminal import print_line, print_warnings

    if not report or (path := report_path(recorded)) is None:
        print_warnings([Notice(text) for text in (*recorded.warnings, *recorded.overhead)])
        return
    print_line("")
    try:
        show_report(Loader(), [str(recorded.folder)], str(path), as_json=False)
    except StallmapError as error:
        print_line(f"error: the recording is saved, but has no report: {error}", "red")


def _exit_like(exit_code: int) -> NoReturn:
    """Die of the command's signal: a shell ends a loop on that, and not on an exit code of 130."""
    if exit_code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
    raise typer.Exit(exit_code if exit_code >= 0 else 128 - exit_code)
