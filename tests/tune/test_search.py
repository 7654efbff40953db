"""The steps' costs differ widely, so the outcomes do not depend on the machine's speed."""

import json
import os
from functools import partial
from types import SimpleNamespace

import polars as pl
import pytest

import stallmap
from stallmap import Pipeline, StepError, UsageError, tune_pipeline
from stallmap.tune.search import lab, page_cache
from stallmap.tune.search.grid import Storage, Strategy
from stallmap.tune.search.lab import scratch_folder
from stallmap.tune.search.prediction import Pass
from stallmap.tune.search.shortlist import finalists
from tests.tune import steps
from tests.tune.values import epoch

BRIEF = {"repeats": 1, "workers": 0, "batch_size": 4}


@pytest.fixture(scope="module", autouse=True)
def _brief_trials(without_race):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stallmap.tune.search.lab.SHORTEST_TRIAL_NS", 1)
        patch.setattr("stallmap.tune.search.run.usable_cores", lambda: 2)
        yield


def slow_then_large(items=12):
    """Best stored after `burn`: before it the work is redone, and after it the data is large."""
    return (
        Pipeline(range(items))
        .step(steps.expand, deterministic=True)
        .step(partial(steps.burn, seconds=0.02), deterministic=True)
        .step(steps.windows, deterministic=True)
        .step(steps.inflate, deterministic=True)
        .step(lambda sample, rng: sample["x"][:4] + rng.random(), "crop")
    )


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    return tune_pipeline(slow_then_large(), max_storage="100kB", build=folder, jobs=1, **BRIEF)


def test_the_pass_measures_each_step(quick):
    table = quick.steps
    assert table["step"].to_list() == ["source", "expand", "burn", "windows", "inflate", "crop"]
    assert table["fan_out"].to_list() == [1, 1, 1, 1.5, 1, 1]
    assert table["storable"].to_list() == [False, True, True, True, True, False]
    assert table["output_bytes"][4] == pytest.approx(2**17, rel=0.001)
    assert table["cpu_ns"][2] == pytest.approx(0.02e9 / 1.5, rel=0.2)


def test_the_quick_search_runs_a_few_and_builds_the_best(quick):
    assert quick.best["strategy"] in ("2-burn", "3-windows")
    assert quick.predictions.height == 13 > quick.predictions["measured_sps"].count()
    assert "0-fully-online" in quick.profile.trials["strategy"]
    assert set(quick.profile.trials["samples"]) == {18}
    assert (quick.shards.split, quick.shards.workers) in ((2, 0), (3, 0))
    assert set(os.listdir(quick.shards)) == {*quick.shards.names, "stallmap-shards.json"}
    assert epoch(slow_then_large(), quick.shards) == epoch(slow_then_large())


def test_saved_results_serve_the_other_commands(quick, tmp_path, open_report):
    stallmap.export(quick.profile, tmp_path / "results")
    quick.save_presto(tmp_path / "presto")
    for folder in ("results", "presto"):
        assert stallmap.strategies(tmp_path / folder).best["strategy"] == quick.best["strategy"]
    assert stallmap.queues(tmp_path / "results").findings[0].stage == 2
    assert {f.kind for f in stallmap.diagnose(tmp_path / "results")} == {"strategy", "slow-stage"}
    quick.write_html(tmp_path / "tune.html")
    assert "inflate" in open_report(tmp_path / "tune.html").inner_text("body")


def test_the_exhaustive_search_runs_the_whole_grid(tmp_path):
    pipeline = Pipeline(range(20)).step(steps.expand, deterministic=True).step(steps.jitter)
    result = tune_pipeline(pipeline, exhaustive=True, repeats=2, samples=16, scratch=tmp_path)
    trials = result.profile.trials
    stored = trials.filter(pl.col("strategy") == "1-expand")
    assert stored.height == 3 * 2 * 3 * 3 * 2  # workers, shards, compression, cache, repeats
    assert stored.n_unique(["threads", "shards", "compression"]) == 18
    assert (stored["cache"] == "application").sum() == 36
    # A range has no files to evict.
    assert set(trials.filter(pl.col("stored_bytes") == 0)["cache"]) == {"warm"}
    assert any("0-fully-online" in text and "count as warm" in text for text in result.warnings)
    assert result.best["full_samples"] == 20
    assert not any(tmp_path.iterdir())


def test_data_beyond_memory_is_judged_by_cold_runs(monkeypatch):
    monkeypatch.setattr("stallmap.tune.search.run.spare_memory", lambda: 10e6)
    options = {"split": ["burn", "inflate"], "compression": "none", **BRIEF}
    result = tune_pipeline(slow_then_large(400), samples=4, **options)
    caches = dict(result.predictions.select("strategy", "cache").rows())
    assert caches == {"2-burn": "warm", "4-inflate": "cold"}
    assert any("will not stay in memory" in text for text in result.warnings)


def test_batched_steps_are_measured_and_never_stored():
    pipeline = Pipeline(range(16)).step(steps.expand, deterministic=True)
    slow = pipeline.step(partial(steps.burn, seconds=0.02), deterministic=True, batched=True)
    result = tune_pipeline(slow, compression="none", **BRIEF)
    assert result.steps["storable"].to_list() == [False, True, False]
    assert result.steps["cpu_ns"][2] == pytest.approx(0.02e9 / 4, rel=0.2)
    assert result.predictions["measured_sps"].max() <= 4 / 0.02


def test_only_close_leaders_are_run_again():
    leaders = [Strategy(Storage(split), 0, "warm") for split in range(3)]
    for times, again in (((10, 11, 20), leaders[:2]), ((10, 20, 20), [])):
        outcomes = [Pass(*each, 0, 0) for each in zip(leaders, times, strict=True)]
        assert finalists(outcomes, leaders) == again


def test_weights_choose_the_smallest():
    result = tune_pipeline(slow_then_large(4), split="inflate", weights=(0, 1, 0), **BRIEF)
    assert result.best["compression"] != "none"


def test_an_unfinished_build_is_resumed_whatever_wins(tmp_path):
    pipeline, manifest = slow_then_large(4), tmp_path / "stallmap-shards.json"
    begun = pipeline.build(tmp_path, split="expand", compression="gzip", jobs=1)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"shards": None}))
    result = tune_pipeline(pipeline, build=tmp_path, jobs=1, **BRIEF)
    assert result.shards.names == begun.names
    assert any("its build was under way" in text for text in result.warnings)


def test_a_limit_that_nothing_meets_is_named():
    with pytest.raises(UsageError, match="no strategy meets the limits --max-storage 1 B"):
        tune_pipeline(slow_then_large(4), max_storage=1, **BRIEF)


def test_a_failing_step_stops_the_search_unless_it_may_be_skipped():
    pipeline = Pipeline(range(9)).step(steps.expand).step(partial(steps.misbehave, how="raise"))
    with pytest.raises(StepError, match="'misbehave' failed on sample 7"):
        tune_pipeline(pipeline, **BRIEF)
    result = tune_pipeline(pipeline, skip_errors=True, **BRIEF)
    assert result.best["samples"] == 8
    assert "1 of the measured samples failed and were skipped" in result.warnings


def test_a_file_that_stays_cached_is_not_called_cold(tmp_path, monkeypatch):
    path = tmp_path / "data"
    path.write_bytes(bytes(2**16))
    monkeypatch.setattr(os, "posix_fadvise", lambda *_: None, raising=False)
    assert not page_cache.evict([str(path)])
    assert not page_cache.evict([str(tmp_path / "missing")])


def test_scratch_that_a_kill_left_is_removed_but_not_one_in_use(tmp_path):
    (tmp_path / ".stallmap-scratch-dead").mkdir()
    (tmp_path / ".stallmap-scratch-dead" / "lock").touch()
    with scratch_folder(str(tmp_path)) as one, scratch_folder(str(tmp_path)) as other:
        assert set(tmp_path.iterdir()) == {one.parent, other.parent}


@pytest.mark.parametrize(
    ("passes_ms", "steady_ms"),
    [([300, 60, 30, 31], [30, 31]), ([70, 71], [71]), ([900], [900])],
)
def test_a_trial_outlasts_its_warm_up_and_leaves_it_out(passes_ms, steady_ms, monkeypatch):
    times = iter(passes_ms)
    clock = SimpleNamespace(now=0, time_ns=lambda: clock.now)
    monkeypatch.setattr(lab, "time", clock)

    def one_pass():
        clock.now += (ms := next(times)) * 10**6
        return ms

    assert lab.Lab.passes(one_pass, None)[0] == steady_ms
