"""XPlane profiles: real ones of JAX on a CPU, and written ones for GPUs and TPUs."""

import gzip
import shutil

import polars as pl
import pytest

import stallmap
from tests.xplane.planes import fields, instruction, load, plane, program

A100 = {"compute_cap_major": 8, "core_count": 108, "memory_size": 80 * 2**30}
START = 1_700_000_000 * 10**9


def environment(start=START):
    return plane("Task Environment", profile_start_time=start, profile_stop_time=start + 10**9)


def gpu_job(compute=9000):
    """Each step has a product of two kernels, an all-reduce and a wait for the loss."""
    host, stream = [], []
    kernels = [("ampere_sgemm_128x64_tn", "gemm.1", compute), ("splitk_reduce", "gemm.1", 10)]
    kernels.append(("ncclDevKernel_Generic", "all-reduce-start", 9900 - compute))
    for step in range(4):
        began = at = 10_000 * step
        host.append(("train", began, 10_000, {"_r": 1, "step_num": step}))
        for index, (name, operation, duration) in enumerate(kernels):
            link = {"correlation_id": 3 * step + index + 1}
            host.append(("cuLaunchKernel", began + 10 * index + 1, 5, link))
            stream.append((name, at + 20, duration, link | {"hlo_op": operation, "program_id": 7}))
            at += duration
        host.append(("$api.py:9 block_until_ready", began + 50, 9890))
    config = '{"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"]}}'
    scope = fields((2, "jit(step)/transpose(jvp(Model))/Dense_0/dot_general"))
    hlo = program(
        7,
        instruction(1, "a", "parameter", [4096, 2048]),
        instruction(2, "b", "parameter", [2048, 8192]),
        instruction(
            3,
            "gemm.1",
            "custom-call",
            [4096, 8192],
            1,
            2,
            more=[(28, "__cublas$gemm"), (43, config), (7, scope)],
        ),
        instruction(4, "all-reduce-start", "all-reduce-start", [4096, 8192], 3),
    )
    lines = {"Stream #7(Compute)": stream, "TensorFlow Ops": stream}
    return hlo, plane("/device:GPU:1", lines, **A100), plane("/host:CPU", {"python": host})


def test_a_gpu_gives_steps_launches_collectives_and_work(tmp_path):
    profile = load(tmp_path, *gpu_job(), environment())
    assert profile.steps["start_ns"].to_list() == [START + 10**7 * step for step in range(4)]
    kernels = profile.spans.filter(device=1)
    assert (kernels.height, kernels["launch_id"].null_count()) == (12, 0)
    assert set(profile.collectives.select("op", "bytes").rows()) == {
        ("all_reduce", 4 * 4096 * 8192)
    }
    work = profile.table("work").select("name", "precision", "flops", "device_ns")
    assert work.rows() == [("gemm.1", "fp32", 2 * 4096 * 2048 * 8192, 9_010_000)] * 4


def test_jax_gets_the_same_diagnosis_in_its_own_words(tmp_path):
    report = stallmap.build_report(load(tmp_path, *gpu_job()))
    first = report.to_dict()["findings"][0]
    assert (first["cause"], first["gain"]) == ("precision", pytest.approx(0.837, abs=0.01))
    assert "jnp.bfloat16" in first["advice"]
    [section] = (section for section in report.sections if section.key == "efficiency")
    tops = {b.title: b.frame.row(0)[0] for b in section.blocks if hasattr(b, "frame")}
    assert (tops["By phase"], tops["By module"]) == ("backward", "Dense")


def test_hosts_that_recorded_together_are_the_ranks_of_one_run(tmp_path):
    hosts = {"w2": (6000, START), "w10": (9000, START + 5), "later": (6000, START + 10**11)}
    for name, (compute, start) in hosts.items():
        (tmp_path / name).write_bytes(b"".join(gpu_job(compute)) + environment(start))
    for _ in ("parsed", "cached"):
        profile = stallmap.load(tmp_path)
        job = profile.only(tmp_path.name)
        assert len(profile.runs) == 2
        assert set(job.spans.filter(duration_ns=9_000_000)["rank"]) == {1}
        assert ("straggler", 1) in [(found.kind, found.rank) for found in stallmap.diagnose(job)]


def tpu_job():
    """The host asks for every program at once, and the runtime enqueues each when its turn
    comes."""
    main, runtime, programs, operations = [], [], [], []
    for step in range(3):
        asked, runs, link = 100 * step, 1000 + 1000 * step, 2**63 + step
        main += [
            ("train", asked, 100, {"step_num": step}),
            ("Execute", asked + 5, 9, {"_pt": 7, "_p": step}),
        ]
        runtime.append(("Issue", runs - 9, 8, {"_ct": 7, "_c": step}))
        runtime.append(("DoEnqueueProgram", runs - 8, 2, {"_pt": 12, "_p": link}))
        programs.append(("jit_step", runs, 1000, {"_ct": 12, "_c": link - 2**64}))
        operations += [("while.1", runs, 900), ("fusion.1", runs, 900), ("psum.3", runs + 900, 100)]
    categories = {"while.1": "while", "fusion.1": "convolution fusion", "psum.3": "all-reduce"}
    shared = {
        name: {"hlo_category": own, "program_id": 1, "flops": 10**11, "bytes_accessed": 10**6}
        for name, own in categories.items()
    }
    lines = {"XLA Modules": programs, "XLA Ops": operations}
    device = plane("/device:TPU:0", lines, shared, peak_teraflops_per_second=200.0)
    return device, plane("/host:CPU", {"main": main, "runtime": runtime})


def test_a_tpu_counts_its_own_flops_in_the_step_that_asked_for_them(tmp_path):
    profile = load(tmp_path, *tpu_job())
    ran = profile.spans.filter(device=0).sort("start_ns").select("name", "kind", "step").rows()
    assert ran == [
        (*own, step) for step in range(3) for own in (("fusion.1", "compute"), ("psum.3", "comm"))
    ]
    [found] = stallmap.build_report(profile).to_dict()["efficiency"]
    assert found["peak_flops_per_s"] == 200e12
    assert found["mfu"] == pytest.approx(0.5)


def test_a_devices_steps_serve_where_the_host_marks_none(tmp_path):
    steps = [(str(step), 10 * step, 9, {"group_id": step}) for step in range(2)]
    device = plane("/device:GPU:0", {"Stream #1": [("k", 11, 5)], "Steps": steps})
    profile = load(tmp_path, device)
    assert profile.steps.select("step", "duration_ns").rows() == [(0, 9000), (1, 9000)]
    assert profile.spans.filter(name="k")["step"].to_list() == [1]


def test_the_allocator_fills_counters(tmp_path):
    names = {"GPU_3_bfc": 512, "xla_gpu_host_bfc": 8}
    events = [
        ("MemoryAllocation", 1, 0, {"allocator_name": n, "bytes_allocated": b})
        for n, b in names.items()
    ]
    counters = load(tmp_path, plane("/host:CPU", {"python": events})).counters
    assert counters.select("name", "device", "value").rows() == [("memory_allocated", 3, 512)]


def test_damage_costs_only_the_planes_that_it_touches(tmp_path):
    hlo, device, host = gpu_job()
    cut = load(tmp_path, hlo, device, host[:-20])
    assert (cut.spans.height, cut.fact("cut_off")) == (12, "True")
    broken = load(tmp_path, hlo, device[:-1] + b"\xff", fields((1, b"\x0f")), host)
    assert (broken.spans.height, broken.sources[0].skipped_records) == (32, 1)


def test_a_file_that_was_converted_to_text_is_refused(tmp_path, fixtures):
    content = gzip.decompress((fixtures / "xplane/jax_cpu_healthy.xplane.pb.gz").read_bytes())
    with pytest.raises(stallmap.InputError, match="converted to text"):
        load(tmp_path, content.decode(errors="replace").encode())


def test_the_profilers_messages_are_not_repeated(tmp_path):
    profile = load(tmp_path, *gpu_job(), fields((3, "secret-host: 12 events dropped")))
    assert ["dropped events" in text and "secret" not in text for text in profile.warnings] == [
        True
    ]


def staged(fixtures, name):
    return stallmap.load(fixtures / "xplane" / f"jax_cpu_{name}.xplane.pb.gz")


def test_the_staged_runs_of_jax_get_their_verdicts(fixtures):
    healthy, starved, recompiling = (
        stallmap.diagnose(staged(fixtures, name))
        for name in ("healthy", "input_bound", "recompile")
    )
    assert healthy == []
    assert [(f.kind, f.gain) for f in starved] == [("input", pytest.approx(150 / 207, abs=0.03))]
    [pause] = recompiling
    assert (pause.kind, "Step 4" in pause.evidence[0]) == ("pause", True)
    assert "compil" in " ".join([pause.title, *pause.evidence])


def test_flops_come_from_the_compiled_program(fixtures):
    work = staged(fixtures, "healthy").table("work").filter(step=3)
    sides = work["shapes"].str.extract_all(r"\d+").cast(pl.List(pl.Int64)).to_list()
    assert work.height >= 6
    assert [flops**2 for flops in work["flops"]] == [
        4 * a * b * c * d * result
        for (a, b, c, d), result in zip(sides, work["elements"], strict=True)
    ]


def test_the_json_that_repeats_a_profile_is_not_a_second_run(fixtures, tmp_path):
    plane = min((fixtures / "xplane").glob("*.xplane.pb*"))
    shutil.copy(plane, tmp_path / "host.xplane.pb")
    shutil.copy(
        min((fixtures / "kineto" / "ddp_2ranks").iterdir()), tmp_path / "host.trace.json.gz"
    )
    profile = stallmap.load(tmp_path)
    assert (len(profile.runs), len(profile.skipped)) == (1, 1)
