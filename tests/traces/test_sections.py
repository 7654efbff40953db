import shutil

import pytest

import stallmap
from stallmap.report.blocks import Chart, Heatmap, Stats, Table
from stallmap.report.html import render_html
from stallmap.report.summary import Page
from stallmap.topics.breakdown import section as breakdown
from stallmap.topics.kernels.section import ops
from tests.traces.timelines import Rank, profile_of


def lockstep(compute, steps):
    """Steps of 100 ns, in which the all-reduce fills what the kernel leaves."""
    rank = Rank().steps(*range(0, 100 * steps + 1, 100))
    for at in range(0, 100 * steps, 100):
        rank.kernel("gemm", at + 10, at + 10 + compute, call=(at + 1, at + 2))
        rank.kernel("ncclKernel_AllReduce", at + 10 + compute, at + 100, call=(at + 3, at + 4))
    return rank


def block(section, kind, title=""):
    return next(
        b for b in section.blocks if isinstance(b, kind) and title in getattr(b, "title", "")
    )


def test_the_headline_figures_are_the_mean_step(fixtures):
    (section,) = breakdown.sections(stallmap.load(fixtures / "nsys" / "two_gpus.sqlite"))
    stats = {stat.label: stat for stat in block(section, Stats).items}
    assert {label: stat.value for label, stat in stats.items()} == {
        "Mean step": "10.00 ms",
        "Compute": "5.00 ms",
        "Exposed communication": "1.00 ms",
        "Exposed copies": "999.00 µs",
        "Idle": "3.00 ms",
        "Input wait": "2.00 ms",
    }
    assert "50.0% of 2.00 ms is overlapped" in stats["Exposed communication"].detail
    assert "data loader" in stats["Idle"].detail


def test_many_ranks_and_steps_are_merged_and_the_slow_rank_is_still_named():
    ranks = [lockstep(40, 130)] * 70
    ranks[37] = lockstep(80, 130)
    (section,) = breakdown.sections(profile_of(*ranks))
    own = block(section, Heatmap, "Waiting caused")
    assert len(own.rows) <= 32
    assert len(own.columns) <= 60
    peaks = {row: max(values) for row, values in zip(own.rows, own.values, strict=True)}
    assert {row: peak for row, peak in peaks.items() if peak} == {"rank 36–38": 40}
    bars = block(section, Chart, "by device").series[0]
    assert (len(bars.y), bars.y[0]) == (11, "rank 37")
    spread = block(section, Table, "Spread").frame.filter(figure="Compute")
    assert spread.select("p50", "p100", "most").row(0) == (40, 80, "rank 37")


def test_totals_without_a_timeline_have_kernels_but_no_breakdown(fixtures):
    profile = stallmap.load(fixtures / "nsys_stats" / "all_reports.txt")
    (section,) = ops.sections(profile)
    kernels = block(section, Table, "Kernels")
    assert kernels.frame["label"][0] == "ampere_sgemm_128x64_nn"
    assert kernels.frame["share"][0] == pytest.approx(3000 / 4035)
    assert not {"p99_ns", "launched_by", "self_ns"} & {column.key for column in kernels.columns}
    assert breakdown.sections(profile) == []


def test_many_runs_of_totals_share_one_section(fixtures, tmp_path):
    for number in range(5):
        shutil.copy(fixtures / "nsys_stats" / "kernels.csv", tmp_path / f"{number}.csv")
    (section,) = ops.sections(stallmap.load(tmp_path, jobs=1))
    assert block(section, Table).frame.select("runs", "calls").row(0) == (5, 6000)


def test_the_sections_draw_in_a_browser_and_names_stay_text(open_report, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    rank = lockstep(40, 3).op(name, 5, 9).kernel(name, 20, 30, call=(6, 7), stream=9)
    profile = profile_of(rank, lockstep(60, 3))
    sections = [*breakdown.sections(profile), *ops.sections(profile)]
    path = tmp_path / "report.html"
    path.write_text(render_html(Page(title="job", verdict="", sections=sections)), "utf-8")
    page = open_report(path)
    drawn = sum(isinstance(b, Chart | Heatmap) for section in sections for b in section.blocks)
    assert page.locator(".js-plotly-plot").count() == drawn >= 5
    assert page.locator("img").count() == 0
    assert page.get_by_role("cell", name=name).count() >= 3
