"""A recording's folder: made ready before the training, and completed after it."""

import errno
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from stallmap.model import recording_format
from stallmap.model.errors import OutputError, UsageError
from stallmap.model.overhead import overhead_warnings
from stallmap.record import machine
from stallmap.record.counter_log import CounterLog
from stallmap.record.journals import Journal, read_journals, shortfalls
from stallmap.record.probe.plan import PROBE_SUFFIX, TRACE_SUFFIX, Plan, cause_of

REPORT_NAME = "stallmap-report.html"
_RANK = r"rank\d+(\.try\d+)?"
_TRACE = re.compile(_RANK + re.escape(TRACE_SUFFIX))
_EVIDENCE = re.compile(rf"{_TRACE.pattern}|(stall|memory)\.{_RANK}\.(json|pickle)")
"""Only these show an earlier recording: other ranks of this one may have begun their counters."""
_BY_PRODUCT = re.compile(rf"{_RANK}{re.escape(PROBE_SUFFIX)}|steps\.{_RANK}\.jsonl")
_LABELS = {name: label for name, label in vars(recording_format).items() if name.isupper()}


@dataclass(frozen=True, kw_only=True)
class Options:
    warmup: int
    steps: int
    stacks: bool = False
    shapes: bool = False
    memory: bool = False
    stall_after: float | None = None
    overwrite: bool

    def plan(self, folder: str, journals: str) -> Plan:
        return Plan(
            folder=folder,
            journals=journals,
            warmup=self.warmup,
            steps=self.steps,
            stacks=self.stacks,
            shapes=self.shapes,
            memory=self.memory,
            stall_s=self.stall_after,
            labels=_LABELS,
        )


@dataclass
class Folder:
    plan: Plan
    replaced: Path
    """Holds the earlier recording until this one is under way."""
    warnings: list[str] = field(default_factory=list)
    """Filled when the recording ends."""
    overhead: list[str] = field(default_factory=list)
    succeeded: bool = False
    restored: bool = False
    """The folder holds the earlier recording again."""
    _finished: set[str] = field(default_factory=set)

    def tend(self) -> list[Journal]:
        """Complete the traces of the processes that are done."""
        journals = read_journals(self.plan)
        if any(journal.warmup_steps or journal.steps for journal in journals):
            shutil.rmtree(self.replaced, ignore_errors=True)
        for journal in journals:
            if journal.events["done"]:
                self.finish(journal)
        return journals

    def finish(self, journal: Journal) -> None:
        from stallmap.record.finishing import finish_trace

        if journal.trace is None or journal.trace in self._finished:
            return
        self._finished.add(journal.trace)
        try:
            finish_trace(journal, self.plan.scratch("finished"))
        except (OSError, EOFError, ValueError, MemoryError, msgspec.DecodeError) as error:
            name = Path(journal.trace).name
            self.warnings.append(f"{name} lacks shapes and some labels: {cause_of(error)}")


def all_saved(journals: list[Journal]) -> bool:
    """Whether every process that is known to train has written all that it will."""
    trainers = [journal for journal in journals if journal.trained]
    return bool(trainers) and all(own.saved and own.events["done"] for own in trainers)


def traces_in(path: Path) -> list[Path]:
    return _named(path, _TRACE)


@contextmanager
def open_folder(path: Path, options: Options) -> Iterator[Folder]:
    """Sample the machine while the block runs, then keep what the journals say."""
    if options.steps < 1 or options.warmup < 0:
        raise UsageError("capture at least 1 step, after a warm-up of 0 or more")
    if options.stall_after is not None and not options.stall_after > 0:
        raise UsageError("the time after which a job counts as stalled must be above 0")
    if sys.platform == "win32":
        raise UsageError("recording needs Linux or macOS; docs/record.md shows how to do without")
    with ExitStack() as stack:
        try:
            earlier = _earlier_recording(path, options.overwrite)
            # Hidden from `load`, and in the folder so that ranks on other hosts can reach it.
            journals = tempfile.mkdtemp(prefix=".stallmap-", dir=path.absolute())
            stack.callback(shutil.rmtree, journals, ignore_errors=True)
            folder = Folder(
                options.plan(str(path.absolute()), journals), Path(journals, "replaced")
            )
            folder.replaced.mkdir()
            stack.callback(_restore, folder, path)
            for file in earlier:
                with suppress(FileNotFoundError):  # another rank's recorder was first
                    file.rename(folder.replaced / file.name)
            log = stack.enter_context(closing(CounterLog(path)))
        except OSError as error:
            raise OutputError(f"cannot record into {path}: {error.strerror}") from error
        stack.callback(_conclude, folder, log)
        if log.is_sampler:
            stack.enter_context(machine.Sampler(log.add_sample))
        yield folder


def _named(path: Path, pattern: re.Pattern[str]) -> list[Path]:
    return sorted(file for file in path.iterdir() if pattern.fullmatch(file.name))


def _earlier_recording(path: Path, overwrite: bool) -> list[Path]:
    if path.is_file():
        raise OutputError(f"cannot record into {path}: it is a file, not a folder")
    path.mkdir(parents=True, exist_ok=True)
    if not (evidence := _named(path, _EVIDENCE)):
        return _named(path, _BY_PRODUCT)
    if not overwrite:
        raise UsageError(
            f"{path} already holds a recording; name another folder, or give --overwrite "
            "(overwrite=True in Python)"
        )
    return [
        *path.glob("counters.*.jsonl"),
        path / REPORT_NAME,
        *evidence,
        *_named(path, _BY_PRODUCT),
    ]


def _restore(folder: Folder, path: Path) -> None:
    """A command that failed before it trained does not cost the user a recording."""
    with suppress(OSError):
        if folder.succeeded or _named(path, _EVIDENCE) or not _named(folder.replaced, _EVIDENCE):
            return
        for file in path.glob("counters.*.jsonl"):
            file.unlink()
        for file in folder.replaced.iterdir():
            file.rename(path / file.name)
        folder.warnings.append(f"the earlier recording in {path} is kept")
        folder.restored = True


def _conclude(folder: Folder, log: CounterLog) -> None:
    journals = folder.tend()
    for journal in journals:
        folder.finish(journal)
    missing = shortfalls(folder.plan, journals)
    if missing and (cause := _why_unwritable(folder.plan)):  # then the journals are cut short too
        missing = [f"the recording is incomplete: {folder.plan.folder} takes no more ({cause})"]
    folder.warnings[:0] = missing
    folder.overhead = overhead_warnings([journal.figures for journal in journals])
    for warning in folder.warnings:
        log.add(recording_format.Remark(warning))
    for journal in journals:
        for step in () if journal.saved else journal.steps:
            log.add(step)


def _why_unwritable(plan: Plan) -> str | None:
    try:
        Path(plan.scratch("room")).write_bytes(bytes(1 << 16))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return error.strerror
    return None
