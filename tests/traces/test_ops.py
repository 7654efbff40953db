import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stallmap.timeline.groups import Distributions, dense
from stallmap.topics.kernels.analysis.top_ops import top_ops
from tests.traces.timelines import Rank, profile_of


def by_name(ops, *columns):
    return {name: tuple(rest) for name, *rest in ops.select("name", *columns).iter_rows()}


@pytest.mark.parametrize("largest", [1000, 2**61 // 40])
@given(data=st.data())
def test_distributions_agree_with_numpy(largest, data):
    pairs = st.tuples(st.integers(0, 300), st.integers(0, largest))
    rows = data.draw(st.lists(pairs, min_size=1, max_size=40))
    codes, values = (np.array(column) for column in zip(*rows, strict=True))
    labels, example = dense(codes)
    found = Distributions(labels, values)
    for label, code in enumerate(codes[example]):
        own = values[codes == code]
        assert (found.least[label], found.most[label]) == (own.min(), own.max())
        assert (found.count[label], found.total[label]) == (len(own), own.sum())
        assert found.quantile(0.9)[label] == pytest.approx(np.quantile(own, 0.9))
        if len(own) > 1:
            assert found.deviation()[label] == pytest.approx(own.std(ddof=1), abs=largest / 1e12)


def test_values_too_large_to_pack_are_still_sorted_by_group():
    found = Distributions(np.array([1, 0, 2, 1], np.int32), np.array([2**62, 7, 3, 5]))
    assert (found.least.tolist(), found.most.tolist()) == ([7, 5, 3], [7, 2**62, 3])


def test_self_time_leaves_out_operators_and_calls_but_not_python_frames():
    rank = Rank().steps(0, 200).op("aten::linear", 0, 100).frame("model.py(3): hook", 10, 90)
    rank.op("aten::mm", 20, 80).kernel("gemm", 90, 190, call=(30, 40))
    assert by_name(profile_of(rank).ops, "kind", "total_ns", "self_ns", "percent") == {
        "gemm": ("device", 100, 100, 100),
        "cudaLaunchKernel": ("api", 10, 10, 100),
        "aten::mm": ("host", 60, 50, pytest.approx(500 / 9)),
        "aten::linear": ("host", 100, 40, pytest.approx(400 / 9)),
    }


def test_kernels_are_tied_to_the_operator_that_launched_most_of_them():
    rank = Rank().op("aten::mm", 0, 10).op("aten::bmm", 10, 30).op("aten::copy_", 30, 40)
    rank.kernel("gemm", 100, 150, call=(1, 2)).kernel("gemm", 150, 160, call=(11, 12))
    rank.kernel("gemm", 160, 180, call=(13, 14)).kernel("orphan", 300, 301)
    rank.kernel("Memcpy HtoD", 200, 204, call=(31, 32), size=64)
    ops = profile_of(rank).ops
    assert by_name(ops.filter(kind="device"), "calls", "median_ns", "launched_by", "bytes") == {
        "gemm": (3, 20, "aten::mm", None),
        "Memcpy HtoD": (1, 4, "aten::copy_", 64),
        "orphan": (1, 1, None, None),
    }
    launched = by_name(ops.filter(kind="host"), "device_ns")
    assert launched == {"aten::mm": (50,), "aten::bmm": (30,), "aten::copy_": (4,)}


def test_ranks_and_devices_have_their_own_rows_which_merge_by_name():
    first = Rank().kernel("gemm", 0, 10).kernel("gemm", 0, 30, device=1)
    ops = profile_of(first, Rank().kernel("gemm", 0, 20).kernel("relu", 20, 60)).ops
    gemm = ops.filter(name="gemm").select("rank", "device", "total_ns")
    assert gemm.rows() == [(0, 0, 10), (0, 1, 30), (1, 0, 20)]
    merged = by_name(top_ops(ops), "calls", "share", "median_ns", "max_ns")
    assert merged == {"gemm": (3, 0.6, 20, 30), "relu": (1, 0.4, 40, 40)}
