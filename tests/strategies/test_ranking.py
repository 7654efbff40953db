import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stallmap
from stallmap.topics.strategies.analysis import DataSet, Goal, rank_strategies

FULL = {"dataset_gb": 1, "sample_kb": 100}
"""10,000 samples, ten times those of `oldest_layout.csv`."""


def by_label(result):
    return {row["label"]: row for row in result.table.to_dicts()}


def trial(strategy, seconds, offline=0, stored=0, **more):
    costs = {
        "offline_ns": offline * 10**9,
        "online_ns": round(seconds * 1e9),
        "stored_bytes": stored,
    }
    settings = {"threads": 1, "samples": 100, "compression": "none", "cache": "cold"}
    return {"strategy": strategy, **settings, **costs, **more}


def rank(*trials, counters=None, cores=None, **goal):
    return rank_strategies(pl.DataFrame(trials), Goal.of(**goal), DataSet(), counters, cores)


def test_means_spreads_and_extrapolation_match_a_calculation_by_hand(presto):
    best = stallmap.strategies(presto / "oldest_layout.csv", **FULL).best
    assert (best["strategy"], best["throughput_sps"], best["score"]) == ("2-decode", 450, 1)
    assert best["throughput_std_sps"] == pytest.approx(50 * 2**0.5)
    assert (best["full_offline_ns"], best["full_online_ns"]) == (210e9, 22.5e9)
    assert best["full_stored_bytes"] == 2e9


def test_weights_add_up_normalised_measures_and_the_source_counts_as_storage(presto):
    table = stallmap.strategies(presto / "oldest_layout.csv", weights=(1, 1, 1), **FULL).table
    assert table["strategy"].to_list() == ["2-decode", "0-fully-online", "3-normalize"]
    assert table["score"].to_list() == pytest.approx([1 / 2 + 6 / 7 + 1, 2, 3 / 7])
    assert table["pareto"].to_list() == [True, True, False]


def test_a_constant_measure_scores_one():
    assert rank(trial("1-a", 1, 5, 9), trial("2-b", 2, 5, 9), weights="1,1,1").table[
        "score"
    ].to_list() == [3, 2]


def test_preparing_pays_off_when_the_saved_time_has_covered_it(presto):
    result = stallmap.strategies(presto / "oldest_layout.csv", epochs=2, **FULL)
    assert result.best["payoff_epoch"] == 3  # 210 s, at 77.5 s an epoch
    assert result.best["total_ns"] == 255e9
    assert (
        "0-fully-online finishes 2 epochs first, in 200.00 s, against 255.00 s."
        in result.findings[0].evidence
    )
    assert "stay fully online" in result.findings[0].advice


def test_a_slower_strategy_never_pays_off():
    table = rank(trial("0-fully-online", 1), trial("1-a", 2, 5, 9)).table
    assert table["payoff_epoch"].to_list() == [None, None]


def test_compression_and_each_cache_are_kept_apart(presto):
    rows = by_label(stallmap.strategies(presto / "caches.csv", epochs=3))
    plain, packed = rows["2-spectrogram, uncompressed"], rows["2-spectrogram, GZIP compression"]
    cached = rows["2-spectrogram, uncompressed, application cache"]
    assert (plain["throughput_sps"], plain["warm_throughput_sps"]) == (400, 1500)
    assert (plain["offline_ns"], plain["stored_bytes"], plain["runs"]) == (30e9, 600e6, 3)
    assert (packed["space_saving"], packed["compression_speedup"]) == (0.75, 1.25)
    assert (packed["compression_offline_ratio"], cached["application_speedup"]) == (2, 10)
    assert cached["total_ns"] == (30 + 5 + 2 * 0.5) * 1e9  # the first epoch fills the cache


def test_threads_are_compared_with_the_fewest():
    table = rank(trial("1-a", 8), trial("1-a", 4, threads=4), trial("2-b", 1, threads=4)).table
    assert table["thread_speedup"].to_list() == [None, 2, 1]


@pytest.mark.parametrize(("rival", "close"), [(1.15, True), (1.25, False)])
def test_overlapping_repeats_are_too_close_to_call(rival, close):
    ranking = rank(trial("1-a", 1), trial("1-a", 1.2), trial("2-b", rival), trial("2-b", 1.3))
    assert ranking.table["too_close"].to_list() == [close, close]


def test_one_choice_at_two_sample_counts_is_no_close_call():
    ranking = rank(trial("1-a", 1), trial("1-a", 1.2), trial("1-a", 2.3, samples=200))
    assert not ranking.table["too_close"].any()


@pytest.mark.parametrize("limit", [{"max_storage": "1.5GB"}, {"max_offline": "3min"}])
def test_limits_apply_to_the_full_data_set(presto, limit):
    result = stallmap.strategies(presto / "oldest_layout.csv", **limit, **FULL)
    assert result.table["strategy"].to_list() == ["0-fully-online"]
    assert "The limits rule out 2-decode, at 450 samples/s." in result.findings[0].evidence


def test_an_unknown_source_size_is_not_taken_for_zero(presto):
    result = stallmap.strategies(presto / "oldest_layout.csv", weights=(0, 1, 0))
    assert by_label(result)["0-fully-online"]["full_stored_bytes"] is None
    assert result.best["strategy"] == "2-decode"
    assert "--sample-kb" in result.warnings[0]


@pytest.mark.parametrize(
    ("online", "bound"),
    [
        ({"cpu_busy": 95, "disk_read": 2e8}, ("cpu", True)),
        ({"cpu_busy": 30, "cpu_iowait": 40, "disk_read": 9e7}, ("disk", True)),
        ({"cpu_busy": 12, "network_read": 9e8, "disk_read": 1e4}, ("network", False)),
        ({"cpu_busy": 12, "network_read": 5e6}, (None, None)),
        ({"network_read": 9e8}, (None, None)),
    ],
)
def test_the_bottleneck_is_judged_from_the_online_pass_alone(online, bound):
    offline = dict.fromkeys(online, 0) | {"cpu_busy": 100} if "cpu_busy" in online else online
    readings = [
        {"trial": "t", "time_ns": second * 10**9, "name": name, "value": float(value)}
        for second in range(25)
        for name, value in (offline if second <= 20 else online).items()
    ]
    only = trial("1-a", 4, 20, 9, threads=8, trial="t")
    best = rank(only, counters=pl.DataFrame(readings), cores=8).best
    assert (best["bound_by"], best["bound_sure"]) == bound


def test_different_pipelines_are_ranked_apart_unless_asked(presto):
    files = [presto / "oldest_layout.csv", presto / "caches.csv"]
    apart = stallmap.strategies(files)
    assert len(apart.findings) == 2
    assert "--together" in apart.warnings[0]
    assert len(stallmap.strategies(files, together=True).findings) == 1


def test_the_files_of_one_pipeline_are_combined(presto, edited):
    lines = (presto / "oldest_layout.csv").read_text().splitlines(True)
    parts = [
        edited(lambda _, n=n: "".join(lines[:1] + lines[n::2]), name=f"{n}.csv") for n in (1, 2)
    ]
    assert stallmap.strategies(parts).table["throughput_sps"].to_list() == [450, 250, 100]


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.integers(1, 4)] * 3), min_size=1, max_size=8))
def test_the_front_is_the_rows_that_nothing_beats(costs):
    table = rank(*(trial(str(n), *cost) for n, cost in enumerate(costs)), weights="1,2,3").table
    for name, on_front in table.select("strategy", "pareto").iter_rows():
        own = costs[int(name)]
        beaten = any(o != own and all(a <= b for a, b in zip(o, own, strict=True)) for o in costs)
        assert on_front != beaten
    assert table["pareto"][0]
    assert table["score"].is_sorted(descending=True)
