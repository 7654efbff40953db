"""The files that go with a feature table: the table itself, its filling, and label families."""

import os

import msgspec

from stallmap.api.loading import PathLike
from stallmap.io.atomic import atomic_file
from stallmap.io.delimited import DELIMITERS, column_key, split_line
from stallmap.io.discovery import discover
from stallmap.io.source import Source
from stallmap.model.errors import InputError, UsageError
from stallmap.model.options import Limits
from stallmap.report.spreadsheet import write_csv
from stallmap.topics.features.analysis.filling import Filling
from stallmap.topics.features.analysis.table import FeatureTable

_PARQUET = (".parquet", ".pq")
_FAMILY_HEADERS = ("family", "modelfamily")


def write_table(table: FeatureTable, path: str) -> None:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".csv", *_PARQUET):
        raise UsageError(f"cannot tell how to write {path}: end its name in .csv or .parquet")
    with atomic_file(path) as scratch, scratch.open("wb") as out:
        if suffix in _PARQUET:
            table.frame.write_parquet(out)
        else:
            write_csv(table.frame, out)


def split_paths(path: str) -> tuple[str, str]:
    stem, suffix = os.path.splitext(path)
    return f"{stem}.train{suffix}", f"{stem}.test{suffix}"


def load_filling(path: PathLike) -> Filling:
    """Open what `Features.save_filling` or `--save-filling` wrote."""
    source = _one_file(path)
    text = source.text()
    try:
        return Filling.from_json(text)
    except UsageError as error:
        raise source.error(str(error)) from error


def read_families(path: PathLike) -> dict[str, str]:
    """A JSON object of label to family, or a table of those two columns."""
    source = _one_file(path)
    if source.head.lstrip().startswith(("{", "[")):
        try:
            return msgspec.json.decode(source.text(), type=dict[str, str])
        except (msgspec.DecodeError, RecursionError) as error:
            raise source.error(f'it should be {{"LABEL": "FAMILY", ...}}: {error}') from error
    families: dict[str, str] = {}
    for number, line in enumerate(source.lines(), 1):
        splits = (split_line(line, delimiter) for delimiter in (*DELIMITERS, "="))
        cells = [cell for cell in max(splits, key=len) if cell]
        if len(cells) not in (0, 2):
            raise source.error("each line should hold a label and its family", number)
        if cells and (families or column_key(cells[1]) not in _FAMILY_HEADERS):
            families[cells[0]] = cells[1]
    return families


def _one_file(path: PathLike) -> Source:
    sources = discover([os.fspath(path)], Limits()).sources
    if len(sources) != 1 or os.path.isdir(path):
        raise InputError(os.fspath(path), "it should be one file")
    return sources[0]
