"""A classifier's accuracy, and its verdicts on new profiles."""

from collections.abc import Sequence

import polars as pl

from stallmap.model import units
from stallmap.report.blocks import Column, Section, Stat, Stats, Table
from stallmap.report.kernel_names import brief_names
from stallmap.topics.features.analysis.classifying import Evaluation, Prediction
from stallmap.topics.features.names import split_column

_WIDEST_MATRIX = 10


def evaluation(result: Evaluation) -> Section:
    stats = [
        Stat("Accuracy", units.share(result.accuracy), f"{result.folds}-fold cross-validation"),
        Stat("By guessing", units.share(result.baseline), "always the commonest"),
    ]
    parts = [split_column(column) for column in result.best_features["column"]]
    names = pl.Series([name for _, name in parts], dtype=pl.String)
    best = Table(
        "Features that separate best",
        result.best_features.with_columns(
            measure=pl.Series([prefix.rstrip("_") for prefix, _ in parts], dtype=pl.String),
            name=names,
            brief=names.replace(brief_names(names)),
        ),
        [
            Column("brief", "Of", whole="name"),
            Column("measure", "Measure"),
            Column("score", "Variance explained", "share"),
        ],
        terminal_rows=10,
    )
    return Section("classifier", "Classifier", [Stats(stats), _confusion(result), best])


def predictions(results: Sequence[Prediction]) -> Section:
    rows = [(result.file, result.verdict, _detail(result)) for result in results]
    frame = pl.DataFrame(rows, schema=["file", "verdict", "detail"], orient="row")
    columns = [Column("file", "Profile"), Column("verdict", "Resembles"), Column("detail", "Why")]
    return Section("predictions", "New profiles", [Table("", frame, columns, terminal_rows=None)])


def _detail(result: Prediction) -> str:
    if result.label is None:
        return (
            f"the nearest, {result.nearest}, is {result.distance:.2f} away, "
            f"and its limit is {result.limit:.2f}"
        )
    chances = (f"{label} {units.share(chance)}" for label, chance in result.probabilities.items())
    return units.listed(chances)


def _confusion(result: Evaluation) -> Table:
    labels = result.labels
    if len(labels) <= _WIDEST_MATRIX:
        keys = [str(place) for place in range(len(labels))]
        frame = pl.DataFrame(result.confusion, schema=keys, orient="row")
        columns = [Column(key, label, "count") for key, label in zip(keys, labels, strict=True)]
        frame = frame.with_columns(truth=pl.Series(labels))
        return Table("Confusion matrix", frame, [Column("truth", "True \\ predicted"), *columns])
    mistakes = [
        (truth, guess, count)
        for truth, row in zip(labels, result.confusion, strict=True)
        for guess, count in zip(labels, row, strict=True)
        if count and truth != guess
    ]
    schema = {"truth": pl.String, "guess": pl.String, "count": pl.Int64}
    return Table(
        "Confusions",
        pl.DataFrame(mistakes, schema=schema, orient="row").sort("count", descending=True),
        [
            Column("truth", "True"),
            Column("guess", "Predicted"),
            Column("count", "Profiles", "count"),
        ],
        note="--json has the whole matrix.",
    )
