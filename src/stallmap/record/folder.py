"""A recording's folder: made ready before the training, and completed after it."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stallmap.model import recording_format
from stallmap.model.errors import OutputError, UsageError
from stallmap.record import machine
from stallmap.record.counter_log import CounterLog
from stallmap.record.journals import read_journals, shortfalls
from stallmap.record.probe.plan import TRACE_SUFFIX, Plan

REPORT_NAME = "stallmap-report.html"
_TRACE = re.compile(rf"rank\d+(\.try\d+)?{re.escape(TRACE_SUFFIX)}")


@dataclass
class Folder:
    plan: Plan
    warnings: list[str] = field(default_factory=list)
    """Filled when the recording ends."""

    def all_saved(self) -> bool:
        """Whether every process that is known to train has written its trace."""
        trainers = [journal for journal in read_journals(self.plan) if journal.trained]
        return bool(trainers) and all(journal.saved for journal in trainers)


def traces_in(path: Path) -> list[Path]:
    return sorted(file for file in path.iterdir() if _TRACE.fullmatch(file.name))


@contextmanager
def open_folder(
    path: Path, *, warmup: int, steps: int, stacks: bool, overwrite: bool
) -> Iterator[Folder]:
    """Sample the machine while the block runs, then keep what the journals say."""
    if steps < 1 or warmup < 0:
        raise UsageError("capture at least 1 step, after a warm-up of 0 or more")
    if sys.platform == "win32":
        raise UsageError("recording needs Linux or macOS; docs/record.md shows how to do without")
    with ExitStack() as stack:
        try:
            _make_room(path, overwrite)
            # Hidden from `load`, and in the folder so that ranks on other hosts can reach it.
            journals = tempfile.mkdtemp(prefix=".stallmap-", dir=path.absolute())
            stack.callback(shutil.rmtree, journals, ignore_errors=True)
            log = stack.enter_context(closing(CounterLog(path)))
        except OSError as error:
            raise OutputError(f"cannot record into {path}: {error.strerror}") from error
        folder = Folder(Plan(str(path.absolute()), journals, warmup, steps, stacks))
        stack.callback(_conclude, folder, log)
        if log.is_sampler:
            stack.enter_context(machine.Sampler(log.add_sample))
        yield folder


def _make_room(path: Path, overwrite: bool) -> None:
    if path.is_file():
        raise OutputError(f"cannot record into {path}: it is a file, not a folder")
    path.mkdir(parents=True, exist_ok=True)
    # Only traces show an earlier recording: other ranks of this one may have begun their counters.
    if not (traces := traces_in(path)):
        return
    if not overwrite:
        raise UsageError(
            f"{path} already holds a recording; name another folder, or give --overwrite "
            "(overwrite=True in Python)"
        )
    for file in (*path.glob("counters.*.jsonl"), path / REPORT_NAME, *traces):
        file.unlink(missing_ok=True)


def _conclude(folder: Folder, log: CounterLog) -> None:
    journals = read_journals(folder.plan)
    folder.warnings += shortfalls(folder.plan, journals)
    for warning in folder.warnings:
        log.add(recording_format.Remark(warning))
    for journal in journals:
        for step in () if journal.saved else journal.steps:
            log.add(step)
