import polars as pl
import pytest

import stallmap
from benchmarks.traces.generate import write_rank
from stallmap.timeline.span_arrays import SpanArrays
from stallmap.topics.viewer.analysis.bars import MOST_DEPTH, condense, lanes_of


@pytest.fixture(scope="module")
def spans(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "trace.json"
    write_rank(path, target_bytes=3_000_000)
    return stallmap.load(path).ranks[0].load().filter(pl.col("depth") < MOST_DEPTH)


@pytest.mark.parametrize("budget", [100, 1000, 100_000])
def test_bars_are_bounded_and_account_for_every_span(spans, budget):
    bars = condense(SpanArrays(spans), lanes_of(spans), budget)
    assert bars.height <= budget
    assert (bars["count"].sum(), bars["busy_ns"].sum()) == (
        spans.height,
        spans["duration_ns"].sum(),
    )
    assert bars.filter(count=1)["duration_ns"].max() == spans["duration_ns"].max()


def test_a_focus_window_keeps_its_spans_whole(spans):
    start, end = spans["start_ns"].sort().gather([1000, 1300])
    bars = condense(SpanArrays(spans), lanes_of(spans), 1400, [(start, end)])
    inside = pl.col("start_ns").is_between(start, end, closed="left")
    columns = ["start_ns", "duration_ns"]
    assert set(bars.filter(inside).select(columns).rows()) == set(
        spans.filter(inside).select(columns).rows()
    )


def test_a_drawn_kernel_keeps_its_operator_though_that_is_merged(spans):
    bars = condense(SpanArrays(spans), lanes_of(spans), 1000)
    kernels = spans[bars.filter(count=1)["span"]].filter(kind="compute").drop_nulls("parent")
    drawn, held = (set(spans["id"][bars.filter(count=count)["span"]]) for count in (1, 0))
    assert set(kernels["parent"]) - drawn
    assert set(kernels["parent"]) <= drawn | held
