import re

import pytest

import stallmap
from stallmap.model.errors import InputError
from stallmap.timeline import breakdown

HEADER = "Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name\n"
GEMM = ("gemm<float, 2>(int)", 2, 3000, 1500, 1000, 2000)
CALLS = "Time (%),Total Time (ns),Num Calls,Name\n100.0,50,5,"


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "stats").write_text(text, "utf-8")
        return stallmap.load(tmp_path / "stats")

    return read


def figures(profile):
    return profile.ops.select("name", "calls", "total_ns", "avg_ns", "min_ns", "max_ns").rows()


@pytest.mark.parametrize(
    "text",
    [
        HEADER + '100.0,3000,2,1500.0,1500.0,1000,2000,707.1,"gemm<float, 2>(int)"\n',
        HEADER.replace("ns)", "μs)") + '100.0,3.0,2,1.5,1.5,1.0,2.0,0.7,"gemm<float, 2>(int)"\n',
        HEADER.replace(",", ";")
        + "100,0;3.000;2;1.500,0;1500;1000;2000;707,1;gemm<float, 2>(int)\n",
        "Time(%),Total Time (ns),Instances,Average,Minimum,Maximum,Name\n"
        '100.0,3000,2,1500.0,1000,2000,"gemm<float, 2>(int)"\n',
        "Time(%),Total Time (ms),Instances,Average,Minimum,Maximum,Name\n"
        '100.0,0.003,2,0.0015,0.001,0.002,"gemm<float, 2>(int)"\n',
        "CUDA Kernel Statistics (microseconds)\n\n"
        "Time(%)  Total Time  Instances  Average  Minimum  Maximum  Name\n"
        "-------  ----------  ---------  -------  -------  -------  ----\n"
        "  100.0           3          2      1.5        1        2  gemm<float, 2>(int)\n",
        "+----------+-----------------+-----------+----------+----------+----------+------+\n"
        "| Time (%) | Total Time (ns) | Instances | Avg (ns) | Min (ns) | Max (ns) | Name |\n"
        "+----------+-----------------+-----------+----------+----------+----------+------+\n"
        "|    100.0 |           3,000 |  2 |  1,500.0 | 1,000 | 2,000 | gemm<float, 2>(int) |\n"
        "+----------+-----------------+-----------+----------+----------+----------+------+\n",
    ],
)
def test_every_layout_and_unit_gives_the_same_row(load, text):
    profile = load(text)
    assert (figures(profile), profile.warnings) == ([GEMM], ())


def test_each_report_of_a_text_file_has_its_own_kind(fixtures):
    ops = stallmap.load(fixtures / "nsys_stats" / "all_reports.txt").ops
    totals = ops.group_by("kind", "category").agg("total_ns")
    assert {(kind, category): times for kind, category, times in totals.iter_rows()} == {
        ("host", "annotation"): [4_500_000_000],
        ("host", "host"): [5_000_000_000, 18_000_000],
        ("api", None): [3_000_000_000, 151_800_000],
        ("device", "compute"): [3_000_000_000, 600_000_000],
        ("device", "comm"): [400_000_000],
        ("device", "memory"): [35_000_000],
    }
    assert ops["bytes"].drop_nulls().to_list() == [419_430_000]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: re.sub(" +", " ", text),
        lambda text: re.sub("(?m)^", " 3: ", text),
        lambda text: re.sub("(?m)^ +", "", text),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: f"loss 0.31\n{text}Generated:\n    train.sqlite\n",
    ],
)
def test_text_survives_pasting_and_launchers(load, fixtures, change):
    path = fixtures / "nsys_stats" / "all_reports.txt"
    profile = load(change(path.read_text()))
    assert (figures(profile), profile.warnings) == (figures(stallmap.load(path)), ())


def test_files_of_one_profile_are_one_run_and_calls_are_known_without_a_title(tmp_path):
    (tmp_path / "a_cuda_api_sum.csv").write_text(CALLS + "cudaMalloc\n")
    (tmp_path / "a_osrt_sum.csv").write_text(CALLS + "poll\n")
    profile = stallmap.load(tmp_path, jobs=1)
    assert len(profile.runs) == 1
    assert profile.ops.select("name", "kind").rows() == [("cudaMalloc", "api"), ("poll", "host")]


def test_a_report_that_comes_twice_is_two_runs(load, fixtures):
    profile = load((fixtures / "nsys_stats" / "kernels.csv").read_text() * 2)
    assert profile.ops.group_by("run").len()["len"].to_list() == [3, 3]


def test_a_combined_report_adds_only_what_is_new(load):
    profile = load(
        "Time (%),Total Time (ns),Instances,Category,Operation\n"
        "60.0,30,2,CUDA_KERNEL,gemm\n40.0,20,1,MEMORY_OPER,[CUDA memset]\n"
        "Time (%),Total Time (ns),Instances,Name\n100.0,30,2,gemm\n"
    )
    assert profile.ops.select("name", "total_ns").rows() == [("gemm", 30), ("[CUDA memset]", 20)]


def test_the_gpu_trace_is_a_timeline(fixtures):
    profile = stallmap.load(fixtures / "nsys_stats" / "gpu_trace.csv")
    row = breakdown.devices(profile).select("device", "span_ns", "idle_ns", "comm_exposed_ns")
    assert row.rows() == [(1, 3_000_000, 100_000, 500_000)]


def test_missing_and_damaged_rows_are_reported(load):
    row = "60.0,3000,2,1500.0,1500.0,1000,2000,707.1,gemm\n"
    assert "adds up to 60.0%" in load(HEADER + row).warnings[0]
    assert "no number" in load(HEADER + row.replace("60.0", "many")).warnings[0]
    damaged = load(HEADER + row + "40.0,20")
    assert (damaged.sources[0].skipped_records, damaged.ops.height) == (1, 1)
    assert "line 3" in damaged.warnings[0]


def test_a_skipped_report_says_that_nothing_was_captured(load):
    profile = load("\nSKIPPED: a.sqlite does not contain CUDA kernel data.\n")
    assert profile.ops.is_empty()
    assert "no kernels were captured" in profile.warnings[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEADER, "no rows"),
        (HEADER + "a,b,c\n", "line 2: no row has"),
        (HEADER.replace("Time (ns)", "Time (ticks)") + "1,1,1,1,1,1,1,1,a\n", "line 1: .*'ticks'"),
    ],
)
def test_unusable_tables_are_refused(load, text, words):
    with pytest.raises(InputError, match=words):
        load(text)
