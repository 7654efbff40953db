import polars as pl
import pytest
from playwright.sync_api import expect

import stallmap
from benchmarks.traces.generate import write_rank
from stallmap.api.reporting import demo_path
from stallmap.model import tables
from stallmap.model.profile import Profile
from stallmap.topics.viewer import section as viewer
from stallmap.topics.viewer.analysis.bars import lanes_of
from stallmap.topics.viewer.analysis.samples import sampled_spans
from tests.efficiency import gpu
from tests.traces.timelines import ORIGIN, Rank, profile_of

CANVAS, DETAILS, SEARCH = ".lanes canvas", ".details", "input[type=search]"


def pick(page, words):
    page.fill(SEARCH, words)
    page.press(SEARCH, "Enter")
    return details(page)


def details(page):
    pairs = page.locator(f"{DETAILS} dt:not(.across)").evaluate_all(
        "terms => terms.map(term => [term.textContent, term.nextSibling.textContent])"
    )
    return dict(pairs) | {"title": page.inner_text(f"{DETAILS} b")}


def shown(page):
    return page.inner_text("output")


def test_a_kernel_leads_to_its_operator_and_back_and_the_address_keeps_it(open_page, tmp_path):
    ops = [gpu.product(gpu.BF16, 1000), gpu.Op("aten::relu", gpu.elementwise("Relu"), 50)]
    profile = gpu.profile_of(tmp_path, gpu.events_of(ops))
    page = open_page(viewer.sections(profile))
    kernel = pick(page, "bf16_s16816")
    assert (kernel["Launched by"], kernel["Through"]) == ("aten::mm", "cudaLaunchKernel")
    assert "4096" in kernel["Shapes"]
    assert kernel["Arithmetic"] == "137.4 GFLOP, at 137 TFLOP/s"  # 2 * 4096**3 in 1 ms
    assert kernel["Efficiency"].startswith(f"{profile.table('work')['floor_ns'][0] / 1e6:.1%}")
    assert page.inner_text(".matches") == "3 found, 3.00 ms in all"

    # The host has long gone on to a wait when this one runs.
    assert pick(page, "ReluFunctor")["Launched by"] == "aten::relu"
    assert page.inner_text(".whole") == gpu.elementwise("Relu")
    page.locator(DETAILS).get_by_role("button", name="aten::relu").first.click()
    assert details(page)["Launched"].startswith("ReluFunctor")
    page.press(CANVAS, "Enter")
    assert details(page)["title"].startswith("ReluFunctor")
    page.press(CANVAS, "f")
    assert shown(page).startswith("75.00 µs shown")
    page.press(CANVAS, "w")
    assert shown(page).startswith("50.00 µs shown")

    before = (shown(page), details(page))
    page.evaluate("new Promise(resume => setTimeout(resume, 300))")
    page.reload()
    assert (shown(page), details(page)) == before


def test_a_finding_shows_its_rank_and_a_collective_its_partners(open_page, tmp_path):
    for rank in range(10):
        write_rank(tmp_path / f"{rank}.json", rank, 10, 170_000, steps=3, straggler=8, slowdown=2)
    profile = stallmap.load(tmp_path, jobs=1, cache=False)
    findings = [finding for finding in stallmap.diagnose(profile) if finding.rank == 8]
    page = open_page(viewer.sections(profile), findings)
    picker, steps = page.locator(".ranks summary"), page.locator("select[name=step]")
    assert picker.inner_text().startswith("Ranks 8, ")

    picker.click()
    page.get_by_label("Rank 8").uncheck()
    assert "8" not in picker.inner_text()
    page.get_by_text("Show in the timeline").first.click()
    assert picker.inner_text().startswith("Ranks 8, ")
    assert steps.input_value() != ""
    for _ in range(12):
        page.press(CANVAS, "s")
    assert steps.input_value() == ""

    lanes = page.locator(".lanes > div")
    height = lanes.bounding_box()["height"]
    page.get_by_label("Host lanes").uncheck()
    assert lanes.bounding_box()["height"] < height / 2
    call = pick(page, "ncclDevKernel")
    assert call["Met"] == "10 ranks; rank 8 arrived last"
    assert {"Size", "Bandwidth of the transfer", "Waiting for ranks"} <= set(call)
    partner = page.locator(f"{DETAILS} .several button").last
    name = partner.inner_text().partition(",")[0]
    partner.click()
    assert details(page)["Where"].startswith(name)
    assert details(page)["Transfer"] == call["Transfer"]
    page.press(CANVAS, "Enter")
    assert page.get_by_label("Host lanes").is_checked()


def test_a_call_inside_an_operator_has_the_operators_figures(open_page, tmp_path):
    profile = gpu.profile_of(tmp_path, gpu.events_of([gpu.product(gpu.BF16, 1000)]))
    assert "4096" in pick(open_page(viewer.sections(profile)), "cudaLaunchKernel")["Shapes"]


def test_a_tap_selects_and_a_pinch_zooms(open_page, touch):
    rank = Rank().steps(0, 100_000).op("aten::mm", 10_000, 90_000)
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True}
    page = open_page(viewer.sections(profile_of(rank)), **phone)
    box = page.locator(CANVAS).bounding_box()
    x, y = box["x"] + 220, box["y"] + 26
    page.touchscreen.tap(x, y)
    assert details(page)["title"] == "aten::mm"
    for event, reach in (("touchStart", 20), ("touchMove", 50), ("touchMove", 80)):
        fingers = [{"x": x + side * reach, "y": y, "id": side + 1} for side in (-1, 1)]
        touch(page, event, *fingers)
    expect(page.locator("output")).to_contain_text("25.00 µs shown")


def test_only_the_main_button_drags(open_page):
    page = open_page(viewer.sections(profile_of(Rank().steps(0, 100_000).op("mm", 0, 90_000))))
    page.get_by_label("Zoom in").click()
    box, seen = page.locator(CANVAS).bounding_box(), [shown(page)]
    for button in ("middle", "left"):
        page.mouse.move(box["x"] + 400, box["y"] + 10)
        page.mouse.down(button=button)
        page.mouse.move(box["x"] + 500, box["y"] + 10)
        page.mouse.up(button=button)
        seen.append(shown(page))
    assert seen[0] == seen[1] != seen[2]


def view_of(profile):
    (section,) = viewer.sections(profile)
    return section.blocks[0].data


def test_deep_stacks_leave_operators_in_sight_with_the_users_function():
    rank = Rank().steps(0, 1000)
    for depth in range(1, 40):
        file = "train.py" if depth % 2 else "torch/nn/modules/module.py"
        rank.frame(f"{file}({depth}): call", 5 * depth, 1000 - 5 * depth)
    data = view_of(profile_of(rank.op("aten::mm", 400, 500)))
    bars, names = data["ranks"][0]["bars"], [name for name, *_ in data["labels"]]
    product = bars["label"].index(names.index("aten::mm"))
    assert bars["count"][product] == 1
    assert data["facts"][bars["line"][product]] == ("In the function", "train.py:39 in call")
    assert not any(name.startswith("torch/") for name in names)


def test_a_span_has_the_line_that_was_sampled_most_in_it():
    traced = profile_of(Rank().steps(0, 1000).op("aten::mm", 100, 500))
    samples = pl.DataFrame({"time_ns": [50, 150, 250, 450], "line": [1, 9, 9, 3]}).with_columns(
        pl.col("time_ns") + ORIGIN,
        rank=0,
        **{key: pl.lit(text) for key, text in (("thread", "training"), ("file", "train.py"))},
        **{key: pl.lit("job") for key in ("run", "source")},
    )
    stored = {"steps": traced.steps, "samples": tables.conform("samples", samples)}
    data = view_of(Profile(stored, traced.ranks))
    assert data["facts"][data["ranks"][0]["bars"]["line"][1]] == ("Most sampled line", "train.py:9")


def test_a_findings_window_holds_the_sampled_function_that_it_names(open_report, tmp_path):
    stallmap.build_report(demo_path() / "recording").write_html(tmp_path / "a.html")
    page = open_report(tmp_path / "a.html")
    page.get_by_text("Show in the timeline").first.click()
    box, seen = page.locator(CANVAS).bounding_box(), {}
    for y in range(10, int(box["height"]), 16):
        page.locator(CANVAS).click(position={"x": 75 + box["width"] / 2, "y": y})
        if page.locator(f"{DETAILS} b").count():
            seen[details(page)["title"]] = details(page)
    assert seen["log_metrics"]["Where"] == "Sampled Python"
    assert seen["log_metrics"]["Most sampled line"] == "train.py:29 in log_metrics"
    assert seen["log_metrics"]["Called from"] == "train.py:44 in main"


def test_samples_nest_by_call_and_end_at_a_gap():
    loop = "<module> (t.py:1)\nmain (t.py:{})"
    rows = [
        (0, None, loop.format(5) + "\nf (t.py:20)", None),
        (10, None, loop.format(5) + "\nf (t.py:21)", "numpy.sum"),
        (20, None, loop.format(6) + "\nf (t.py:20)", None),
        (500, None, loop.format(6) + "\nf (t.py:20)", None),
        (0, 0, "load (t.py:30)", None),
    ]
    traced = profile_of(Rank().steps(0, 1000))
    samples = pl.DataFrame(rows, ["time_ns", "worker", "stack", "callee"], orient="row")
    samples = samples.with_columns(rank=0, duration_ns=10, run=pl.lit("job"), source=pl.lit("job"))
    run = Profile({"samples": tables.conform("samples", samples)}, traced.ranks)
    spans, _ = sampled_spans(run, 0, traced.ranks[0].load())
    assert spans[1:].select("lane", "depth", "name", "start_ns", "duration_ns").rows() == [
        ("Sampled Python", 0, "main", 0, 25),
        ("Sampled Python", 1, "f", 0, 15),
        ("Sampled Python", 2, "numpy.sum", 5, 10),
        ("Sampled Python", 1, "f", 15, 10),
        ("Sampled Python", 0, "main", 495, 10),
        ("Sampled Python", 1, "f", 495, 10),
        ("Sampled worker 0", 0, "load", 0, 5),
    ]


def test_a_streams_waits_lie_beside_its_kernels():
    rank = Rank().steps(0, 1000).kernel("gemm", 100, 500, call=(1, 2))
    rank._add("Stream Sync", "cuda_sync", "stream 7", 0, 50, 510)
    lanes = lanes_of(profile_of(rank).ranks[0].load()).drop_nulls("device")
    assert lanes.select("lane", "waits").rows() == [("stream 7", False), ("stream 7", True)]


def test_side_threads_lie_below_the_devices():
    rank = Rank().steps(0, 1000).kernel("gemm", 100, 500, call=(1, 2))
    for number in range(3):
        rank._add("aten::copy_", "cpu_op", f"thread {9 - number}", None, 0, 900 - number)
    lanes = lanes_of(profile_of(rank).ranks[0].load())
    assert lanes["lane"].to_list()[1:] == ["thread 9", "stream 7", "thread 8", "thread 7"]


def test_a_logs_bars_are_named_and_coloured_by_operation(fixtures):
    labels = view_of(stallmap.load(fixtures / "aicb" / "timed_log.csv"))["labels"]
    coloured = [(name, colour) for name, _, _, colour in labels if colour]
    assert len({colour for _, colour in coloured}) > 2
    assert all(name.startswith(colour) for name, colour in coloured)


@pytest.mark.corpus
def test_every_rank_that_a_real_finding_speaks_of_is_drawn(corpus):
    assert {7, 3} <= set(view_of(stallmap.load(corpus / "kineto/param_dlrm_8ranks"))["first"])
