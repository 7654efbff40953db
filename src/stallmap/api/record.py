"""Profile a PyTorch training, as a command or as a block of code."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stallmap.model.errors import UsageError, import_extra
from stallmap.record.folder import REPORT_NAME, Options, all_saved, open_folder, traces_in
from stallmap.record.journals import stall_in
from stallmap.record.launch import run_probed, words_of
from stallmap.record.probe.plan import launcher_rank


@dataclass(frozen=True)
class Recorded:
    """What `record_command` left. Give `folder` to `load`, `diagnose` or `build_report`."""

    folder: Path
    exit_code: int
    """The command's own, or minus the signal that killed it."""
    traces: tuple[Path, ...]
    warnings: tuple[str, ...]
    """Why the recording holds less than was asked for."""
    overhead: tuple[str, ...] = ()
    """What the capture cost the job, where that was much. Reports repeat it."""


@dataclass(frozen=True)
class Recorder:
    """What `with recording(...)` gives."""

    folder: Path
    step: Callable[[], None]
    """Ends a step, in a loop that has no `torch.optim` optimizer or should not be cut by one."""


def record_command(
    command: Sequence[str | os.PathLike[str]],
    folder: str | os.PathLike[str],
    *,
    warmup: int = 5,
    steps: int = 20,
    stacks: bool = False,
    shapes: bool = False,
    memory: bool = False,
    stall_after: float | None = None,
    overwrite: bool = False,
    on_saved: Callable[[], None] | None = None,
    on_stall: Callable[[str], None] | None = None,
) -> Recorded:
    """Run a command to its end, and capture `steps` optimizer steps after `warmup` on every rank.

    `on_saved` is called once if the command runs on for seconds after every rank has saved, and
    `on_stall` with a description whenever steps stop ending.
    """
    words = words_of(command)
    if warmup < 1:
        raise UsageError("the warm-up needs at least 1 step: its end shows where steps begin")
    path = Path(folder).expanduser()
    options = Options(
        warmup=warmup,
        steps=steps,
        stacks=stacks,
        shapes=shapes,
        memory=memory,
        stall_after=stall_after,
        overwrite=overwrite,
    )
    with open_folder(path, options) as own:
        sightings, stalled = 0, False

        def announce() -> None:
            nonlocal sightings, stalled
            journals = own.tend()
            sightings += all_saved(journals) or sightings > 1
            if on_saved and sightings == 2:  # a command that was about to end needs no notice
                on_saved()
            stall = stall_in(journals)
            if on_stall and stall and not stalled:
                on_stall(stall)
            stalled = stall is not None

        exit_code = run_probed(words, own.plan, announce)
        own.succeeded = exit_code == 0
    traces = () if own.restored else tuple(traces_in(path))
    return Recorded(path, exit_code, traces, tuple(own.warnings), tuple(own.overhead))


def report_path(recorded: Recorded) -> Path | None:
    """Where the report goes. Under `srun` or `mpirun` each rank has a recorder, and one reports."""
    has_content = recorded.traces or any(recorded.folder.glob("stall.*"))
    return recorded.folder / REPORT_NAME if has_content and launcher_rank()[0] == 0 else None


@contextmanager
def recording(
    folder: str | os.PathLike[str],
    *,
    warmup: int = 5,
    steps: int = 20,
    stacks: bool = False,
    shapes: bool = False,
    memory: bool = False,
    stall_after: float | None = None,
    overwrite: bool = False,
) -> Iterator[Recorder]:
    """Capture `steps` optimizer steps of the block after `warmup`. Every rank enters it.

    Where the recording holds less than that, a `RuntimeWarning` says why.
    """
    import_extra("torch", "torch", "Recording")
    from stallmap.record.probe.session import Session

    path = Path(folder).expanduser()
    options = Options(
        warmup=warmup,
        steps=steps,
        stacks=stacks,
        shapes=shapes,
        memory=memory,
        stall_after=stall_after,
        overwrite=overwrite,
    )
    with open_folder(path, options) as own:
        session = Session(own.plan)
        session.attach()
        try:
            yield Recorder(path, session.mark_step)
            own.succeeded = True
        finally:
            session.finish()
    for warning in own.warnings:
        warnings.warn(f"stallmap: {warning}", RuntimeWarning, stacklevel=3)
