from dataclasses import replace
from itertools import pairwise

import polars as pl
import pytest
from playwright.sync_api import expect

import stallmap
from stallmap.model.finding import Finding
from stallmap.report.blocks import Axis, Chart, Heatmap, Section, Series
from stallmap.topics.fixes import section as fixes
from stallmap.topics.fixes.analysis.outcome import TriedFix
from tests.efficiency import gpu
from tests.kineto.events import text_of

PHONE = {"viewport": {"width": 390, "height": 800}}
BARS = Chart("Bars", [Series("time", ["a", "b"], [1, 2])], Axis(unit="text"), Axis("time", "ns"))


def heatmap(rows):
    return Heatmap("Heat", ["0", "1"], rows, [[1, 2]] * len(rows), "step", "", Axis("time", "ns"))


def test_a_page_starts_only_the_kinds_of_chart_that_it_draws(open_page):
    page = open_page([Section("a", "A", [BARS, heatmap(["x", "y"])])])
    assert page.locator(".barlayer .point").count() == 2
    assert page.locator(".heatmaplayer image").count() == 1
    assert page.evaluate("Plotly.unstarted.length") > 30


def test_a_chart_is_drawn_once_its_edge_is_in_view(open_page):
    page = open_page([Section("a", "A", [heatmap(list(map(str, range(40))))])])
    page.set_viewport_size({"width": 700, "height": 400})
    page.reload()
    expect(page.locator(".heatmaplayer image")).to_have_count(1, timeout=30_000)


def test_a_notebook_that_forbids_blobs_still_gets_its_charts(browser, fixtures):
    frame = stallmap.build_report(fixtures / "training_log" / "steps.csv")._repr_html_()
    policy = """<meta http-equiv="Content-Security-Policy" content="script-src 'unsafe-inline'">"""
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.set_content(policy + frame.replace("height:640px", "height:2000px"))
        line = page.frame_locator("iframe").locator(".scatterlayer .js-line").first
        expect(line).to_be_attached(timeout=30_000)


def test_long_labels_do_not_cover_each_other_on_a_phone(open_page):
    names = [f"volta_scudnn_{number}_relu_interior_nn" for number in range(36)]
    page = open_page([Section("a", "A", [heatmap(names)])], **PHONE)
    edges = page.locator(".ytick text").evaluate_all(
        "labels => labels.map(label => label.getBoundingClientRect()).map(b => [b.top, b.bottom])"
    )
    assert len(edges) == 36
    assert all(below[0] >= above[1] for above, below in pairwise(edges))


def test_a_line_of_one_point_is_never_left_unseen(open_page):
    lone = [Series(name, [5], [height], "line") for name, height in (("read", 1), ("sent", 2))]
    beside = [lone[0], Series("long", [1, 9], [1, 2], "line")]
    charts = [Chart("Disk", series, Axis("second"), Axis("load")) for series in (lone, beside)]
    page = open_page([Section("a", "A", charts)])
    assert "read (second 5, load 1); sent (second 5, load 2)" in page.inner_text("section")
    assert (
        page.locator(".js-plotly-plot").count() == page.locator(".scatterlayer .point").count() == 1
    )


def test_measured_gains_are_drawn_with_their_intervals(open_page):
    same = TriedFix(
        name="same", cause="", code="", status="same", gain=0, gain_low=-0.05, gain_high=0.15
    )
    predicted = Finding(kind="input", title="", run=None, basis="bound", evidence=(), advice="")
    faster = replace(same, name="faster", status="faster", gain=0.3, gain_low=0.2, gain_high=0.35)
    page = open_page([fixes.measured(replace(same, gain=None), [faster, same], "")], [predicted])
    assert page.locator("#try").bounding_box()["y"] < page.locator("#findings").bounding_box()["y"]
    bar = page.locator(".barlayer .point path").first.evaluate("bar => bar.getBBox().width")
    whiskers = page.locator(".xerror").evaluate_all("all => all.map(own => own.getBBox().width)")
    assert [0.3 * width / bar for width in whiskers] == pytest.approx([0.15, 0.2], abs=0.005)


def test_a_mark_gives_no_reading_of_its_height(cli, fixtures, open_report, tmp_path):
    assert cli("report", fixtures / "training_log" / "slurm-4711.out", "-o", "a.html").code == 0
    chart = open_report(tmp_path / "a.html").locator(".js-plotly-plot")
    tips = dict(chart.evaluate("chart => chart.data.map(own => [own.name, own.hovertext[0]])"))
    assert "Step time: " in tips["Level"]
    assert not any("Step time" in tips[name] for name in ("Evaluation", "Shift", "Restart"))


def test_memory_keeps_its_level_through_a_pause(tmp_path):
    changes = [300, -100, -100] * 2000
    times = [10 * at + 10**6 * (at >= 3002) for at in range(len(changes))]
    events = [
        {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": time}
        | {"args": {"Bytes": change, "Device Type": 1, "Device Id": 0}}
        for time, change in zip(times, changes, strict=True)
    ]
    (tmp_path / "trace.json").write_bytes(
        text_of([*gpu.events_of([gpu.product(gpu.BF16, 9)]), *events])
    )
    sections = stallmap.build_report(tmp_path / "trace.json").sections
    (memory,) = (section for section in sections if section.key == "memory")
    (series,) = next(block for block in memory.blocks if isinstance(block, Chart)).series
    drawn = pl.DataFrame({"time": series.x, "level": series.y})
    assert drawn.height < len(changes) / 4
    assert drawn.filter(pl.col("time") < 500_000_000)["level"][-1] == sum(changes[:3002])


def test_a_notebooks_line_breaks_at_a_gap_and_its_areas_stack_once(open_report, tmp_path):
    line = Series("line", [0, 1, None, 2, 3], [1, 2, None, 2, 1], "line")
    area = Series("area", [0, 1, 1, 2], [2, 2, 2, 2], "area")
    markup = Chart("", [line, area], Axis(), Axis(), stacked=True)._repr_html_()
    (tmp_path / "n.html").write_text(
        f"{markup}<script>stallmap = {{drawAll() {{}}}}</script>", "utf-8"
    )
    paths = open_report(tmp_path / "n.html").frame_locator("iframe").locator("path[fill=none]")
    expect(paths).to_have_count(2)
    assert paths.first.get_attribute("d").count("M") == 2
    assert paths.last.evaluate("path => path.getBBox().height") == 0
