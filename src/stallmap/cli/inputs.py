"""The arguments and options that every command which reads profiles shares."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from stallmap.cli.libraries import import_libraries
from stallmap.model.options import Limits, ReadOptions

if TYPE_CHECKING:
    from stallmap.model.profile import Profile

Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Files, folders, archives or URLs of profiles."),
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def _option(text: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Reading", **more)


def _limit(text: str) -> Any:
    return typer.Option(help=text, metavar="N", min=1, rich_help_panel="Limits")


@dataclass(frozen=True)
class Loader:
    """Each field is a command-line option that stands for an argument of `stallmap.load`."""

    unit: Annotated[
        Literal["ns", "us", "ms", "s"] | None, _option("Time unit of files that state none.")
    ] = None
    step_name: Annotated[str | None, _option("Host ranges that mark steps.", "REGEX")] = None
    comm_pattern: Annotated[
        str | None, _option("More kernels to count as communication.", "REGEX")
    ] = None
    log_pattern: Annotated[
        str | None,
        _option("Lines that report a step, with groups named step and ms, s or elapsed.", "REGEX"),
    ] = None
    peaks: Annotated[
        str | None, _option("The GPU's peaks in TFLOP/s and GB/s: bf16=989,memory=3350.", "LIST")
    ] = None
    jobs: Annotated[
        int | None, _option("Processes to read with. Default: every core.", "N", min=1)
    ] = None
    ray: Annotated[str | None, _option("Read on a Ray cluster.", "ADDRESS")] = None
    no_cache: Annotated[
        bool,
        typer.Option(
            "--no-cache", help="Neither use nor fill the cache.", rich_help_panel="Reading"
        ),
    ] = False
    max_bytes: Annotated[int, _limit("Decompressed size of a file or an archive.")] = (
        Limits.max_bytes
    )
    max_ratio: Annotated[int, _limit("Decompressed over stored size.")] = Limits.max_ratio
    max_line_bytes: Annotated[int, _limit("One line, or one JSON event.")] = Limits.max_line_bytes
    max_members: Annotated[int, _limit("Members of an archive.")] = Limits.max_members
    max_nesting: Annotated[int, _limit("Layers of archive or compression.")] = Limits.max_nesting
    max_cache_bytes: Annotated[int, _limit("Size of the cache.")] = Limits.max_cache_bytes

    @property
    def options(self) -> ReadOptions:
        limits = Limits(**{limit.name: getattr(self, limit.name) for limit in fields(Limits)})
        named = (option.name for option in fields(ReadOptions) if option.name != "limits")
        return ReadOptions(**{name: getattr(self, name) for name in named}, limits=limits)

    def load(self, paths: Sequence[str], meanwhile: Iterable[object] = ()) -> "Profile":
        """`meanwhile` is advanced by one at each sign of progress, while workers go on reading."""
        import_libraries()
        from stallmap.api.loading import load
        from stallmap.report.progress import progress_bar

        with progress_bar("Reading") as show:
            chores = iter(meanwhile)

            def progress(share: float) -> None:
                show(share)
                next(chores, None)

            return load(
                *paths,
                **vars(self.options),
                jobs=self.jobs,
                ray=self.ray,
                cache=not self.no_cache,
                progress=progress,
            )


def reads_profiles(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `loader` parameter with the options that make one."""
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "loader"]
    shared = [
        inspect.Parameter(
            f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=f.type
        )
        for f in fields(Loader)
    ]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        loader = Loader(**{parameter.name: arguments.pop(parameter.name) for parameter in shared})
        command(loader=loader, **arguments)

    wrapper.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in [*own, *shared]}
    return wrapper
