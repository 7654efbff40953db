"""Outputs that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stallmap.io.locations import is_url, join
from stallmap.io.remote import upload
from stallmap.io.scratch import temporary_folder
from stallmap.model.errors import OutputError


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write, which replaces `path` when the block ends without an error."""
    if is_url(path):
        with _local_stand_in(path) as folder:
            yield folder / "output"
            upload(folder / "output", os.fspath(path))
        return
    target = Path(path)
    if target.exists() and not (target.is_file() or target.is_dir()):
        # A device or a pipe, such as /dev/null, is written to and never replaced.
        with _local_stand_in(path) as folder:
            yield folder / "output"
            with (folder / "output").open("rb") as whole, target.open("wb") as out:
                shutil.copyfileobj(whole, out)
        return
    if target.is_dir():
        raise OutputError(f"cannot write {target}: it is a folder")
    with _scratch_beside(target) as scratch:
        yield scratch
        os.replace(scratch, target)


@contextmanager
def atomic_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary folder to fill, whose files then move to `path`. Other files there stay."""
    if is_url(path):
        with _local_stand_in(path) as folder:
            yield folder
            for file in sorted(folder.iterdir()):
                upload(file, join(path, file.name))
        return
    target = Path(path).absolute()
    if target.exists() and not target.is_dir():
        raise OutputError(f"cannot write into {path}: it is a file, not a folder")
    with _scratch_beside(target / "new" if target.exists() else target) as scratch:
        scratch.mkdir()
        yield scratch
        if not target.exists():
            os.replace(scratch, target)
            return
        for file in sorted(scratch.iterdir()):
            os.replace(file, target / file.name)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with atomic_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace", newline="")


@contextmanager
def _local_stand_in(target: str | os.PathLike[str]) -> Iterator[Path]:
    with _naming(target), temporary_folder() as folder:
        yield folder


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    # The same folder, because a rename is atomic only within one file system.
    with _naming(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary_folder(target.parent) as folder:
            yield folder / "output"


@contextmanager
def _naming(target: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {os.fspath(target)}: {error.strerror or error}") from error
    except Exception as error:
        # Polars' Parquet writer reports a full disk in an error class of its own.
        _, failed, cause = str(error).partition("underlying IO error: ")
        if not failed:
            raise
        raise OutputError(f"cannot write {os.fspath(target)}: {cause}") from error
