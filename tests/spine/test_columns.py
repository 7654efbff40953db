"""The quick ways to a column give what Polars's own queries give."""

import numpy as np
import polars as pl
import pytest

from stallmap.model.columns import filled, known, only_where, or_null, repeated_rows
from stallmap.timeline.groups import grouped


@pytest.mark.parametrize("values", [[], [None], [7], [None, None], [2**62 + 1, None, -1, 0]])
def test_nulls_come_out_and_go_back_in(values):
    column = pl.Series(values, dtype=pl.Int64)
    assert known(column).tolist() == column.is_not_null().to_list()
    assert filled(column, 5).tolist() == column.fill_null(5).to_list()
    assert only_where(known(column), filled(column, 5)).to_list() == values
    assert (or_null(column).to_list(), column.to_list()) == ([*values, None], values)


@pytest.mark.parametrize("ranks", [[0, 1, None], [None, None, None], [4, 4, 4]])
def test_rows_are_repeated_whether_or_not_they_differ(ranks):
    frame = pl.DataFrame({"run": "a", "rank": ranks}, {"run": pl.String, "rank": pl.Int32})
    repeated = repeated_rows(frame, [2, 0, 1])
    assert (repeated.schema, repeated.rows()) == (frame.schema, frame[[0, 0, 2]].rows())
    assert repeated_rows(frame, [0, 0, 0]).shape == (0, 2)


def test_combinations_are_numbered_in_their_order():
    labels, examples = grouped(np.array([9, -1, 9, 9]), np.array([1, 5, 0, 1]))
    assert (labels.tolist(), examples.tolist()) == ([2, 0, 1, 2], [1, 2, 0])
