"""Damaged and mixed recordings, each of which stands for a kind."""

from pathlib import Path

import pytest

import stallmap
from stallmap.timeline.run import run_timeline

CASES = Path(__file__).parent.parent / "cases"
MS = 1e6


def report_of(name):
    return stallmap.build_report(CASES / name)


def summary(report):
    return [(f.kind, f.rank, f.gain and round(f.gain, 2)) for f in report.findings]


def steps(report):
    return [(r["steps"], round(r["step_ns"] / MS, 1)) for r in report.to_dict()["replays"]]


@pytest.mark.parametrize(
    ("name", "words", "timed", "findings"),
    [
        ("first_steps_lose_kernels", "steps 0–2, where the profiler lost", [(7, 10)], []),
        ("buffer_full", "steps 12–19, where the profiler lost", [(12, 60.5)], []),
        ("kernels_before_launch", "2.00 ms behind", [(2, 4)], [("launch", None, 0.75)]),
        ("kernel_overruns_stream", "claims 1,600.00 ms", [(5, 10)], []),
        ("profiler_buffer_as_pause", "step 2, where the profiler's own", [(4, 10)], []),
        ("clock_drift", "500 ppm", [(600, 100.5)], [("straggler", 1, 0.3)]),
        ("host_only_nccl_unexplained", "10 calls to collectives", [(5, 10)], []),
        (
            "crossed_jobs",
            "separate runs",
            [(10, 100.5), (10, 70.5)],
            [("straggler", 1, 0.3)],
        ),
    ],
)
def test_one_warning_names_the_damage_and_the_figures_are_right(name, words, timed, findings):
    report = report_of(name)
    (warning,) = report.warnings
    assert words in warning
    assert steps(report) == timed
    assert [found for found in summary(report) if found[0] != "efficiency"] == findings


def test_steps_that_lost_their_kernels_are_not_idle_time():
    rows = run_timeline(stallmap.load(CASES / "first_steps_lose_kernels")).windows
    assert rows["idle_ns"].sum() / rows["span_ns"].sum() == pytest.approx(0.01, abs=0.005)


def test_a_file_left_from_another_day_is_another_run():
    report = report_of("stale_rank")
    assert steps(report) == [(10, 100.5), (10, 70.5)]
    assert "24.0 h apart" in report.warnings[0]


@pytest.mark.parametrize("name", ["backlog_wrong_rank", "backlog_wrong_rank_control"])
def test_work_from_before_the_recording_is_charged_to_no_rank(name):
    report = report_of(name)
    assert ({finding.ranks for finding in report.findings}, report.warnings) == ({(1,)}, [])
    assert report.findings[0].rank == 1


def test_a_log_that_stops_early_says_so(tmp_path):
    assert "without its footer, after the row for 1 MiB" in report_of("cut_nccl_log").warnings[-1]
    whole_rows = (CASES / "cut_nccl_log" / "in.log").read_text().rpartition("\n")[0]
    (tmp_path / "log").write_text(whole_rows + "\n")
    assert "without its footer" in stallmap.load(tmp_path).warnings[0]


@pytest.mark.parametrize("end", [b"== Syst", b'(MHz)","Tesla V1', b'(0)",50,'])
def test_nvprof_output_that_stops_early_says_so(end, fixtures, tmp_path):
    whole = min((fixtures / "nvprof").rglob("run1.csv")).read_bytes()
    (tmp_path / "log").write_bytes(whole[: whole.index(end) + len(end)])
    assert "stops in the middle" in stallmap.load(tmp_path).warnings[-1]


def test_a_recording_of_start_up_is_called_that():
    report = report_of("small_finding_leads_verdict")
    first = report.findings[0]
    assert (first.kind, first.cause, first.gain) == ("startup", "cold_start", None)
    assert "cold start" in report.verdict
    assert "module loading (90.00 ms)" in first.evidence[0]
