"""The traces of each profiler and release, and those of the benchmark's generator."""

import polars as pl
import pytest

import stallmap
from benchmarks.traces.generate import BASE_NS, clock_offset_ns, write_rank
from tests.kineto.events import column, host, kernel, load


def on_device(profile, *columns):
    return profile.spans.drop_nulls("device").sort("start_ns").select(columns).rows()


def test_pytorch_in_2021(fixtures):
    profile = stallmap.load(fixtures / "kineto" / "from_2021.json")
    assert on_device(profile, "category", "lane", "step", "bytes") == [
        ("gpu_memcpy", "stream 7", 3, 262144),
        ("kernel", "stream 7", 3, None),
        ("kernel", "stream 7", 4, None),
    ]
    # The last call has another thread number than its operator.
    assert column(profile, "parent")["volta_sgemm_128x64_nn"] == "aten::mm"
    assert column(profile, "kind")["Optimizer.step#SGD.step"] == "annotation"
    assert profile.steps["start_ns"][0] == 1_620_000_000_000_000_000
    assert profile.facts.filter(name="gpu_name")["value"].to_list() == ["Tesla T4"]


def test_pytorch_without_kineto(fixtures):
    profile = stallmap.load(fixtures / "kineto" / "without_kineto.json")
    assert on_device(profile, "name", "duration_ns") == [("aten::addmm", 200_000)]
    assert profile.spans["depth"].to_list() == [0, 1, 0]


def test_jax(fixtures):
    profile = stallmap.load(fixtures / "kineto" / "jax.json")
    assert profile.steps.select("step", "duration_ns").rows() == [(7, 500_250), (8, 480_000)]
    assert on_device(profile, "device", "kind", "step", "bytes") == [
        (1, "memory", 7, 4096),
        (1, "compute", 7, None),
        (1, "compute", 8, None),
    ]
    assert profile.spans.filter(kind="launch").height == 3
    assert column(profile, "category")["$train.py:31 update"] == "python_function"
    assert not profile.warnings


def test_a_tpu_has_operators_in_place_of_streams(tmp_path):
    def title(name, text, **place):
        return {"ph": "M", "name": name, "pid": 3, "args": {"name": text}, **place}

    events = [
        title("process_name", "/device:TPU:2"),
        title("thread_name", "XLA Ops", tid=1),
        title("thread_name", "XLA Modules", tid=2),
        {"ph": "X", "name": "all-reduce.1", "pid": 3, "tid": 1, "ts": 1, "dur": 2},
        {"ph": "X", "name": "jit_step", "pid": 3, "tid": 2, "ts": 1, "dur": 9},
    ]
    assert on_device(load(tmp_path, events), "device", "kind") == [(2, "comm")]


def test_events_that_cannot_be_used_are_mentioned(tmp_path):
    events = [
        host("op", 1, 1),
        kernel("event_wait", 1, 1, cat="mtia_ccp_events"),
        {"ph": "B", "name": "range", "ts": 1},
    ]
    profile = load(tmp_path, events)
    assert (profile.spans.height, profile.sources[0].skipped_records) == (1, 1)
    assert ["only a beginning" in w or "MTIA" in w for w in profile.warnings] == [True, True]


@pytest.mark.parametrize("category", ["mtia_ccp_events", "cuda_profiler_range"])
def test_unusable_device_events_give_no_all_clear_and_no_advice_on_cuda(tmp_path, category):
    call = host("cudaLaunchKernel", 2, 1, cat="cuda_runtime")
    report = stallmap.build_report(load(tmp_path, [call, kernel("work", 3, 1, cat=category)]))
    assert report.verdict.startswith("No cause can be named: ")
    assert not any("ProfilerActivity.CUDA" in warning for warning in report.warnings)


def test_generated_ranks_leave_each_collective_together_and_the_straggler_comes_last(tmp_path):
    for rank in (0, 8, 16):
        write_rank(tmp_path / f"{rank}.json", rank, 24, 700_000, straggler=8)
        assert 0.9 < (tmp_path / f"{rank}.json").stat().st_size / 700_000 < 1.1
    spans = stallmap.load(tmp_path).spans.filter(kind="comm")
    offset = pl.col("rank").replace_strict(
        {r: clock_offset_ns(r) for r in (0, 8, 16)}, return_dtype=pl.Int64
    )
    calls = (
        spans.with_columns(
            start=pl.col("start_ns") - offset, call=pl.int_range(pl.len()).over("rank")
        )
        .group_by("call")
        .agg(
            ends=(pl.col("start") + pl.col("duration_ns")).n_unique(),
            last=pl.col("rank").sort_by("start").last(),
        )
    )
    assert calls.select("ends", "last").rows() == [(1, 8)] * 6
    assert spans["start_ns"].min() > BASE_NS
