import json

import numpy as np
import polars as pl
import pytest

import stallmap
from tests.traces.timelines import Rank, profile_of

BASE = {"gemm": 60, "softmax": 30, "ncclKernel_AllReduce_RING": 10}


@pytest.fixture
def before(write_trace):
    return write_trace("before.json", BASE)


def test_the_slower_kernel_leads_and_not_the_wait_for_it(before, write_trace):
    result = stallmap.compare(before, write_trace("after.json", BASE | {"softmax": 50}, seed=1))
    assert result.verdict == "slower"
    assert result.interval[0] < 1.2 < result.interval[1] < 1.25
    top, wait = result.changes.to_dicts()
    assert (top["name"], top["kind"], top["significant"]) == ("softmax", "kernel", True)
    assert (top["change_ns"], top["share"]) == pytest.approx((20e6, 1), rel=0.05)
    assert (wait["kind"], wait["after_calls"]) == ("wait", pytest.approx(3))
    assert "softmax" in result.summary


def test_the_page_holds_the_parts_that_did_not_change(before, write_trace, open_report, tmp_path):
    result = stallmap.compare(before, write_trace("after.json", BASE | {"softmax": 50}, seed=1))
    result.write_html(tmp_path / "a.html")
    rows = open_report(tmp_path / "a.html").locator("#comparison--changes tbody tr")
    verdicts = {
        cells[0]: cells[-1] for cells in (row.split("\t") for row in rows.all_inner_texts())
    }
    assert next(iter(verdicts.items())) == ("softmax", "clear")
    assert verdicts["gemm"] in ("too small", "within noise")
    assert "gemm" not in result.changes["name"]


@pytest.mark.corpus
def test_an_uneven_leading_change_is_shown_step_by_step(cli, corpus):
    pair = corpus / "pairs" / "workers_autograd"
    said = " ".join(cli("compare", pair / "before", pair / "after").out.split())
    assert "every step before has 25.90 ms to 72.97 ms of it" in said
    assert "102.2% likely" in said


def test_a_rank_that_waits_outside_any_operator_does_not_lead(fixtures):
    sides = (fixtures / "faults" / f"2-ddp-{name}" for name in ("healthy", "straggler"))
    changes = stallmap.compare(*sides).changes
    assert (changes["kind"][0], changes["rank"][0]) == ("operator", 1)
    assert 0 not in changes.filter(pl.col("share") > 0.1)["rank"]


def test_a_part_agrees_with_the_split_in_a_job_with_collectives(fixtures):
    sides = (fixtures / "faults" / f"2-ddp-{name}" for name in ("healthy", "input"))
    result = stallmap.compare(*sides)
    loader = result.changes.row(0, named=True)
    assert loader["after_ns"] == pytest.approx(result.to_dict()["after"]["input_wait_ns"], rel=0.01)
    assert loader["share"] == pytest.approx(1, abs=0.05)


def test_new_and_vanished_work_is_named(before, write_trace):
    after = write_trace("after.json", {"gemm": 60, "softmax": 30, "fused": 0.01}, seed=1)
    result = stallmap.compare(before, after)
    assert result.verdict == "faster"
    listed = result.changes.select("name", "kind", "status").rows()
    assert listed[0] == ("ncclKernel_AllReduce_RING", "collective", "vanished")
    assert ("fused", "kernel", "new") in listed


def test_noise_in_hundreds_of_kernels_names_none(write_trace):
    kernels = {f"kernel_{n}": 1 for n in range(200)}
    sides = (
        write_trace(f"{seed}.json", kernels, steps=12, noise=0.2, seed=seed) for seed in (1, 2)
    )
    result = stallmap.compare(*sides)
    assert (result.verdict, result.changes.height) == ("same", 0)


def test_three_steps_are_too_few(before, write_trace):
    result = stallmap.compare(before, write_trace("after.json", BASE | {"gemm": 160}, steps=3))
    assert (result.verdict, result.interval) == ("inconclusive", None)
    assert result.ratio == pytest.approx(2, rel=0.03)
    assert result.changes.select("name", "significant").row(0) == ("gemm", None)


def test_wide_noise_is_inconclusive_and_not_the_same(write_trace):
    sides = (write_trace(f"{n}.json", {"gemm": 50}, steps=6, noise=0.2, seed=n) for n in (1, 2))
    assert stallmap.compare(*sides).verdict == "inconclusive"


def test_steps_without_any_noise_can_be_compared(write_trace):
    sides = [write_trace(f"{n}.json", {"gemm": n}, noise=0) for n in (100, 100.5, 110)]
    assert [stallmap.compare(sides[0], side).verdict for side in sides] == [
        "same",
        "same",
        "slower",
    ]


def test_warm_up_is_left_out_and_said(before, write_trace):
    after = write_trace("after.json", BASE | {"gemm": [900] + [60] * 19}, seed=1)
    result = stallmap.compare(before, after)
    assert (result.verdict, result.changes.height) == ("same", 0)
    assert "0 steps before and 1 after; with them the ratio is 1.4" in result.warnings[-1]


def test_new_pauses_are_not_passed_off_as_the_same(before, write_trace):
    gemm = ([60] * 9 + [400]) * 2
    result = stallmap.compare(before, write_trace("after.json", BASE | {"gemm": gemm}, seed=1))
    assert result.verdict == "inconclusive"
    assert "with the strays it is +3" in result.summary


def launches_and_leaves(kernel_ns, stub=False):
    """Five steps of 1,000 ns on a host that never waits for its device."""
    rank, free = Rank().steps(*range(0, 5001, 1000), *[5002] * stub), 0
    for start in range(0, 5000, 1000):
        free = max(free, start + 20) + kernel_ns
        rank.kernel("gemm", free - kernel_ns, free, (start + 5, start + 10))
    return profile_of(rank)


def test_slower_kernels_count_though_the_host_never_waits_for_them():
    result = stallmap.compare(launches_and_leaves(900), launches_and_leaves(2000))
    assert (result.verdict, result.ratio) == ("slower", pytest.approx(2, rel=0.01))


def test_an_empty_last_marker_is_no_step():
    stubbed = launches_and_leaves(900, stub=True)
    assert stallmap.compare(launches_and_leaves(900), stubbed).ratio == 1
    assert stallmap.timings(stubbed).configs.select("samples", "mean_ns").row(0) == (5, 1000)
    assert stubbed.steps.height == 6


def test_a_step_lasts_as_long_as_on_its_slowest_rank(write_trace):
    for side, slow in (("old", 100), ("new", 150)):
        folder = write_trace(f"{side}/0.json", {"gemm": 100}, rank=0).parent
        write_trace(f"{side}/1.json", {"gemm": slow}, rank=1)
    result = stallmap.compare(folder.with_name("old"), folder)
    assert result.ratio == pytest.approx(1.5, rel=1e-3)
    top = result.changes.row(0, named=True)
    assert (top["name"], top["rank"], top["ratio"]) == ("gemm", 1, pytest.approx(1.25))
    assert (top["rank_change_ns"], top["share"]) == pytest.approx((50e6, 1), rel=0.02)


@pytest.mark.parametrize(
    ("ranks", "cause"),
    [([(100, 60), (150, 10)], "gemm on rank 1"), ([(100, 60), (100, 60)], "ncclAllReduce, by")],
)
def test_a_collective_is_blamed_for_its_transfer_and_not_for_waiting(write_trace, ranks, cause):
    for side, times in (("old", [(100, 10)] * 2), ("new", ranks)):
        for rank, (work, wait) in enumerate(times):
            path = write_trace(
                f"{side}/{rank}.json", {"gemm": work, "ncclAllReduce": wait}, rank=rank
            )
    summary = stallmap.compare(path.parent.with_name("old"), path.parent).summary
    assert f"The leading change is {cause}" in summary


def test_one_slow_rank_among_many_leads_and_not_the_wait_for_it():
    def job(straggler, seed):
        random = np.random.default_rng(seed)
        times = random.normal(1000, 30, (12, 8, 6))
        times[5] *= 1.3 if straggler else 1
        ends = np.cumsum(times.sum(axis=2).max(axis=0) + 100).astype(int).tolist()
        ranks = [Rank().steps(0, *ends) for _ in times]
        for rank, steps in zip(ranks, times.astype(int).tolist(), strict=True):
            for now, end, kernels in zip([0, *ends], ends, steps, strict=False):
                for number, ns in enumerate(kernels):
                    rank.kernel(f"kernel_{number}", now + 2, now + ns, (now + 1, now + 2))
                    now += ns
                rank.kernel("ncclAllReduce", now + 2, end, (now + 1, now + 2))
        return profile_of(*ranks)

    healthy = job(False, 0)
    assert stallmap.compare(healthy, job(False, 1)).changes.is_empty()
    result = stallmap.compare(healthy, job(True, 1))
    assert " on rank 5" in result.summary
    assert result.changes.filter("significant", kind="kernel")["rank"].to_list() == [5] * 6


def test_repeated_runs_show_noise_that_one_run_hides(write_trace, tmp_path):
    for side, speeds in (("old", (100, 108, 95)), ("new", (107, 97, 104))):
        for run, ms in enumerate(speeds):
            write_trace(f"{side}/{run}/trace.json", {"gemm": ms}, seed=ms)
    assert stallmap.compare(tmp_path / "old/0", tmp_path / "new/0").verdict == "slower"
    together = stallmap.compare(tmp_path / "old", tmp_path / "new").to_dict()
    assert (together["verdict"], together["noise_from"]) == ("inconclusive", "runs")


@pytest.mark.parametrize(
    ("gemm", "steps", "code"), [(70, 20, 1), (63, 20, 0), (40, 20, 0), (160, 2, 0)]
)
def test_the_gate_trips_only_beyond_both_noise_and_threshold(
    cli, before, write_trace, gemm, steps, code
):
    after = write_trace("after.json", BASE | {"gemm": gemm}, steps=steps, seed=1)
    outcome = cli("compare", before, after, "--fail-over", 5, "--json")
    assert outcome.code == code
    assert {"verdict", "ratio", "interval", "changes"} <= set(json.loads(outcome.out))
    assert cli("compare", before, after).code == 0


def test_a_negative_threshold_is_refused(cli, before):
    outcome = cli("compare", before, before, "--fail-over=-5")
    assert (outcome.code, "0 or more" in outcome.err) == (2, True)


def test_an_export_compares_like_its_source(cli, before, write_trace):
    after = write_trace("after.json", BASE | {"gemm": 80}, seed=1)
    assert cli("export", before, "--to", "parquet", "-o", "saved").code == 0
    direct, exported = (cli("compare", old, after, "--json").json for old in (before, "saved"))
    assert (exported["ratio"], exported["changes"]) == (direct["ratio"], direct["changes"])


def test_the_page_draws_and_keeps_names_as_text(cli, before, write_trace, open_report):
    hostile = "<img src=x onerror=alert(1)>"
    after = write_trace("after.json", BASE | {hostile: 40}, seed=1)
    assert cli("compare", before, after, "-o", "page.html").out.startswith("Slower")
    page = open_report("page.html")
    assert hostile in page.locator("h1").inner_text()
    assert page.locator(".js-plotly-plot").count() == 2
    assert cli("compare", before, after, "-o", after).code == 2


def test_python_between_operators_leads_where_the_operators_explain_less(tmp_path):
    def write(name, operator_us, python_us):
        events, step_us = [], operator_us + python_us
        for step in range(12):
            where = {"ph": "X", "pid": 1, "tid": 1, "ts": 1e6 + step * (step_us + 20)}
            marker = {"cat": "user_annotation", "name": f"ProfilerStep#{step}", "dur": step_us + 20}
            operator = {"cat": "cpu_op", "name": "aten::mm", "dur": operator_us + step}
            events += [where | marker, where | operator]
        (tmp_path / name).write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
        return tmp_path / name

    before = write("before.json", 20_000, 1_000)
    leads = [
        stallmap.compare(before, write(f"{python_us}.json", 35_000, python_us)).changes["name"][0]
        for python_us in (50_000, 10_000)
    ]
    assert leads == ["(host time outside any operator)", "aten::mm"]
