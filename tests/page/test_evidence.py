"""A finding's link lands on figures that agree with the finding."""

import pytest
from playwright.sync_api import expect

import stallmap
from stallmap.api.reporting import demo_path
from stallmap.model import units
from stallmap.report.blocks import Table
from stallmap.report.outline import Outline
from stallmap.topics.kernels.section import ops
from tests.efficiency import gpu
from tests.traces.timelines import Rank, profile_of


def evidence(data, cause):
    """The finding, the figure that it links to, and the row that is marked there."""
    report = stallmap.build_report(data)
    finding = next(finding for finding in report.findings if finding.cause == cause)
    outline = Outline(report.sections, report.findings)
    anchor, row = outline.evidence(finding)
    (block,) = (own.block for part in outline.parts for own in part.figures if own.anchor == anchor)
    return finding, block, None if row is None else block.frame.row(row, named=True)


def test_an_efficiency_finding_leads_to_its_kernels(tmp_path):
    products = [gpu.product(gpu.FP32, 8000, dtype="float"), gpu.product(gpu.BF16, 640)]
    finding, table, _ = evidence(gpu.profile_of(tmp_path, gpu.events_of(products)), "precision")
    assert table.frame.select("name", "calls", "duration_ns").rows() == [(gpu.FP32, 1, 8e6)]
    assert units.duration(table.frame["saved_ns"][0]) in finding.evidence[-1]


@pytest.mark.corpus
def test_a_logs_findings_have_the_figures_of_their_tables(corpus):
    log = stallmap.load(corpus / "aicb" / "A100_example.csv.gz")
    finding, _, row = evidence(log, "exposed")
    steady = units.duration(row["steady_ns"])
    assert finding.evidence[0].startswith(f"{row['op']} on {row['group_name']}: {steady} a step")
    finding, table, _ = evidence(log, "small_messages")
    assert finding.title.startswith(f"{table.frame['calls_a_step'].sum():.0f} small")


@pytest.mark.corpus
def test_overhead_leads_to_the_overhead_that_is_meant(corpus):
    finding, _, row = evidence(corpus / "annarchy" / "v47_rate_2threads", "scaling")
    assert units.share(row["share0"]) in finding.title


def test_overhead_and_scaling_lead_to_different_tables_on_one_page(fixtures):
    report = stallmap.build_report(fixtures / "annarchy")
    outline = Outline(report.sections, report.findings)
    scaling, overhead = (outline.evidence(own) for own in report.findings if own.kind == "scaling")
    assert scaling[0] == "timings--scaling"
    assert overhead[0].startswith("timings--time-by-object")
    assert overhead[1] is not None


def test_a_pipelines_map_is_hottest_for_the_stage_at_fault(fixtures):
    profile = stallmap.load(fixtures / "optrace" / "heavy_last_stage.parquet")
    finding, heat, _ = evidence(profile, "uneven_work")
    hottest = max(zip(map(sum, heat.values), heat.rows, strict=True))[1]
    assert hottest in [f"rank {rank}" for rank in profile.spans.filter(stage=finding.stage)["rank"]]


def test_a_hot_timer_and_a_strategy_lead_to_their_rows(fixtures):
    finding, _, row = evidence(fixtures / "annarchy" / "rate_1thread", "timer")
    assert f"'{row['object']}' takes {units.share(row['share0'])}" in finding.title
    finding, _, row = evidence(fixtures / "presto" / "images", "strategy")
    assert finding.title.startswith(row["strategy"])


@pytest.mark.parametrize("folder", ["nvprof", "nsys_stats", "watchdog_log", "mindspore"])
def test_every_finding_has_a_link_even_among_many_runs(fixtures, folder):
    report = stallmap.build_report(fixtures / folder)
    outline = Outline(report.sections, report.findings)
    assert report.findings
    assert [own.title for own in report.findings if not outline.evidence(own)[0]] == []


def test_a_finding_without_a_gain_still_has_its_row(fixtures):
    finding, _, row = evidence(fixtures / "nsys_stats" / "gpu_trace.csv", "host_code")
    assert (finding.gain, row["cause"]) == (None, "host_code")


@pytest.mark.corpus
def test_slow_launches_lead_to_the_call_that_launches(corpus):
    *_, row = evidence(corpus / "nsys" / "deepdive_stats.txt", "launch")
    assert row["name"] == "cudaLaunchKernel"


def test_every_replayed_cause_has_a_row_to_link_to(fixtures):
    report = stallmap.build_report(fixtures / "kineto" / "ddp_2ranks")
    (section,) = (own for own in report.sections if own.key == "replay")
    causes = next(block for block in section.blocks if isinstance(block, Table)).frame["cause"]
    assert {"launch", "slow_rank"} <= set(causes)


def test_a_sampled_function_leads_to_its_line_with_about_its_time():
    finding, _, row = evidence(demo_path() / "recording", "host_code")
    assert (row["place"], row["function"]) == ("train.py:29", "log_metrics")
    said = float(finding.evidence[1].removeprefix("Of that, ").partition(" ms")[0])
    assert row["line_ns"] < row["function_ns"] == pytest.approx(said * 1e6, rel=0.05)


def test_a_late_rank_in_dumps_leads_to_its_lateness(fixtures):
    finding, table, row = evidence(
        fixtures.parent / "hangs/recorded/slow_rank_no_hang", "slow_rank"
    )
    assert (row["rank"], table.frame.height) == (finding.rank, 4)
    assert f"{units.duration(row['total'])} later" in finding.evidence[0]


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ("size_mismatch", "op.preamble.length <= op.nbytes. 8192 vs 4096"),
        ("undecidable", "Connection closed by peer"),
    ],
)
def test_a_hang_without_waits_leads_to_the_logs_own_words(open_report, tmp_path, cause, words):
    (tmp_path / "job.log").write_text(f"[rank1]: [gloo/transport/tcp/pair.cc:456] {words}\n")
    report = stallmap.build_report(tmp_path / "job.log")
    assert [finding.cause for finding in report.findings] == [cause]
    report.write_html(tmp_path / "a.html")
    page = open_report(tmp_path / "a.html")
    page.get_by_text("See the evidence").click()
    expect(page.locator("figure:target td").last).to_contain_text(words)


def test_a_straggler_names_kernels_as_their_table_does(fixtures):
    report = stallmap.build_report(fixtures / "kineto" / "ddp_2ranks")
    (finding,) = (own for own in report.findings if own.cause == "slow_rank")
    (section,) = (own for own in report.sections if own.key == "ops")
    labels = next(block for block in section.blocks if isinstance(block, Table)).frame["label"]
    assert sum(f" {label} (" in finding.evidence[1] for label in labels) == 3
    assert "…" not in finding.evidence[1]


def test_a_call_that_both_launches_and_waits_has_rows_that_differ():
    rank = Rank().steps(0, 1000)
    rank.call("cudaMemcpyAsync", 10, 20)._add("Memcpy DtoD", "gpu_memcpy", "stream 7", 0, 30, 40, 2)
    rank.call("cudaMemcpyAsync", 100, 400)
    rank._add("Memcpy DtoH (Device -> Pageable)", "gpu_memcpy", "stream 7", 0, 300, 390, 4)
    (section,) = ops.sections(profile_of(rank))
    (calls,) = (b for b in section.blocks if isinstance(b, Table) and b.title == "API calls")
    assert set(calls.frame["label"]) == {"cudaMemcpyAsync (sync)", "cudaMemcpyAsync (launch)"}


def test_a_fatal_finding_says_so_and_a_table_has_no_empty_column(fixtures, open_report, tmp_path):
    stallmap.build_report(fixtures / "memory_snapshot").write_html(tmp_path / "a.html")
    page = open_report(tmp_path / "a.html", viewport={"width": 390, "height": 800})
    assert page.inner_text(".finding .gain") == "Fatal"
    headers = page.locator("th").all_inner_texts()
    assert "Line" in headers
    assert "Inside" not in headers
