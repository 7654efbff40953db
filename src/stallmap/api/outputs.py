"""The check that keeps an output from replacing an input."""

import os
from typing import TYPE_CHECKING

from stallmap.io.locations import is_url
from stallmap.io.text import printable_path
from stallmap.model.errors import UsageError

if TYPE_CHECKING:
    from stallmap.model.profile import Profile


def refuse_inputs(profile: "Profile", *paths: str | os.PathLike[str]) -> None:
    """Raise if writing one of the paths would replace a file that the profile was read from."""
    failed = (file.path for file in profile.skipped if file.failed)
    inputs = [*(source.path for source in profile.sources), *failed]
    for path in (os.fspath(path) for path in paths):
        if is_url(path) or os.path.isfile(path):
            # An archive's members are named as if it were their folder.
            target = _identity(path) + "/"
            if any((_identity(read) + "/").startswith(target) for read in inputs):
                raise UsageError(f"{path} is one of the inputs; choose another output")


def _identity(path: str) -> str:
    return path if is_url(path) else printable_path(os.path.realpath(path))
