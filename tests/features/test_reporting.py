"""Findings from totals, and the GPU and workload sections."""

import numpy as np
import pytest

import stallmap
from benchmarks.features import generate
from stallmap.report.kernel_names import brief_name, brief_names

BALANCED = {
    "a(int)": (100, 400),
    "b(int)": (100, 350),
    "c(int)": (100, 300),
    "cudaLaunchKernel": (300, 5),
}


@pytest.fixture
def diagnose(tmp_path):
    def diagnose(workload, more=""):
        (tmp_path / "p").write_text(generate.summary_csv(workload, np.random.default_rng(0)) + more)
        return stallmap.diagnose(tmp_path / "p")

    return diagnose


def test_copies_are_bounded_by_their_share(fixtures):
    transfer, hotspot = stallmap.diagnose(fixtures / "nvprof" / "summary.csv")
    assert (transfer.kind, transfer.basis, transfer.gain) == ("transfer", "bound", 0.35)
    assert (hotspot.kind, hotspot.gain) == ("hotspot", None)


@pytest.mark.parametrize(
    "harmless",
    [
        {},
        {"[CUDA memcpy DtoD]": (100, 400)},
        {"cudaMalloc": (1, 5e6)},
        {"cudaDeviceSynchronize": (100, 1000)},
        {"cudaLaunchKernel": (300, 300)},
        {"[CUDA memcpy HtoD]": (2000, 2), "cudaStreamSynchronize": (2000, 3)},
    ],
)
def test_nothing_stands_out_in_a_healthy_run(diagnose, harmless):
    assert diagnose(BALANCED | harmless) == []


@pytest.mark.parametrize(
    ("fault", "kind", "gain"),
    [
        ({"ncclAllReduceRingLLKernel_sum_f32(ncclColl)": (10, 10_500)}, "communication", 0.5),
        ({"tiny(int)": (20_000, 1), "cudaLaunchKernel": (20_300, 18.5)}, "launch", 0.75),
        ({"cudaStreamSynchronize": (2000, 50)}, "sync", None),
    ],
)
def test_a_planted_fault_is_named(diagnose, fault, kind, gain):
    found = diagnose(BALANCED | fault)[0]
    assert (found.kind, found.basis, found.gain) == (kind, "bound", pytest.approx(gain, abs=0.03))


def test_copies_in_a_recording_of_start_up_promise_no_gain(diagnose):
    loading = BALANCED | {"[CUDA memcpy HtoD]": (100, 4000)}
    assert diagnose(loading)[0].gain > 0.7
    (found,) = diagnose(loading | {"cudaMalloc": (1, 8_000_000)})
    assert (found.kind, found.gain) == ("transfer", None)
    assert "mostly start-up" in found.title


def test_page_migration_is_a_transfer(diagnose):
    unified = (
        "==1== Unified Memory profiling result:\n"
        "Count  Avg Size  Min Size  Max Size  Total Size  Total Time  Name\n"
        "  900  1.0000MB  1.0000MB  1.0000MB  900.0000MB  52.50000ms  Host To Device\n"
    )
    (found,) = diagnose(BALANCED, unified)
    assert (found.kind, found.gain) == ("transfer", pytest.approx(0.5, abs=0.03))


def test_a_report_on_many_profiles_stays_short(tmp_path):
    copying = BALANCED | {"[CUDA memcpy HtoD]": (10, 9000)}
    generate.write_folders(tmp_path, {"fast": BALANCED, "slow": copying}, each=30)
    report = stallmap.build_report(tmp_path)
    (finding,) = report.findings
    assert finding.evidence[0].startswith("30 of 60 runs")
    keys = [section.key for section in report.sections]
    assert (keys.count("features"), keys.count("gpu")) == (1, 1)
    assert len(keys) < 10


def test_one_profile_shows_its_gpu_and_no_workloads(cli, fixtures):
    outcome = cli("report", fixtures / "nvprof" / "summary.csv")
    assert "Workloads" not in outcome.out
    for text in ("Copies to the GPU", "300.00 ms", "SM Clock", "182.5", "Tesla V100"):
        assert text in outcome.out
    assert "not recorded" in outcome.err


def test_names_from_files_stay_text_in_the_page(tmp_path, open_report):
    hostile = "<img src=x onerror=alert(1)>"
    workloads = {"<b>a": BALANCED, "b": BALANCED | {hostile: (1, 9000)}}
    generate.write_folders(tmp_path / "set", workloads, each=3)
    stallmap.build_report(tmp_path / "set").write_html(tmp_path / "r.html")
    text = open_report(tmp_path / "r.html").text_content("body")
    assert hostile in text
    assert "What sets each label apart" in text


@pytest.mark.parametrize(
    ("name", "brief"),
    [
        ("void a::b::gemm<float, int=4>(float*, int)", "gemm"),
        (
            "void at::each<at::BinaryFunctor<float, at::AddFunctor<float>>>(int)",
            "AddFunctor (each)",
        ),
        (
            "_ZN2at6native18elementwise_kernelILi4EZNS0_11gelu_kernelEvEEEviT0_",
            "gelu_kernel (elementwise_kernel)",
        ),
        ("void (anonymous namespace)::fill<int>(int*)", "fill"),
        ("[CUDA memcpy HtoD]", "[CUDA memcpy HtoD]"),
        ("Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pageable -> Device)"),
        ("void cutlass::Kernel2<cutlass_80_sgemm_tn>(Params)", "cutlass_80_sgemm_tn (Kernel2)"),
        ("aten::mm", "aten::mm"),
    ],
)
def test_brief_names(name, brief):
    assert brief_name(name) == brief


def test_names_that_shorten_alike_stay_apart():
    briefs = brief_names(["f<int>(int)", "f<float>(int)", "g()"])
    assert [brief[:3] for brief in briefs.values()] == ["f #", "f #", "g"]
    assert len(set(briefs.values())) == 3
    elsewhere = brief_names(["f<char>(int)", "f<float>(int)", "f<int>(int)"])
    assert elsewhere["f<int>(int)"] == briefs["f<int>(int)"]
