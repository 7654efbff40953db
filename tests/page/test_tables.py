from dataclasses import replace

import polars as pl
from playwright.sync_api import expect

import stallmap
from stallmap.model.finding import Finding
from stallmap.report.axes import cut_apart
from stallmap.report.blocks import Axis, Chart, Column, Heatmap, Section, Series, Table
from stallmap.report.cells import within_bounds
from stallmap.report.kernel_names import brief_name
from stallmap.report.outline import Outline
from stallmap.report.summary import ranks_named
from stallmap.topics.kernels.section import ops
from tests.traces.timelines import Rank, profile_of

COLUMNS = [Column("name", "Name", whole="whole"), Column("ns", "Time", "ns")]


def table(title, rows=3, **options):
    frame = pl.DataFrame({"ns": range(rows)}).with_columns(
        name=pl.format(f"{title} {{}}", "ns"), whole=pl.format("void f<T{}>(int)", "ns")
    )
    return Table(title, frame, COLUMNS, **options)


def chart(title, *values):
    places = [f"bar {number}" for number in range(len(values))]
    return Chart(title, [Series("time", places, values)], Axis(unit="text"), Axis("time", "ns"))


def finding(kind, title):
    return Finding(
        kind=kind, title=title, run=None, basis="bound", evidence=(), advice="", section="a"
    )


def test_a_search_and_a_sort_reach_rows_that_are_not_drawn(open_page):
    page = open_page([Section("a", "A", [table("kernel", 5000)])])
    rows = page.locator("tbody tr")
    assert rows.count() < 500
    page.get_by_role("button", name="Time").click()
    assert rows.first.inner_text().startswith("kernel 4999")
    page.get_by_role("searchbox").fill("f<T4321>")
    assert page.get_by_role("status").inner_text().startswith("1 of 5,000 rows match")
    rows.get_by_role("button").click()
    assert rows.locator("code").inner_text() == "void f<T4321>(int)"


def test_a_rows_name_stays_in_sight_on_a_phone(open_page):
    wide = replace(table("kernel"), columns=[COLUMNS[0], *COLUMNS[1:] * 12])
    page = open_page([Section("a", "A", [wide])], viewport={"width": 390, "height": 800})
    page.locator("td").last.scroll_into_view_if_needed()
    expect(page.locator("td").nth(1)).not_to_be_in_viewport()
    expect(page.locator("td").first).to_be_in_viewport(ratio=0.99)


def test_long_tables_share_the_room_that_short_ones_leave():
    held = within_bounds([table("a", 9000), table("b", 30), table("c", 9000)], room=50_000)
    assert len(held[1]) == 30
    assert min(len(held[0]), len(held[2])) > 400
    assert len(str(held)) < 55_000


def test_a_link_lands_on_its_own_evidence_and_the_rest_is_folded(open_page):
    blocks = [table(f"filler{number}", 30) for number in range(8)]
    blocks += [table("loading", evidence_for=("input",)), table("timer", 150)]
    findings = [finding("input", "The loader is slow"), finding("hotspot", "Timer 140 is slow")]
    page = open_page([Section("a", "A", blocks)], findings)
    page.reload()
    assert page.locator("figure:visible").count() == 6
    page.get_by_text("See the evidence").first.click()
    expect(page.locator("figure:target")).to_contain_text("loading 0")
    expect(page.locator("figure:target")).to_be_in_viewport()
    page.get_by_text("See the evidence").last.click()
    expect(page.locator("tr.named")).to_contain_text("timer 140")
    expect(page.locator("tr.named")).to_be_in_viewport()
    page.evaluate("location.hash = 'a--filler7'")
    expect(page.locator("#a--filler7")).to_be_in_viewport()


def test_a_time_after_the_word_rank_names_no_rank():
    said = finding("imbalance", "Rank 3 works 2 ms, a usual rank 165.20 ms, a fast rank 900 ns")
    assert ranks_named(said) == [3]


def test_a_finding_that_no_figure_claims_lands_on_the_one_about_its_cause():
    scaling = finding("scaling", "Two threads are slower than one")
    outline = Outline([Section("a", "A", [table("Phases"), table("Thread scaling")])], [scaling])
    assert outline.evidence(scaling) == ("a--thread-scaling", None)


def test_a_swipe_over_a_chart_scrolls_and_one_point_is_no_chart(open_page, touch):
    blocks = [chart("Many", 1, 2, 3), chart("Lone", 1500), table("a", 30), table("b", 30)]
    phone = {"viewport": {"width": 390, "height": 600}, "has_touch": True, "is_mobile": True}
    page = open_page([Section("a", "A", blocks)], **phone)
    assert page.locator(".js-plotly-plot").count() == 1
    assert page.get_by_text("Lone, too little for a chart: time, bar 0 (time 1.50 µs).").count()
    assert page.locator(".modebar-btn:visible").count() == 0
    box = page.locator(".js-plotly-plot").bounding_box()
    for step in range(12):
        finger = {"x": box["x"] + 200, "y": box["y"] + 250 - 20 * step}
        touch(page, "touchMove" if step else "touchStart", finger)
    expect(page.locator("h2")).not_to_be_in_viewport()


def test_a_notebook_draws_charts_without_the_chart_library(open_report, tmp_path):
    heat = Heatmap("Heat", ["0", "1"], ["<b>a</b>"], [[1, 2]], "step", "rank", Axis("time", "ns"))
    markup = chart("Bars", 100, 300)._repr_html_() + heat._repr_html_()
    assert len(markup) < 100_000
    (tmp_path / "n.html").write_text(
        f"{markup}<script>stallmap = {{drawAll() {{}}}}</script>", "utf-8"
    )
    page = open_report(tmp_path / "n.html", viewport={"width": 900, "height": 1200})
    bars = page.frame_locator("iframe").first.locator("path:has(title)")
    expect(bars).to_have_count(2)
    short, tall = (bar.bounding_box()["height"] for bar in bars.all())
    assert round(tall / short, 1) == 3
    expect(page.frame_locator("iframe").last.locator("svg")).to_contain_text("<b>a</b>")


def test_labels_that_are_cut_still_differ():
    names = [f"model.encoder.layers.attention.{part}.projection.weight" for part in "qkv"]
    cuts = cut_apart([*names, "short"], 24)
    assert all(f".{part}." in cuts[name] for part, name in zip("qkv", names, strict=True))
    assert max(map(len, cuts.values())) <= 24
    assert cuts["short"] == "short"


def test_a_generated_kernels_name_ends_at_its_tile():
    name = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_nn_n_tilesize128x256x64"
    assert brief_name(f"{name}_warpgroupsize2x1x1_execute_segment_k_off_kernel__5x_cublas") == name


def test_every_kernel_is_listed_with_all_its_launchers():
    rank = Rank().steps(0, 10_000)
    for number in range(40):
        rank.kernel(f"k{number}", 1000 + 10 * number, 1005 + 10 * number)
    rank.op("aten::mm", 1, 9).kernel("gemm", 100, 400, call=(2, 3))
    rank.op("aten::addmm", 11, 19).kernel("gemm", 400, 500, call=(12, 13))
    (section,) = ops.sections(profile_of(rank))
    kernels = next(block for block in section.blocks if isinstance(block, Table)).frame
    assert kernels.height == 41
    assert kernels["launched_by"][0] == "aten::mm (75%), aten::addmm (25%)"


def test_the_ranking_leads_with_the_findings_next_and_one_row_a_strategy(fixtures):
    report = stallmap.build_report(fixtures / "presto" / "images")
    leading, every = (
        next(block for block in report.sections[0].blocks if getattr(block, "title", "") == title)
        for title in ("Ranking", "Every setting")
    )
    strategies = every.frame["strategy"].n_unique()
    assert strategies <= leading.frame.height <= strategies + 1 < every.frame.height
    assert leading.frame["strategy"][1] in report.findings[0].evidence[1]


def test_a_comparison_splits_the_step_and_names_self_time(cli, fixtures):
    sides = (fixtures / "faults" / name for name in ("2-ddp-healthy", "2-ddp-straggler"))
    lines = cli("compare", *sides).out.splitlines()
    assert any(line.startswith("Waiting for input") for line in lines)
    assert any("self time" in line for line in lines)
