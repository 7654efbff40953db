import polars as pl
import pytest

from stallmap.model.tables import conform
from stallmap.timeline.span_arrays import NONE, SpanArrays


def arrays(**columns):
    return SpanArrays(conform("spans", pl.DataFrame({"start_ns": 0, "duration_ns": 1, **columns})))


@pytest.mark.parametrize("ids", [[0, 1, 2], [9, 2, 5], [10**12, 2, 5], [-7, 2, 5]])
def test_rows_are_found_however_the_ids_are_spread(ids):
    wanted = pl.Series([ids[2], None, ids[0], 3, -2, 10**15])
    assert arrays(id=ids).rows_of(wanted).tolist() == [2, NONE, 0, NONE, NONE, NONE]


@pytest.mark.parametrize("count", [2, 30])
def test_names_are_tested_on_the_host_and_on_devices(count):
    names = [f"op{number}" for number in range(count)] + ["other", None]
    spans = arrays(name=names * 2, device=[None] * len(names) + [0] * len(names))
    passes = [True] * count + [False] * 2
    for among in (spans.on_host, ~spans.on_host):
        found = spans.named(among, lambda name: name.startswith("op"))
        assert (found[among].tolist(), found[~among].any()) == (passes, False)
