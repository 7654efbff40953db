"""`stallmap timings`."""

from typing import Annotated, Any

import typer

from stallmap.cli.inputs import Json, Loader, Paths, reads_profiles
from stallmap.cli.output import Html, deliver
from stallmap.cli.panels import panel_option


def _choice(*names: str, text: str, metavar: str = "NAME") -> Any:
    return panel_option("Selection (each may be repeated)", text, metavar, *names)


@reads_profiles
def command(
    loader: Loader,
    paths: Paths,
    config: Annotated[list[str] | None, _choice(text="A configuration, as in openmp-2.")] = None,
    test: Annotated[list[int] | None, _choice(text="A test, from 0.", metavar="N")] = None,
    scope: Annotated[list[str] | None, _choice(text="An object type: net, pop or proj.")] = None,
    object_: Annotated[list[str] | None, _choice("--object", text="An object.")] = None,
    function: Annotated[list[str] | None, _choice(text="A function, as in psp.")] = None,
    trim: Annotated[
        float | None, typer.Option(metavar="K", help="Keep samples within K deviations.")
    ] = None,
    robust: Annotated[
        bool, typer.Option("--robust", help="Trim around the median. K is 3 unless given.")
    ] = False,
    raw: Annotated[bool, typer.Option("--raw", help="List every sample too.")] = False,
    output: Html = None,
    as_json: Json = False,
) -> None:
    """Break repeated timers down by phase, object and thread count.

    Example: stallmap timings results_openmp_1threads.xml --trim 2
    """
    from stallmap.topics.timings.api import timings

    result = timings(
        loader.load(paths),
        config=config,
        test=test,
        scope=scope,
        object=object_,
        function=function,
        trim=trim,
        robust=robust,
        raw=raw,
    )
    deliver(result, output, as_json)
