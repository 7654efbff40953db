"""The size of a data set's samples, from a folder that has one in each file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from stallmap.model.errors import InputError


@dataclass(frozen=True)
class SampleFolder:
    files: int
    mean_bytes: float


def measure_samples(folder: str, first: int | None = None) -> SampleFolder:
    """Count the files under a folder, and average the sizes of all or of the first by name.

    Hidden files are no samples. Only sizes are asked for: no file is opened.
    """
    root = os.path.expanduser(folder)
    if not os.path.isdir(root):
        raise InputError(folder, "there is no such folder of samples")
    files = measured = total = 0
    try:
        for entry in _files(root, set()):
            files += 1
            if first is None or measured < first:
                measured, total = measured + 1, total + entry.stat().st_size
    except OSError as error:
        raise InputError(
            error.filename or folder, f"it cannot be read: {error.strerror}"
        ) from error
    if not total:
        raise InputError(folder, "its samples are empty" if files else "it holds no samples")
    return SampleFolder(files, total / measured)


def _files(folder: str, seen: set[str]) -> Iterator[os.DirEntry[str]]:
    # Data sets are often assembled from links, so those are followed, but never twice.
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    with os.scandir(folder) as listing:
        entries = sorted((e for e in listing if not e.name.startswith(".")), key=lambda e: e.name)
    for entry in entries:
        if entry.is_dir():
            yield from _files(entry.path, seen)
        elif entry.is_file():
            yield entry
