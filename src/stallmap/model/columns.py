"""Polars columns for vectorised work in NumPy.

Whatever Polars runs as a query, such as `select`, `gather` or `fill_null`, costs 0.1 ms however few
the rows. Code that runs for each of thousands of ranks uses these functions and indexing instead.
"""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

NONE = -1
"""Stands for null: no row, no step, no id."""
_FEW_TEXTS = 8
"""Comparing each row with this many codes is quicker than looking each row up."""
_TRUE, _FALSE = pl.Series([True]), pl.Series([False])


def filled(column: pl.Series, instead: int) -> NDArray[Any]:
    """Integers, with `instead` for null. The result may be read-only."""
    if column.has_nulls():
        column = column.zip_with(column == column, pl.Series([instead], dtype=column.dtype))
    return column.to_numpy()


def known(column: pl.Series) -> NDArray[np.bool_]:
    """Which rows are not null."""
    if column.null_count() in (0, len(column)):
        return np.full(len(column), not column.has_nulls())
    return _TRUE.zip_with(column == column, _FALSE).to_numpy()


def only_where(present: NDArray[np.bool_], values: NDArray[Any] | pl.Series) -> pl.Series:
    """The values, with null in the other rows."""
    column = values if isinstance(values, pl.Series) else pl.Series(values)
    return (
        column
        if present.all()
        else column.zip_with(pl.Series(present), repeated(None, column.dtype, 1))
    )


def nullable(numbers: NDArray[np.integer]) -> pl.Series:
    """With null for `NONE`."""
    return only_where(numbers != NONE, numbers.astype(np.int64, copy=False))


def repeated(value: object, dtype: Any, rows: int) -> pl.Series:
    return pl.Series([value], dtype=dtype).new_from_index(0, rows)


def or_null(column: pl.Series, more: int = 1) -> pl.Series:
    """With nulls at its end, for an index that stands for no row."""
    return column.clone().append(repeated(None, column.dtype, more))


def frame_of(**columns: NDArray[Any] | pl.Series) -> pl.DataFrame:
    return pl.DataFrame(
        [
            own.alias(name) if isinstance(own, pl.Series) else pl.Series(name, own)
            for name, own in columns.items()
        ]
    )


def rows_at(frame: pl.DataFrame, rows: NDArray[np.integer], *columns: str) -> pl.DataFrame:
    """Those rows of the named columns, or of all. No row may be negative."""
    index = pl.Series(rows.astype(np.uint32)).cast(pl.get_index_type())
    return pl.DataFrame([frame[name][index] for name in columns or frame.columns])


def rows_where(frame: pl.DataFrame, chosen: NDArray[np.bool_]) -> pl.DataFrame:
    mask = pl.Series(chosen)
    return pl.DataFrame([column.filter(mask) for column in frame])


def repeated_rows(frame: pl.DataFrame, counts: Sequence[int] | NDArray[np.integer]) -> pl.DataFrame:
    """Each row so many times. A column with one value throughout takes no memory."""
    rows = np.repeat(np.arange(frame.height), counts)
    alike = [own for own in frame if own.n_unique() == 1]
    varying = [name for name in frame.columns if name not in {own.name for own in alike}]
    found = rows_at(frame, rows, *varying) if varying else frame_of(row=rows)
    literals = (pl.lit(own[0], own.dtype).alias(own.name) for own in alike)
    return found.with_columns(literals).select(frame.columns)


@lru_cache(maxsize=1 << 13)
def found_in(pattern: re.Pattern[str], text: str) -> bool:
    """Each rank has the same long names of kernels."""
    return bool(pattern.search(text))


class Texts:
    """A dictionary-encoded column, whose distinct texts are each tested once."""

    def __init__(self, column: pl.Series) -> None:
        self._column = column
        self.codes: NDArray[np.uint32] = filled(column.to_physical() + 1, 0)
        """A number for each distinct text, and 0 for null."""

    @cached_property
    def _example(self) -> NDArray[np.int32]:
        """A row for each code, or -1."""
        example = np.full(int(self.codes.max(initial=0)) + 1, -1, np.int32)
        example[self.codes] = np.arange(len(self.codes), dtype=np.int32)
        return example

    def distinct(self, among: NDArray[Any] | None = None) -> dict[int, str]:
        """The text of each code in these rows, or in all. Null is the empty text."""
        used = self._example >= 0
        if among is not None:
            used = np.zeros_like(used)
            used[self.codes[among]] = True
        codes = np.flatnonzero(used)
        texts = self._column[self._example[codes]].to_list()
        return {code: text or "" for code, text in zip(codes.tolist(), texts, strict=True)}

    def passing(self, test: Callable[[str], object], texts: dict[int, str]) -> NDArray[np.bool_]:
        """The rows with one of `texts` that passes."""
        passed = [code for code, text in texts.items() if test(text)]
        if len(passed) > _FEW_TEXTS:
            chosen = np.zeros(len(self._example), bool)
            chosen[passed] = True
            return chosen.take(self.codes)
        found = np.zeros(len(self.codes), bool)
        for code in passed:
            found |= self.codes == code
        return found

    def dense(self) -> tuple[pl.Series, NDArray[np.intp]]:
        """The distinct texts, and for each row the position of its own."""
        used = self._example >= 0
        texts = self._column[self._example[used]].cast(pl.String)
        return texts, (np.cumsum(used) - 1).take(self.codes)
