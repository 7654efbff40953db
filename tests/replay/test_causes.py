"""Each cause is planted in a simulated job, and its gain held against the job without it."""

import re

import numpy as np
import pytest

import stallmap
from tests.replay.simulation import LOADER, Cluster

RANK_2 = np.array([0, 0, 1, 0])
NOTHING = np.zeros(8)


def gpu_job(
    ranks=1, load=0.05, upload=0, slow=1, reduce=1, overlap=False, pauses=NOTHING, label=None,
    layer=4, dispatch=0.02, layers=12, items=False, host=0, convert=0, skews=0.0, fetch=0,
    sync=True,
):  # fmt: skip
    job = Cluster(ranks, skews)
    for step, pause in enumerate(pauses):
        with job.step():
            job.idle(fetch) if fetch else job.load(load)
            if upload:
                job.upload(upload)
            for number in range(layers):
                factor = slow(step) if callable(slow) else slow
                job.kernel("gemm", layer * factor, dispatch)
                if convert:
                    job.kernel("cudnn::nchwToNhwcKernel", convert)
                if items:
                    job.item()
                    job.idle(0.8)
                if overlap and number == 2:
                    job.all_reduce(reduce, wait=False)
            if ranks > 1:
                job.all_reduce(1 if overlap else reduce)
            job.kernel("adam", layer / 4, dispatch)
            if sync:
                job.item()
            job.work("aten::sort", host)
            job.work(label, pause, "user_annotation") if label else job.idle(pause)
    return job


def cpu_job(ranks=4, load=0.05, slow=1, reduce=0.5, hidden=0, pauses=NOTHING, late=0, size=1 << 24):
    job, noise = Cluster(ranks), np.random.default_rng(0)
    for step, pause in enumerate(pauses):
        with job.step():
            job.load(load)
            job.work("aten::mm", 30 * (slow(step) if callable(slow) else slow))
            if hidden:
                job.gloo(hidden * noise.uniform(0.8, 1.2), meanwhile=40)
                job.work("aten::mm", 1)
            job.gloo(reduce * noise.uniform(0.8, 1.2), size)
            job.idle(20 + late)
            job.work("aten::add_", 0.2)
            job.idle(pause)
    return job


def every_fourth(ms):
    return [ms * (step % 4 == 2) for step in range(8)]


def rotating(step):
    return np.roll([0.6, 0.9, 1.1, 1.4], step)


SMALL = {"layer": 0.01, "layers": 60}
CASES = {
    "loader": (gpu_job, {}, {"load": 20}, "input", 0),
    "loader on one rank": (gpu_job, {"ranks": 4}, {"load": 0.05 + 20 * RANK_2}, "input", 2),
    "loaders everywhere": (gpu_job, {"ranks": 4}, {"load": 20}, "input", None),
    "unlabelled loader": (gpu_job, {"upload": 0.3}, {"fetch": 20}, "input", 0),
    "slow device": (gpu_job, {"ranks": 4}, {"slow": 1 + 0.5 * RANK_2}, "straggler", 2),
    "slow device, wrong clocks": (
        gpu_job, {"ranks": 4, "skews": [0, 400, -90, 7]}, {"slow": 1 + 0.5 * RANK_2}, "straggler", 2
    ),
    "slow host": (gpu_job, {"ranks": 4}, {"host": 20 * RANK_2}, "straggler", 2),
    "larger batch": (
        gpu_job, {"ranks": 4}, {"slow": 1 + RANK_2, "load": 0.05 + 7 * RANK_2}, "straggler", 2
    ),
    "uneven batches": (gpu_job, {"ranks": 4}, {"slow": rotating}, "imbalance", None),
    "exposed all-reduce": (gpu_job, {"ranks": 4}, {"reduce": 25}, "communication", None),
    "partly hidden all-reduce": (
        gpu_job, {"ranks": 2, "overlap": True}, {"reduce": 60}, "communication", None
    ),
    "unlabelled pause": (gpu_job, {}, {"pauses": every_fourth(90)}, "pause", 0),
    "pause on one rank": (gpu_job, {"ranks": 4}, {"pauses": every_fourth(90 * RANK_2)}, "pause", 2),
    "checkpoint": (gpu_job, {"label": "save_checkpoint"}, {"pauses": every_fourth(90)}, "pause", 0),
    "small kernels": (gpu_job, {**SMALL, "dispatch": 0}, {"dispatch": 0.05}, "launch", 0),
    "item in each layer": (gpu_job, {"layer": 2}, {"items": True}, "sync", 0),
    "pageable copy": (gpu_job, {}, {"upload": 15}, "transfer", 0),
    "host code": (gpu_job, {"sync": False}, {"host": 80}, "hotspot", 0),
    "host code behind a sync": (gpu_job, {}, {"host": 20}, "sync", 0),
    "layout conversions": (gpu_job, {}, {"convert": 1}, "hotspot", 0),
    "gloo: loader": (cpu_job, {}, {"load": 0.05 + 20 * RANK_2}, "input", 2),
    "gloo: slow rank": (cpu_job, {}, {"slow": 1 + RANK_2}, "straggler", 2),
    "gloo: late after the all-reduce": (cpu_job, {}, {"late": 25 * RANK_2}, "straggler", 2),
    "gloo: one of two": (cpu_job, {"ranks": 2}, {"slow": np.array([1, 2])}, "straggler", 1),
    "gloo: a gradual range": (cpu_job, {}, {"slow": rotating(0)}, "imbalance", None),
    "gloo: two slow ranks": (cpu_job, {}, {"slow": np.array([0.5, 1.5] * 2)}, "imbalance", None),
    "gloo: uneven batches": (cpu_job, {}, {"slow": rotating}, "imbalance", None),
    "gloo: blocking, then a sleep": (cpu_job, {}, {"reduce": 25}, "communication", None),
    "gloo: pause": (cpu_job, {}, {"pauses": every_fourth(90 * RANK_2)}, "pause", 2),
    "gloo: pause on all ranks": (cpu_job, {}, {"pauses": every_fourth(90)}, "pause", None),
    "gloo: pause in every other step": (cpu_job, {}, {"pauses": [60, 0] * 4}, "pause", None),
}  # fmt: skip
FIXED = {"checkpoint": {"pauses": every_fourth(9)}, "host code": {"host": 8}}
"""Work that users want is thinned, and not removed."""


def diagnosed(job, folder):
    """Without the 20 ms of unrecorded code that every CPU job here has, for waits to hide in."""
    found = stallmap.diagnose(job.save(folder))
    return [f for f in found if not f.title.startswith("Unrecorded code")]


@pytest.mark.parametrize("case", CASES)
def test_the_planted_cause_comes_first_with_its_twins_gain(case, tmp_path):
    build, base, fault, kind, rank = CASES[case]
    faulty, twin = build(**{**base, **fault}), build(**base | FIXED.get(case, {}))

    first, *others = diagnosed(faulty, tmp_path)

    assert (first.kind, first.rank) == (kind, rank)
    assert first.gain == pytest.approx(1 - twin.step_ms / faulty.step_ms, abs=0.03)
    assert [other.kind for other in others] == []
    assert first.section == "replay"
    assert first.window_ns[0] < first.window_ns[1]


@pytest.mark.parametrize(
    "job",
    [
        lambda: gpu_job(),
        lambda: gpu_job(ranks=4, skews=[0, 3, -2, 50]),
        lambda: gpu_job(ranks=2, overlap=True, reduce=30),
        lambda: gpu_job(pauses=[200, *NOTHING]),
        lambda: cpu_job(),
        lambda: cpu_job(hidden=20),
        lambda: cpu_job(slow=lambda step: np.random.default_rng(step).uniform(0.8, 1.2, 4)),
    ],
    ids=["one GPU", "wrong clocks", "overlap", "warm-up", "gloo", "gloo overlap", "noise"],
)
def test_a_healthy_run_gets_nothing(job, tmp_path):
    assert diagnosed(job(), tmp_path) == []


def test_waits_are_inferred_where_the_trace_has_no_synchronising_calls(tmp_path):
    faulty, twin = gpu_job(ranks=4, slow=1 + 0.5 * RANK_2), gpu_job(ranks=4)
    faulty.events = [
        [event for event in events if not re.search("Synchronize|scalar", event["name"])]
        for events in faulty.events
    ]
    (finding,) = stallmap.diagnose(faulty.save(tmp_path))
    assert (finding.kind, finding.rank) == ("straggler", 2)
    assert finding.gain == pytest.approx(1 - twin.step_ms / faulty.step_ms, abs=0.01)


def test_host_code_in_a_recording_without_steps_is_named_and_has_no_gain(tmp_path):
    job = Cluster()
    job.kernel("fill", 1)
    job.work("aten::sort", 900)
    job.kernel("gemm", 10)
    (finding,) = stallmap.diagnose(job.save(tmp_path))
    assert (finding.kind, finding.gain) == ("hotspot", None)
    assert "may be set-up" in finding.evidence[0]
    assert "aten::sort" in finding.title


def test_tensorflows_wait_for_data_counts_on_any_thread_and_a_prefetchers_does_not(tmp_path):
    def job(name):
        cluster = Cluster()
        for _ in range(3):
            with cluster.step():
                cluster.record("user_annotation", name, cluster.host, cluster.host + 10, lane=5)
                cluster.work("train_function", 40)
        return cluster

    (finding,) = stallmap.diagnose(job("IteratorGetNextOp::DoCompute").save(tmp_path / "pool"))
    assert (finding.kind, finding.gain) == ("input", pytest.approx(0.25, abs=0.01))
    assert ".prefetch(" in finding.advice
    assert stallmap.diagnose(job(LOADER).save(tmp_path / "background")) == []


def test_two_faults_are_both_found_and_the_larger_comes_first(tmp_path):
    job = cpu_job(load=0.05 + 30 * RANK_2, reduce=15)
    found = diagnosed(job, tmp_path)
    assert [(f.kind, f.rank) for f in found] == [("input", 2), ("communication", None)]


def test_a_slow_loader_is_not_also_blamed_on_the_sync_that_exposes_it(tmp_path):
    profile = stallmap.load(gpu_job(load=30).save(tmp_path))
    assert stallmap.what_if(profile, without="sync").gain > 0.3
    assert [finding.kind for finding in stallmap.diagnose(profile)] == ["input"]


def test_a_straggler_is_told_by_what_it_was_doing(tmp_path):
    (finding,) = stallmap.diagnose(gpu_job(ranks=4, host=20 * RANK_2).save(tmp_path))
    assert "aten::sort (20.00 ms)" in finding.evidence[1]
    assert "last at" in finding.evidence[2]


def test_host_code_that_one_rank_runs_in_most_steps_names_that_rank(tmp_path):
    job = gpu_job(ranks=4, sync=False, pauses=[80 * RANK_2 * (step % 3 > 0) for step in range(9)])
    [finding] = [own for own in stallmap.diagnose(job.save(tmp_path)) if own.cause == "host_code"]
    assert (finding.rank, "on rank 2" in finding.title) == (2, True)


def test_the_window_shows_the_loader_on_the_ranks_own_clock(tmp_path):
    job = gpu_job(ranks=4, load=0.05 + 20 * RANK_2, skews=[0, 0, 5000, 0])
    profile = stallmap.load(job.save(tmp_path))
    (finding,) = stallmap.diagnose(profile)
    start, end = finding.window_ns
    span = profile.spans.filter(rank=2, start_ns=start, duration_ns=end - start)
    assert span["kind"].to_list() == ["input"]
    assert "num_workers" in finding.advice


@pytest.mark.parametrize(
    ("label", "setting"), [("save_checkpoint", "async_save"), ("gc.collect", "gc.freeze()")]
)
def test_a_labelled_pause_gets_its_own_advice(label, setting, tmp_path):
    job = gpu_job(pauses=every_fourth(90) * 2, label=label)
    (finding,) = stallmap.diagnose(job.save(tmp_path))
    assert finding.advice.index(setting) < 60
    assert "every 4 steps" in finding.evidence[0]


def test_with_ranks_missing_communication_is_only_a_bound(tmp_path):
    job = gpu_job(ranks=4, slow=1 + 0.5 * RANK_2)
    (finding,) = stallmap.diagnose(job.save(tmp_path, ranks=[0, 1]))
    assert (finding.kind, finding.basis) == ("communication", "bound")
    assert finding.advice.startswith("First record every rank")


def test_jitter_of_a_few_tiny_gloo_messages_is_not_communication(tmp_path):
    job = Cluster(2)
    for transfer in [0.3, 9, 14, 0.4, 11, 8]:
        with job.step():
            job.work("aten::mm", 50)
            job.gloo(transfer, size=1024)
            job.work("aten::add_", 0.1)
    assert stallmap.diagnose(job.save(tmp_path)) == []


def test_many_tiny_messages_are_worth_fusing(tmp_path):
    job = Cluster(2)
    for _ in range(4):
        with job.step():
            job.work("aten::mm", 30)
            for _ in range(40):
                job.gloo(0.3, size=1024)
            job.work("aten::add_", 0.1)
    (finding,) = stallmap.diagnose(job.save(tmp_path))
    assert finding.kind == "communication"
    assert finding.advice.startswith("Send fewer, larger messages")


def test_two_ranks_that_take_turns_at_long_batches_have_no_pause(tmp_path):
    job = cpu_job(ranks=2, slow=lambda step: np.roll([0.5, 1.5], step), pauses=[0] * 15)

    assert [finding.kind for finding in diagnosed(job, tmp_path)] == ["imbalance"]


def test_a_large_idle_share_without_a_device_is_a_finding(tmp_path):
    (finding,) = stallmap.diagnose(cpu_job(ranks=1).save(tmp_path))
    assert (finding.cause, finding.gain) == ("host_code", pytest.approx(0.9 * 20 / 51, abs=0.02))


def test_steps_in_which_the_same_work_is_slower_are_no_pause(tmp_path):
    assert diagnosed(cpu_job(ranks=1, slow=lambda step: 1 + 3 * (step % 4 == 2)), tmp_path) == []


def test_gradients_that_are_reduced_after_every_micro_batch(tmp_path):
    def job(every_time):
        cluster = Cluster(2)
        for _ in range(4):
            with cluster.step():
                for micro in range(4):
                    with cluster.range("DistributedDataParallel.forward"):
                        cluster.kernel("gemm", 5)
                    if every_time or micro == 3:
                        with cluster.range("nccl:all_reduce"):
                            cluster.all_reduce(4)
                cluster.item()
        return cluster

    first = stallmap.diagnose(job(True).save(tmp_path / "faulty"))[0]
    assert (first.cause, "no_sync()" in first.advice) == ("gradient_sync", True)
    assert first.gain == pytest.approx(1 - job(False).step_ms / job(True).step_ms, abs=0.01)
    assert stallmap.diagnose(job(False).save(tmp_path / "fixed"))[0].cause == "exposed"


@pytest.mark.parametrize(
    ("sign", "advised", "not_advised"),
    [
        ("FSDP::all_gather", "set_modules_to_forward_prefetch", "HYBRID_SHARD"),
        ("FullyShardedDataParallel.forward", "forward_prefetch=True", "fully_shard"),
    ],
)
def test_advice_is_for_the_generation_of_fsdp_in_use(sign, advised, not_advised, tmp_path):
    job = Cluster(2)
    for _ in range(3):
        with job.step(), job.range(sign):
            job.kernel("ncclDevKernel_AllGather_RING_LL", 10, together=True)
            job.kernel("gemm", 10)
            job.item()
    (finding,) = stallmap.diagnose(job.save(tmp_path))
    assert (advised in finding.advice, not_advised in finding.advice) == (True, False)


@pytest.mark.parametrize(
    ("gather", "reduce", "advised", "saved_ms"),
    [(12, 8, "forward_prefetch", 12), (8, 12, "set_requires_gradient_sync", 6)],
)
def test_a_fix_for_fsdp_gains_only_from_its_own_collectives(
    gather, reduce, advised, saved_ms, tmp_path
):
    job = Cluster(2)
    for _ in range(3):
        with job.step(), job.range("FSDP::all_gather"):
            job.kernel("ncclDevKernel_AllGather_RING_LL", gather, together=True)
            job.kernel("gemm", 20)
            job.kernel("ncclDevKernel_ReduceScatter_Sum_f32_RING_LL", reduce, together=True)
            job.item()
    (finding,) = stallmap.diagnose(job.save(tmp_path))
    assert advised in finding.advice
    assert finding.gain == pytest.approx(saved_ms / 40, abs=0.01)


def test_a_job_that_replays_graphs_is_not_told_to(tmp_path):
    job = gpu_job(**SMALL, dispatch=0.05)
    job.work("cudaGraphLaunch", 0.01, "cuda_runtime")
    (finding,) = stallmap.diagnose(job.save(tmp_path))
    assert (finding.cause, "reduce-overhead" in finding.advice) == ("launch", False)


def ddp_job(reduce, on_device):
    job = Cluster(2)
    for _ in range(4):
        with job.step():
            with job.range("DistributedDataParallel.forward"):
                job.kernel("gemm", 20) if on_device else job.work("aten::mm", 20)
            job.all_reduce(reduce) if on_device else job.gloo(reduce)
            job.item() if on_device else job.work("aten::add_", 0.1)
    return job


@pytest.mark.parametrize(("on_device", "advised"), [(True, "bf16_compress"), (False, "no_sync")])
def test_the_gain_under_ddp_is_that_of_half_the_transfers(on_device, advised, tmp_path):
    profile = stallmap.load(ddp_job(30, on_device).save(tmp_path))
    (finding,) = stallmap.diagnose(profile)
    half, none = (1 - ddp_job(ms, on_device).step_ms / 50.2 for ms in (15, 0.01))
    assert advised in finding.advice
    assert finding.gain == pytest.approx(half, abs=0.01)
    assert stallmap.what_if(profile, without="exposed").gain == pytest.approx(none, abs=0.01)


def test_gradients_that_are_in_bf16_already_are_not_compressed(tmp_path):
    for path in ddp_job(30, True).save(tmp_path).iterdir():
        path.write_text(path.read_text().replace("Sum_f32", "Sum_bf16"))
    assert "no_sync" in stallmap.diagnose(tmp_path)[0].advice
