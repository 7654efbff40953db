"""From paths to a `Profile`."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from stallmap.execute import open_executor
from stallmap.ingest.assembly import assemble
from stallmap.ingest.cache import Cache
from stallmap.ingest.dispatch import NOT_A_PROFILE, Dispatch
from stallmap.ingest.parsing import reader_of
from stallmap.io.discovery import discover
from stallmap.io.scratch import sweep_once
from stallmap.io.store import Store
from stallmap.model.errors import InputError, UsageError
from stallmap.model.options import Limits, ReadOptions
from stallmap.model.profile import Profile
from stallmap.model.reading import Reading, SkippedFile
from stallmap.model.topic import formats
from stallmap.model.units import listed

PathLike = str | os.PathLike[str]
Data = Profile | PathLike | Sequence[PathLike]
"""What every analysis function takes: a profile, a path, or several paths."""
Progress = Callable[[float], None]


def load(
    *paths: PathLike,
    unit: str | None = None,
    step_name: str | None = None,
    comm_pattern: str | None = None,
    log_pattern: str | None = None,
    peaks: str | None = None,
    limits: Limits | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    cache: bool = True,
    progress: Progress | None = None,
) -> Profile:
    """Read files, folders, archives and URLs, whatever their formats.

    A file that cannot be read is listed in `Profile.skipped` and the rest are kept. Finding no
    readable profile at all raises `InputError`.
    """
    if not paths:
        raise UsageError("name at least one file or folder")
    options = ReadOptions(
        unit=unit,
        step_name=step_name,
        comm_pattern=comm_pattern,
        log_pattern=log_pattern,
        peaks=peaks,
        limits=limits or Limits(),
    )
    sweep_once(None)
    named = [os.fspath(path) for path in paths]
    found = discover(named, options.limits)
    with ExitStack() as stack:
        files = Dispatch(
            options,
            local=stack.enter_context(open_executor(jobs)),
            cluster=stack.enter_context(open_executor(ray=ray)) if ray else None,
            cache=Cache(Store.of_user()) if cache else None,
            progress=progress or (lambda _: None),
            skipped=found.skipped,
            errors=found.errors,
        )
        files.read(found.sources)
    _skip_second_copies(files)
    readings = _combined(files)
    if not readings:
        raise _nothing_read(named, files)
    _blame_lost_ranks(files)
    return assemble(readings, files.skipped, files.errors, files.scratch)


def as_profile(data: Data) -> Profile:
    if isinstance(data, Profile):
        return data
    return load(data) if isinstance(data, str | os.PathLike) else load(*data)


def _skip_second_copies(files: Dispatch) -> None:
    """JAX and TensorFlow write each profile twice, and the JSON holds less."""
    copies = {
        source.path.replace(".xplane.pb", ".trace.json").removesuffix(".gz")
        for source, _ in files.parsed
        if ".xplane.pb" in source.name
    }
    twice = [source for source, _ in files.parsed if source.path.removesuffix(".gz") in copies]
    files.skipped += [
        SkippedFile(s.path, "it repeats the .xplane.pb file beside it") for s in twice
    ]
    files.parsed = [pair for pair in files.parsed if pair[0] not in twice]


def _combined(files: Dispatch) -> list[tuple[str, Reading]]:
    """Each reading with its format, once readers have joined the files of each folder."""
    folders: dict[tuple[str, str], list[Reading]] = {}
    for source, parsed in files.parsed:
        for reading in parsed.readings:
            folders.setdefault((reading.format, source.folder), []).append(reading)
    by_name = {form.name: form for form in formats()}
    pairs: list[tuple[str, Reading]] = []
    for (name, _), readings in folders.items():
        combine = getattr(reader_of(by_name[name]), "combine", list)
        try:
            pairs.extend((name, reading) for reading in combine(readings))
        except InputError as error:
            files.errors.append(error)
    return pairs


def _blame_lost_ranks(files: Dispatch) -> None:
    """A file that is no profile is worth a warning if it is named like the ranks beside it."""

    def shape(path: str) -> tuple[str, str]:
        return os.path.dirname(path), re.sub(r"\d+", "0", os.path.basename(path))

    ranked = {shape(source.path) for source, parsed in files.parsed if parsed.ranks}
    cause = "it is named like the traces beside it, but is empty or damaged from its start"
    files.errors += [InputError(f.path, cause) for f in files.skipped if shape(f.path) in ranked]
    files.skipped = [file for file in files.skipped if shape(file.path) not in ranked]


def _nothing_read(paths: Sequence[str], files: Dispatch) -> InputError:
    if files.errors:
        return files.errors[0]
    for file in files.skipped:
        if file.path in paths and file.reason != NOT_A_PROFILE:
            return InputError(file.path, file.reason)
    others = [file.path for file in files.skipped]
    among = f" among {listed(map(os.path.basename, others))}" if set(others) - set(paths) else ""
    titles = "; ".join(form.title for form in formats())
    return InputError(listed(paths), f"no profile was found{among}. stallmap reads: {titles}")
