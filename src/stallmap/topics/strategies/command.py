"""`stallmap strategies`."""

from functools import partial
from typing import Annotated

import typer

from stallmap.cli.inputs import Json, Loader, Paths, reads_profiles
from stallmap.cli.output import Html, print_analysis, print_json, print_written, write_page
from stallmap.cli.panels import panel_option
from stallmap.topics.strategies.options import Epochs, MaxOffline, MaxStorage, Weights

_size = partial(panel_option, "The full data set")


@reads_profiles
def command(
    loader: Loader,
    paths: Paths,
    weights: Weights = "0,0,1",
    max_storage: MaxStorage = None,
    max_offline: MaxOffline = None,
    epochs: Epochs = None,
    dataset_gb: Annotated[float | None, _size("Its size before preprocessing.", "GB")] = None,
    sample_kb: Annotated[float | None, _size("The mean size of a sample.", "KB")] = None,
    sample_dir: Annotated[
        str | None, _size("Measure that mean from a folder with a file a sample.", "DIR")
    ] = None,
    sample_limit: Annotated[int | None, _size("Measure only its first N files.", "N")] = None,
    together: Annotated[
        bool,
        typer.Option("--together", help="Rank all files as one pipeline, even if they differ."),
    ] = False,
    save_presto: Annotated[
        str | None, typer.Option(metavar="DIR", help="Save all inputs as PRESTO's two CSV files.")
    ] = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Start those files' names with this.")
    ] = None,
    output: Html = None,
    as_json: Json = False,
) -> None:
    """Rank preprocessing strategies by throughput, storage and offline time.

    Example: stallmap strategies logs/ --weights 0,1,1 --dataset-gb 147 --sample-kb 115
    """
    from stallmap.model.errors import UsageError
    from stallmap.topics.strategies.api import strategies

    if prefix is not None and save_presto is None:
        raise UsageError("--prefix needs --save-presto")
    result = strategies(
        loader.load(paths),
        weights=weights,
        max_storage=max_storage,
        max_offline=max_offline,
        epochs=epochs,
        dataset_gb=dataset_gb,
        sample_kb=sample_kb,
        sample_dir=sample_dir,
        sample_limit=sample_limit,
        together=together,
    )
    written = [] if save_presto is None else result.save_presto(save_presto, prefix)
    written += write_page(result, output)
    if as_json:
        print_json(result.table, result.notices)
    else:
        print_analysis(result.sections, result.findings, result.notices)
    print_written(written, as_json)
