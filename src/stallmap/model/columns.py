"""Polars columns for vectorised work in NumPy."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

_FEW_TEXTS = 8
"""Comparing each row with this many codes is quicker than looking each row up."""


def filled(column: pl.Series, instead: int) -> NDArray[Any]:
    """Integers, with `instead` for null. The result may be read-only."""
    return (column.fill_null(instead) if column.has_nulls() else column).to_numpy()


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
