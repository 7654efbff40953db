"""`stallmap features`."""

from functools import partial
from typing import Annotated, Literal

import typer

from stallmap.cli.inputs import Json, Loader, Paths, reads_profiles
from stallmap.cli.output import print_analysis, print_json, print_written
from stallmap.cli.panels import panel_option
from stallmap.model.notice import Notice

_GROUPS = "gpu, api, host, system or indicators"


Target = Literal["label", "family"]
Texts = list[str] | None
_rows = partial(panel_option, "Rows")
_gaps = partial(panel_option, "Gaps")
_columns = partial(panel_option, "Columns")
_learning = partial(panel_option, "With scikit-learn")


@reads_profiles
def command(
    loader: Loader,
    paths: Paths,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the table: .csv or .parquet."),
    ] = None,
    as_json: Json = False,
    families: Annotated[
        str | None, _rows("Each label's family, as JSON or two-column CSV.", "FILE")
    ] = None,
    first: Annotated[int | None, _rows("Keep the first N of each label.", "N")] = None,
    per: Annotated[Target, _rows("What --first counts within.")] = "label",
    merge: Annotated[
        Literal["mean", "min"] | None,
        _rows("Merge each label's profiles into one row."),
    ] = None,
    split: Annotated[
        float | None, _rows("Share of each label that trains the filling.", "RATIO")
    ] = None,
    fill: Annotated[
        Literal["mean", "complete", "none"],
        _gaps("Means with indicators, complete columns only, or the raw table."),
    ] = "mean",
    filling: Annotated[str | None, _gaps("Align to a saved filling.", "FILE")] = None,
    save_filling: Annotated[str | None, _gaps("Save the filling as JSON.", "FILE")] = None,
    gpu: Annotated[int | None, _columns("Whose signals to use. Default: 0.", "N")] = None,
    only: Annotated[Texts, _columns(f"Keep {_GROUPS}.", "GROUP")] = None,
    without: Annotated[Texts, _columns("Drop a group.", "GROUP")] = None,
    keep: Annotated[Texts, _columns("Keep names that contain this.", "TEXT")] = None,
    keep_suffix: Annotated[Texts, _columns("Keep names that end so.", "TEXT")] = None,
    drop: Annotated[Texts, _columns("Drop names that contain this.", "TEXT")] = None,
    drop_suffix: Annotated[Texts, _columns("Drop names that end so.", "TEXT")] = None,
    columns_of: Annotated[
        str | None, _columns("Keep those that another table has.", "PATH")
    ] = None,
    evaluate: Annotated[
        bool, _learning("Cross-validate a classifier.", None, "--evaluate")
    ] = False,
    predict: Annotated[Texts, _learning("Say which label new profiles resemble.", "PATH")] = None,
    target: Annotated[Target, _learning("What to classify.")] = "label",
) -> None:
    """Turn LABEL/file folders of profiles into one table, and show what sets the labels apart.

    Example: stallmap features ./profiles -o table.csv --evaluate --predict new.csv
    """
    from stallmap.topics.features.api import features
    from stallmap.topics.features.section import classifier, section

    result = features(
        loader.load(paths),
        families=families,
        gpu=gpu,
        first=first,
        per=per,
        merge=merge,
        fill=fill,
        filling=filling,
        split=split,
        only=only or (),
        without=without or (),
        keep=keep or (),
        keep_suffix=keep_suffix or (),
        drop=drop or (),
        drop_suffix=drop_suffix or (),
        columns_of=loader.load([columns_of]) if columns_of else None,
    )
    evaluation = result.evaluate(target) if evaluate else None
    predictions = result.predict(loader.load(predict), target) if predict else None
    written = []
    if save_filling is not None:
        result.save_filling(save_filling)
        written.append(save_filling)
    if output is not None:
        written += result.write(output)
    notices = [Notice(text) for text in result.warnings]
    if as_json:
        more = {"evaluation": evaluation, "predictions": predictions, "written": written}
        print_json(result.to_dict() | more, notices)
        return
    sections = [section(result.raw, result.table, result.train)]
    sections += [classifier.evaluation(evaluation)] if evaluation else []
    sections += [classifier.predictions(predictions)] if predictions else []
    print_analysis(sections, notices=notices)
    print_written(written, as_json)
