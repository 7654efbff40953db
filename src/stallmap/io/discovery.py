"""From the paths and URLs that a user names to the files under them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from stallmap.io.locations import is_url
from stallmap.io.remote import list_files
from stallmap.io.source import Source
from stallmap.io.text import printable_path
from stallmap.model.errors import InputError
from stallmap.model.options import Limits
from stallmap.model.reading import SkippedFile


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)

    def skip(self, path: str, cause: str, *, failed: bool = False) -> None:
        if failed:
            self.errors.append(InputError(printable_path(path), cause))
        else:
            self.skipped.append(SkippedFile(printable_path(path), cause))


def discover(paths: Iterable[str], limits: Limits) -> Found:
    """Every file under the paths, in a stable order, and once however often it is named."""
    found = Found()
    unique: dict[str, Source] = {}
    for path in paths:
        if is_url(path):
            for remote in list_files(path):
                unique.setdefault(remote.url, Source.at_url(remote, limits))
        else:
            for file in _files(os.path.normpath(os.path.expanduser(path)), found):
                unique.setdefault(os.path.realpath(file), Source.of(file, limits))
    found.sources += unique.values()
    return found


def _files(path: str, found: Found) -> Iterator[str]:
    if not os.path.exists(path):
        raise InputError(path, "there is no such file or folder")
    if not os.path.isdir(path):
        if not os.path.isfile(path):
            raise InputError(path, "it is a pipe or a device; save its content to a file first")
        yield path
        return

    def unlisted(error: OSError) -> None:
        found.skip(error.filename, f"it cannot be listed: {error.strerror}", failed=True)

    for folder, subfolders, names in os.walk(path, onerror=unlisted):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for link in filter(os.path.islink, (os.path.join(folder, name) for name in subfolders)):
            found.skip(link, "a link to a folder; name it to have it read")
        for file in (os.path.normpath(os.path.join(folder, name)) for name in sorted(names)):
            if os.path.isfile(file):
                yield file
            elif not os.path.exists(file):
                found.skip(file, "it is a link to a file that is missing", failed=True)
