import stallmap
from stallmap.report.blocks import Chart


def charts(result):
    return {b.title: b for s in result.sections for b in s.blocks if isinstance(b, Chart)}


def test_the_charts_show_the_front_threads_and_activity(presto):
    drawn = charts(stallmap.strategies(presto / "images", sample_kb=110))
    front = next(s for s in drawn["Throughput against storage"].series if s.name == "Pareto front")
    assert front.x.to_list() == [0.44, 0.61, 0.79]
    assert [line.x.to_list() for line in drawn["Thread scaling"].series] == [[2, 4, 8]] * 4
    assert "CPU: 3-resize, uncompressed, 8 threads" in drawn


def test_activity_without_its_run_table_is_still_drawn(presto):
    report = stallmap.build_report(presto / "images" / "activity.csv")
    assert any(title.startswith("Disk and network") for title in charts(report))


def test_the_sliders_rank_as_the_command_does(edited, tmp_path, open_report):
    hostile = "3-<img src=x onerror=alert(1)>"
    path = edited(lambda text: text.replace("3-resize", hostile), "images/runs.csv")
    stallmap.strategies(path, sample_kb=110).write_html(tmp_path / "report.html")
    page = open_report(tmp_path / "report.html")
    names = page.locator(".widget-weights tbody td:first-child")
    assert names.first.inner_text().startswith(hostile)

    strategies = [name.split(",")[0] for name in names.all_inner_texts()]
    assert len(set(strategies)) == len(strategies) > 1
    page.get_by_label("List every setting").check()

    def slide(*weights):
        for slider, weight in zip(
            page.locator(".widget-weights input[type=range]").all(), weights, strict=True
        ):
            slider.fill(str(weight))

    for weights in ((1, 0.5, 0.25), (0, 1, 0)):
        slide(*weights)
        expected = stallmap.strategies(path, weights=weights, sample_kb=110).table
        assert names.all_inner_texts() == expected["label"].head(10).to_list()
    slide(0, 0, 0)
    assert names.count() == 0
    assert "all zero" in page.locator(".widget-weights").inner_text()
