"""Traces that other tools rewrote or joined, and the events beside the timeline."""

import json

import polars as pl
import pytest

import stallmap
from tests.kineto.events import call, column, host, kernel, label, load, text_of

SPANS = ("name", "kind", "device", "start_ns", "duration_ns", "parent", "launch_id", "step")


def iteration(step, compute=8000):
    ts, first = 1000 + 14000 * step, 3 * step
    return [
        label(f"ProfilerStep#{step}", ts, 14000),
        host("aten::mm", ts + 8, 9),
        call(ts + 10, first + 1),
        kernel("gemm", ts + 20, compute, first + 1),
        host("nccl:all_reduce", ts + 28, 9),
        call(ts + 30, first + 2),
        kernel("ncclDevKernel_AllReduce", ts + 20 + compute, 13900 - compute, first + 2, stream=20),
        call(ts + 50, first + 3, "cudaDeviceSynchronize", 13875),
    ]


def halves(event):
    begin = {key: value for key, value in event.items() if key != "dur"} | {"ph": "B"}
    end = {"ph": "E", "pid": event["pid"], "tid": event["tid"], "ts": event["ts"] + event["dur"]}
    return begin, end


def test_begin_and_end_events_read_like_complete_ones(tmp_path):
    events = iteration(0) + iteration(1)
    whole = load(tmp_path, events).spans.select(SPANS)
    pairs = [half for event in events for half in halves(event)]
    for written in (pairs, sorted(pairs, key=lambda event: event["ts"])):
        profile = load(tmp_path, written)
        assert profile.spans.select(SPANS).equals(whole)
        assert profile.sources[0].skipped_records == 0


def test_a_named_end_closes_its_own_range_and_lone_halves_are_counted(tmp_path):
    phases = [("E", "early"), ("B", "a"), ("B", "b"), ("E", "a"), ("B", "late"), ("E", "b")]
    events = [{"ph": ph, "name": name, "ts": 1 + ts} for ts, (ph, name) in enumerate(phases)]
    profile = load(tmp_path, events)
    assert column(profile, "duration_ns") == {"a": 2000, "b": 3000}
    assert profile.sources[0].skipped_records == 2


@pytest.mark.parametrize("word", ["inf", "nan", "-nan"])
def test_a_word_that_is_no_json_in_the_last_event_is_no_cut(tmp_path, word):
    copy = kernel("Memcpy HtoD", 9, 0, cat="gpu_memcpy", bytes=200, bandwidth="?")
    text = json.dumps({"traceEvents": [host("op", 1, 1), copy]}).replace('"?"', word)
    profile = load(tmp_path, text.encode())
    assert column(profile, "bytes") == {"op": None, "Memcpy HtoD": 200}
    assert profile.fact("cut_off") is None


@pytest.mark.parametrize(("count", "warned"), [(9, False), (10, True), (12, False)])
def test_an_xla_export_at_its_limit_probably_stops_early(tmp_path, monkeypatch, count, warned):
    monkeypatch.setattr("stallmap.readers.kineto.convert._XLA_MOST_EVENTS", 11)
    title = {"ph": "M", "name": "process_name", "pid": 9, "args": {"name": "/host:CPU"}}
    events = [title, *(host("op", 1 + ts, 1, cat="") for ts in range(count)), {}]
    assert any("stops early" in text for text in load(tmp_path, events).warnings) == warned


def rank_events(pid, device, compute):
    events = [event for step in range(5) for event in iteration(step, compute)]
    return [event | {"pid": device if event["cat"] == "kernel" else pid} for event in events]


@pytest.mark.parametrize(
    ("devices", "order"), [((0, 1), None), ((0, 0), None), ((0, 1), "ts"), ((0, 1), "cat")]
)
def test_merged_processes_are_the_ranks_of_one_run(tmp_path, devices, order):
    events = rank_events(100, devices[0], 8000) + rank_events(101, devices[1], 12000)
    profile = load(tmp_path, sorted(events, key=lambda event: event[order]) if order else events)
    kernels = profile.spans.filter(name="gemm")
    assert set(kernels.select("rank", "duration_ns").rows()) == {(0, 8_000_000), (1, 12_000_000)}
    assert (len(profile.runs), kernels["launch_id"].null_count(), profile.warnings) == (1, 0, ())
    first = stallmap.diagnose(profile)[0]
    assert (first.kind, first.rank) == ("straggler", 1)
    assert first.gain == pytest.approx(4 / 14, abs=0.01)


def test_merged_processes_keep_the_ranks_that_they_are_named_after(tmp_path):
    events = rank_events("rank 5", 0, 8000) + rank_events("rank 2", 1, 12000)
    kernels = load(tmp_path, events).spans.filter(name="gemm")
    assert set(kernels.select("rank", "device").rows()) == {(5, 0), (2, 1)}


def test_a_helper_process_is_no_rank(tmp_path):
    profile = load(tmp_path, [*iteration(0), host("aten::stack", 5, 1) | {"pid": 77}])
    assert [part.rank for part in profile.ranks] == [None]


def allocation(ts, change, device_type, **totals):
    args = {"Bytes": change, "Device Type": device_type, "Device Id": 3 if device_type else -1}
    args |= {f"Total {name.title()}": value for name, value in totals.items()}
    return {"ph": "i", "name": "[memory]", "pid": 9, "tid": 1, "ts": ts, "args": args}


def test_memory_events_are_counters(tmp_path):
    events = [
        host("op", 1, 9),
        {"ph": "i", "name": "Record Window End", "pid": "", "ts": 10},
        allocation(4, -512, 1, allocated=1024, reserved=4096),
        allocation(3, 8, 0, allocated=8, reserved=0),
        allocation(2.001, 512, 1, allocated=1536, reserved=2048),
    ]
    counters = load(tmp_path, text_of(events, baseTimeNanoseconds=10**6)).counters
    assert counters.select("name", "device", pl.col("time_ns") - 10**6, "value").rows() == [
        ("memory_allocated", 3, 2001, 1536),
        ("memory_allocated", None, 3000, 8),
        ("memory_allocated", 3, 4000, 1024),
        ("memory_reserved", 3, 2001, 2048),
        ("memory_reserved", 3, 4000, 4096),
    ]
    assert set(counters["unit"]) == {"bytes"}


def test_old_memory_events_are_summed_for_each_device(tmp_path):
    events = [allocation(2, 512, 1), allocation(3, 8, 0), allocation(4, 100, 1), host("op", 1, 9)]
    counters = load(tmp_path, events).counters
    assert counters.select("device", "value").rows() == [(3, 512), (None, 8), (3, 612)]


def test_the_profilers_own_work_is_kept_apart_on_the_host(tmp_path):
    request = host("Activity Buffer Request", 2, 5, "overhead", tid=0) | {"pid": -1}
    spans = load(tmp_path, [host("op", 1, 9), request]).spans.filter(category="overhead")
    assert spans.select("kind", "device", "lane", "parent").rows() == [
        ("host", None, "profiler", None)
    ]
