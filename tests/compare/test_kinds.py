import polars as pl
import pytest

import stallmap
from stallmap.model import tables

KINDS = {
    "aicb/timed_log.csv": "step time",
    "annarchy/rate_1thread": "step time",
    "mindspore/slow_map": "batch time",
    "nccl_tests/all_reduce_8_ranks.log": "time of a collective",
    "nsys/two_gpus.sqlite": "step time",
    "nsys_stats/kernels.csv": "total device time",
    "nvprof/summary.csv": "total device time",
    "nvprof/trace.csv": "total device time",
    "presto/images": "time for a sample",
}


def profile_of(table, runs, **facts):
    """Runs of one table, from frames."""
    frames = {table: [], "facts": []}
    for number, rows in enumerate(runs):
        origin = {"run": pl.lit(str(number)), "source": pl.lit("built")}
        stated = pl.DataFrame({"name": list(facts), "value": list(facts.values())})
        for name, frame in ((table, rows), ("facts", stated)):
            frames[name].append(tables.conform(name, frame.with_columns(**origin)))
    return stallmap.Profile({name: pl.concat(parts) for name, parts in frames.items()})


@pytest.mark.parametrize(("path", "measure"), KINDS.items())
def test_every_kind_equals_itself(cli, fixtures, path, measure):
    result = cli("compare", fixtures / path, fixtures / path, "--json", "-o", "page.html").json
    assert (result["measure"], result["ratio"], result["changes"]) == (measure, 1, [])
    assert result["verdict"] == ("same" if result["interval"] else "inconclusive")


def test_two_kinds_are_refused_by_name(cli, fixtures):
    outcome = cli("compare", fixtures / "aicb/timed_log.csv", fixtures / "presto/caches.csv")
    assert outcome.code == 2
    assert "timed_log.csv is a communication log" in outcome.err
    assert "caches.csv is a table of preprocessing trials" in outcome.err


def test_a_plan_has_nothing_to_compare(fixtures):
    with pytest.raises(stallmap.UsageError, match="no measured times"):
        stallmap.compare(*[fixtures / "aicb/pipeline_workload.csv"] * 2)


def test_timers_are_paired_across_configurations(fixtures):
    sides = [
        stallmap.load(fixtures / "annarchy" / name) for name in ("rate_1thread", "rate_2threads")
    ]
    result = stallmap.compare(*sides)
    old, new = (
        side.timings.filter(role="total", per="step")["duration_ns"].mean() for side in sides
    )
    assert result.ratio == pytest.approx(new / old, rel=0.1)
    assert "config differs: openmp-1 before, and openmp-2 after" in result.warnings


def test_a_slow_input_pipeline_shows_as_waiting(fixtures):
    result = stallmap.compare(fixtures / "mindspore/slow_consumer", fixtures / "mindspore/slow_map")
    assert (result.verdict, result.changes["name"][0]) == ("slower", "waiting for the batch")


def benchmark(*logs):
    runs = (
        pl.DataFrame(
            {
                "op": "all_reduce",
                "bytes": [2**n for n in range(10, 10 + len(times))],
                "duration_ns": times,
            }
        )
        for times in logs
    )
    return profile_of("collectives", runs, benchmark="nccl-tests")


def test_message_sizes_are_matched_and_a_slowdown_of_large_ones_is_seen():
    result = stallmap.compare(benchmark([1000] * 20), benchmark([1000] * 10 + [2000] * 11))
    assert (result.verdict, result.ratio) == ("slower", pytest.approx(2**0.5))
    assert result.changes["status"].to_list() == ["slower"] * 10 + ["new"]
    assert result.changes["name"][-1] == "all_reduce, 1 GiB"


def test_repeated_logs_test_each_size():
    before = benchmark([1000, 2000, 4000], [1010, 2020, 4040], [990, 1980, 3960])
    after = benchmark([1005, 1990, 8000], [995, 2030, 8100], [1000, 2000, 7900])
    result = stallmap.compare(before, after)
    assert result.verdict == "slower"
    assert result.changes.select("name", "significant").rows() == [("all_reduce, 4 KiB", True)]


def summaries(*times):
    ops = {"kind": ["device", "api"], "name": ["gemm", "cudaMalloc"], "calls": 5}
    return profile_of("ops", (pl.DataFrame(ops | {"total_ns": [ns, 50 * ns]}) for ns in times))


def test_a_summary_needs_repeats_and_only_device_work_explains_it():
    once = stallmap.compare(summaries(1000), summaries(1500))
    assert (once.verdict, once.ratio) == ("inconclusive", 1.5)
    assert once.changes.select("name", "share").rows() == [("gemm", 1), ("cudaMalloc", None)]
    assert stallmap.compare(summaries(1000, 1020), summaries(1500, 1470)).verdict == "slower"


def test_trials_are_matched_across_a_change_of_storage(fixtures):
    before = stallmap.load(fixtures / "presto/images")
    faster = before.trials.with_columns(pl.col("reported_sps") * 2, storage_type=pl.lit("ssd"))
    result = stallmap.compare(before, profile_of("trials", [faster]))
    assert (result.verdict, result.ratio) == ("faster", pytest.approx(0.5))
    assert result.changes["significant"].to_list() == [True] * 14


def test_sides_without_a_common_case_have_no_ratio(cli, fixtures):
    logs = sorted((fixtures / "nccl_tests").glob("all_*.log"))[:2]
    result = cli("compare", *logs, "--json", "-o", "page.html", "--fail-over", 5).json
    assert (result["verdict"], result["ratio"]) == ("inconclusive", None)
    assert {change["status"] for change in result["changes"]} == {"new", "vanished"}


@pytest.mark.corpus
def test_the_real_fix_of_a_slow_loader_is_found(corpus):
    result = stallmap.compare(*(corpus / f"kineto/tb_resnet50_workers{n}" for n in (0, 4)))
    assert result.verdict == "faster"
    assert 0.72 <= result.ratio <= 0.8
    assert result.changes.select("kind", "status").row(0) == ("input", "faster")


@pytest.mark.corpus
def test_real_contention_is_found(corpus):
    quiet = corpus / "annarchy/v47_rate_2threads"
    assert stallmap.compare(quiet, f"{quiet}_contended").verdict == "slower"
