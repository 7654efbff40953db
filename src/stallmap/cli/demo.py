"""`stallmap demo`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from stallmap.cli.inputs import Json, Loader
from stallmap.cli.libraries import import_libraries
from stallmap.cli.output import print_written
from stallmap.cli.report import Html, show_report
from stallmap.model.errors import UsageError

Copy = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Only copy the script, its recording and sample inputs here."),
]


def command(output: Html = None, as_json: Json = False, copy: Copy = None) -> None:
    """Run `report` on a recording that ships with stallmap.

    Example: stallmap demo -o demo.html
    """
    import_libraries()
    from stallmap.api.reporting import demo_path
    from stallmap.report.terminal import print_line

    if copy is not None:
        if output or as_json:
            raise UsageError("--copy makes no report, so it takes neither --output nor --json")
        _copy(demo_path(), copy)
        print_written([str(copy)], as_json)
        return
    about = (demo_path() / "README.md").read_text(encoding="utf-8")
    print_line(about.partition("\n\n")[0], "dim", errors=as_json)
    show_report(Loader(no_cache=True), [str(demo_path() / "recording")], output, as_json)


def _copy(shipped: Path, target: Path) -> None:
    """The contents only: an installed package may be read-only, and the script is for editing."""
    from stallmap.io.atomic import atomic_folder

    if target.is_dir() and any(target.iterdir()):
        raise UsageError(f"{target} is not empty: name a new folder, so that no file is replaced")
    with atomic_folder(target) as folder:
        shutil.unpack_archive(shipped / "samples.zip", folder)
        (folder / "recording").mkdir()
        for file in (shipped / "README.md", shipped / "train.py", *shipped.glob("recording/*")):
            shutil.copyfile(file, folder / file.relative_to(shipped))
