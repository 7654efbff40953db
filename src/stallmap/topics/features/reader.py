"""Saved feature tables: edge_profile's aggregated.csv, and what `stallmap features -o` writes."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stallmap.io import numbers
from stallmap.io.delimited import DELIMITERS, column_key, split_line
from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.units import counted, listed, shorten
from stallmap.readers.base import Context
from stallmap.topics.features.names import FAMILY, FILE, LABEL, TEXT_COLUMNS, feature_column

_PARQUET = b"PAR1"
_TITLE_LINES = 20
_LARGEST = 1e18  # its square still fits the 32-bit floats that some classifiers use
_MEASURE = re.compile(
    r"(?:^|[,;\t|])[ \"]*"
    r"(?:(?:time_percent|time_ms|num_calls|avg_us|min_us|max_ms|indicator)_[\w\[]"
    r"|(?:avg|min|max)_\w+_\()",
    re.IGNORECASE,
)
_TEXT = re.compile(r'(?:^|[,;\t|])[ "]*(?:model|file)[ "]*(?:[,;\t|]|$)', re.IGNORECASE)
_TEXT_KEYS = {column_key(name): name for name in TEXT_COLUMNS}
# The writer puts an apostrophe before text that a spreadsheet would take for a formula.
_GUARD = re.compile(r"^'(?=[=+\-@\t\r])")


@dataclass
class _Saved:
    text: dict[str, list[str]]
    columns: list[str]
    values: NDArray[np.float64]
    ignored: list[str]
    lost: list[str] = field(default_factory=list)


def sniff(source: Source) -> bool:
    if source.head_bytes.startswith(_PARQUET):
        return _is_feature_parquet(source)
    if source.head.lstrip()[:1] in ("{", "[", "<"):
        return False
    return any(map(_is_header, source.head.split("\n", _TITLE_LINES)[:_TITLE_LINES]))


def read(source: Source, context: Context) -> list[Reading]:
    saved = _read_parquet(source) if source.head_bytes.startswith(_PARQUET) else _read_csv(source)
    if not saved.values.size:
        raise source.error(
            f"the table has no readable row{''.join(f': {c}' for c in saved.lost[:1])}"
        )
    if repeated := [name for name, count in Counter(saved.columns).items() if count > 1]:
        raise source.error(f"the column {shorten(repeated[0], 60)} appears more than once")
    if len(huge := np.argwhere(np.abs(saved.values) > _LARGEST)):
        row, place = huge[0]
        name = shorten(saved.columns[place], 60)
        raise source.error(f"{saved.values[row, place]:g} in column {name} is too large to be real")
    warnings = []
    if saved.lost:
        warnings.append(f"skipped {counted(len(saved.lost), 'row')} ({'; '.join(saved.lost[:3])})")
    warnings += _near_labels(saved.text[LABEL])
    if saved.ignored:
        warnings.append(
            f"not features, so left out: {listed(shorten(n, 40) for n in saved.ignored)}"
        )
    return [
        Reading(
            source=source.path,
            tables={"features": _cells(saved)},
            warnings=tuple(warnings),
            skipped_records=len(saved.lost),
        )
    ]


def _near_labels(labels: Sequence[str]) -> list[str]:
    """A label that was typed again in a spreadsheet becomes a class of its own."""
    spellings: dict[str, list[str]] = {}
    for label in dict.fromkeys(labels):
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(". ")
        spellings.setdefault(key, []).append(repr(shorten(label, 40)))
    alike = [listed(group) for group in spellings.values() if len(group) > 1]
    return [f"the labels {group} look alike, and count as different" for group in alike[:3]]


def _is_header(line: str) -> bool:
    measures = len(_MEASURE.findall(line))
    return measures >= (1 if _TEXT.search(line) else 6)


def _is_feature_parquet(source: Source) -> bool:
    with source.local_file() as path:
        try:
            return _is_header(",".join(pl.scan_parquet(path, glob=False).collect_schema()))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            return False


def _roles(
    source: Source, header: Sequence[str], line: int | None
) -> tuple[dict[str, int], dict[int, str], list[str]]:
    """Where the text columns are, the feature at each other position, and the names left over."""
    text, features, ignored = {}, {}, []
    for place, name in enumerate(header):
        if feature := feature_column(name):
            features[place] = feature
        elif (key := column_key(name)) in _TEXT_KEYS:
            text[_TEXT_KEYS[key]] = place
        elif key and not key.startswith(("unnamed", "indexlevel")):  # pandas' row numbers
            ignored.append(name)
    if LABEL not in text:
        raise source.error(f"the header has no column named {LABEL}, which holds the labels", line)
    return text, features, ignored


def _read_parquet(source: Source) -> _Saved:
    try:
        with source.local_file() as path:
            frame = pl.read_parquet(path, glob=False)
        text, features, ignored = _roles(source, frame.columns, None)
        words = {n: frame[:, p].cast(pl.String).fill_null("").to_list() for n, p in text.items()}
        values = frame[:, list(features)].cast(pl.Float64).to_numpy()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise source.error(
            f"it cannot be read as a feature table: {shorten(str(error), 200)}"
        ) from error
    if "" in words[LABEL]:
        raise source.error(f"row {words[LABEL].index('') + 1} has no {LABEL}")
    return _Saved(words, list(features.values()), values, ignored)


def _read_csv(source: Source) -> _Saved:
    lines = source.lines()
    index = next(index for index, line in enumerate(lines) if _is_header(line))
    # Kernel names hold commas whatever the delimiter, so the right one gives the most features.
    delimiter = max(
        DELIMITERS,
        key=lambda mark: sum(map(_is_known, split_line(lines[index], mark))),
    )
    header = split_line(lines[index], delimiter)
    text, features, ignored = _roles(source, header, index + 1)
    width = max([*features, *text.values()]) + 1
    rows, lost = {}, []
    for number, line in enumerate(lines[index + 1 :], index + 2):
        if line == lines[index] or not line.strip(f' "{delimiter}'):
            continue
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if len(cells) < width or any(cells[len(header) :]):
            lost.append(f"line {number} has {counted(len(cells), 'cell')}, not {len(header):,}")
        elif not cells[text[LABEL]].strip():
            lost.append(f"line {number} has no {LABEL}")
        else:
            rows[number] = cells
    words = {
        name: [_GUARD.sub("", cells[place].strip()) for cells in rows.values()]
        for name, place in text.items()
    }
    values = _numbers(source, rows, features)
    return _Saved(words, list(features.values()), values, ignored, lost)


def _is_known(name: str) -> bool:
    return feature_column(name) is not None or column_key(name) in _TEXT_KEYS


def _numbers(
    source: Source, rows: dict[int, list[str]], features: dict[int, str]
) -> NDArray[np.float64]:
    """All cells as one column, because a table can have thousands of short ones."""
    cells = pl.Series([row[place] for row in rows.values() for place in features], dtype=pl.String)
    values = cells.cast(pl.Float64, strict=False)
    if (values.is_null() & (cells != "")).any():
        values = numbers.parse(cells, numbers.infer_decimal([cells.head(200_000)]))
        unread = values.is_null() & ~numbers.is_missing(cells)
        if unread.any():
            first = int(unread.arg_true()[0])
            row, column = divmod(first, len(features))
            name = shorten(list(features.values())[column], 60)
            cause = f"{shorten(cells[first], 40)!r} in column {name} is not a number"
            raise source.error(cause, list(rows)[row])
    return values.to_numpy().reshape(len(rows), len(features))


def _cells(saved: _Saved) -> pl.DataFrame:
    known = np.isfinite(saved.values)
    kept = known.copy()
    # The first row lists every column, in order, and each row keeps at least one cell.
    kept[0, :] = kept[:, 0] = True
    rows, places = np.nonzero(kept)
    labels = saved.text[LABEL]
    files = saved.text.get(FILE) or [""] * len(labels)
    families = saved.text.get(FAMILY) or labels
    text = {
        "file": [file or f"row {row}" for row, file in enumerate(files, 1)],
        "label": labels,
        "family": [family or label for family, label in zip(families, labels, strict=True)],
    }
    return pl.DataFrame(text)[rows].with_columns(
        row=pl.Series(rows),
        name=pl.Series(saved.columns).gather(places),
        value=numbers.finite(pl.Series(saved.values[rows, places])),
    )
