"""Real PyTorch, JAX and TensorFlow traces against their independently computed values."""

import json
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import stallmap
from stallmap.timeline.intervals import Intervals
from tests.conftest import CORPUS

pytestmark = pytest.mark.corpus
WORK = ("compute", "comm", "memory")


def cases(folder):
    found = sorted((CORPUS / folder).glob("*.expected.json"))
    return [path.name.removesuffix(".expected.json") for path in found] or ["absent"]


def expected(folder, case):
    return json.loads((CORPUS / folder / f"{case}.expected.json").read_text(), parse_float=Decimal)


def ns(microseconds):
    return int(microseconds * 1000)


@pytest.mark.parametrize("case", cases("kineto"))
def test_pytorch_traces_match_to_the_nanosecond(case):
    values = expected("kineto", case)
    profile = stallmap.load(CORPUS / "kineto" / case, jobs=1, cache=False)
    devices = stallmap.build_report(profile).devices
    assert len(profile.runs) == 1
    assert sorted(Path(part.source).name for part in profile.ranks) == sorted(values["exact"])
    assert sum(source.skipped_records for source in profile.sources) == 0
    for part, spans in zip(profile.ranks, profile.iter_spans(), strict=True):
        exact = values["exact"][Path(part.source).name]
        own = pl.col("rank").eq_missing(part.rank)
        check_recording(profile, own, part.rank, spans, exact)
        if exact["gpu"] is not None:
            gpu = with_expert_parallel(exact["gpu"], values.get("expert_parallel"))
            check_device(devices.filter(own), spans, with_custom_all_reduce(gpu, spans))
            check_kernels(profile.ops.filter(own), gpu)
        elif "mtia_ccp_events" not in exact["complete_by_category"]:
            assert devices.is_empty()


@pytest.mark.parametrize("case", ["hta_two_ranks", "param_dlrm_8ranks"])
def test_collectives_pair_up_across_ranks(case):
    values = expected("kineto", case)["cross_rank"]
    profile = stallmap.load(CORPUS / "kineto" / case, jobs=1, cache=False)
    start = pl.col("start_ns")
    waits = (
        profile.collectives.select("rank", id="span_id")
        .join(profile.spans, on=("rank", "id"))
        .with_columns(turn=start.rank("ordinal").over("rank"))
        .with_columns(wait=start.max().over("turn") - start)
        .group_by(pl.col("rank").cast(pl.String))
        .agg(pl.len(), last=(pl.col("wait") == 0).sum(), us=pl.col("wait").sum() // 1000)
    )
    assert set(waits["len"]) == {values["collectives"]}
    assert dict(waits.select("rank", "last").iter_rows()) == values["arrived_last"]
    assert dict(waits.select("rank", "us").iter_rows()) == values["wait_us"]


def check_recording(profile, own, rank, spans, exact):
    facts = dict(profile.facts.filter(own).select("name", "value").iter_rows())
    assert rank == exact["rank"]
    assert facts["events"] == str(exact["events"])
    for name in ("world_size", "backend", "gpu_name"):
        assert facts.get(name) == (exact[name] and str(exact[name]))
    if exact["steps"]:
        steps = profile.steps.filter(own).select("step", "duration_ns").rows()
        marked = [(int(step["name"].split("#")[1]), ns(step["dur_us"])) for step in exact["steps"]]
        assert sorted(steps) == sorted(marked)
    waits = spans.filter(kind="input")
    waiting = Intervals.of(waits["start_ns"], waits["start_ns"] + waits["duration_ns"])
    assert waiting.total == ns(exact["dataloader_us"])


def with_expert_parallel(gpu, expert):
    """`exact` counts DeepSeek's communication as compute."""
    if expert is None:
        return gpu
    unions = {"comm": expert["comm_union_us"], "compute": expert["compute_union_us"]}
    exposed = expert["comm_union_us"] - expert["overlapped_us"]
    return {**gpu, "union_us": gpu["union_us"] | unions, "comm_exposed_us": exposed, "count": None}


def with_custom_all_reduce(gpu, spans):
    """`exact` counts an all-reduce outside NCCL as compute."""
    custom = [row for row in gpu["top5"] if "all_reduce_kernel" in row["name"]]
    if not custom:
        return gpu
    calls, moved = (sum(row[key] for row in custom) for key in ("count", "sum_us"))
    rest = spans.filter(pl.col("device").is_not_null(), kind="compute")
    compute = Decimal(Intervals.of(rest["start_ns"], rest["start_ns"] + rest["duration_ns"]).total)
    uncovered = gpu["union_us"]["compute"] - compute / 1000

    def shifted(key, more, fewer):
        old = gpu[key]
        return {key: old | {"comm": old["comm"] + more, "compute": old["compute"] - fewer}}

    return (
        gpu
        | shifted("count", calls, calls)
        | shifted("sum_us", moved, moved)
        | shifted("union_us", moved, uncovered)
        | {"comm_exposed_us": gpu["comm_exposed_us"] + uncovered}
    )


def check_device(devices, spans, gpu):
    (device,) = devices.to_dicts()
    figures = {f"{name}_ns": gpu[f"{name}_us"] for name in ("span", "busy", "idle", "comm_exposed")}
    figures |= {f"{kind}_ns": gpu["union_us"][kind] for kind in WORK}
    figures["idle_input_ns"] = gpu["idle_during_dataloader_us"]
    assert {name: device[name] for name in figures} == {k: ns(v) for k, v in figures.items()}
    work = spans.filter(pl.col("device").is_not_null(), pl.col("kind").is_in(WORK))
    assert work["lane"].n_unique() == gpu["streams"]
    assert work["launch_id"].null_count() == gpu["without_launch"]
    assert work["duration_ns"].sum() == sum(map(ns, gpu["sum_us"].values()))
    for kind, count in (gpu["count"] or {}).items():
        durations = work.filter(kind=kind)["duration_ns"]
        assert (len(durations), durations.sum()) == (count, ns(gpu["sum_us"][kind]))


def check_kernels(ops, gpu):
    kernels = ops.filter(pl.col("kind") == "device", pl.col("category") != "memory")
    top = [(row["name"], ns(row["sum_us"]), row["count"], ns(row["max_us"])) for row in gpu["top5"]]
    rows = kernels.select("name", "total_ns", "calls", "max_ns")
    assert set(top) <= set(rows.rows())
    assert [row[1] for row in top] == rows["total_ns"].sort(descending=True).head(5).to_list()


@pytest.mark.parametrize("case", cases("xla"))
def test_jax_and_tensorflow_traces_match(case):
    values = expected("xla", case)
    profile = stallmap.load(CORPUS / "xla" / f"{case}.trace.json.gz", jobs=1, cache=False)
    busy = {
        int(name.rpartition(":")[2]): ns(process["stream_busy_us"])
        for name, process in values["processes"].items()
        if process.get("stream_events")
    }
    devices = stallmap.build_report(profile).devices
    assert dict(devices.select("device", "busy_ns").iter_rows()) == busy
    marked = profile.steps.filter(profile.fact("step_source") != "repetition")
    assert marked["duration_ns"].to_list() == [ns(us) for us in values["step_markers_us"]]
    on_host = profile.spans.filter(pl.col("device").is_null())
    assert on_host.height == values["processes"]["/host:CPU"]["complete_events"]
    streamed = sum(process.get("stream_events", 0) for process in values["processes"].values())
    assert profile.spans.height - on_host.height == streamed
