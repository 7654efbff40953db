"""The trainer makes batches of its own while it would only wait for a worker."""

import itertools
import json
import os
from functools import partial

import pytest

from stallmap import Pipeline, StepError, tune_pipeline
from stallmap.tune.loading.pool import Worker
from tests.tune import steps
from tests.tune.values import exact

pytestmark = pytest.mark.usefixtures("probe_in_process")


@pytest.fixture(autouse=True)
def _workers_lag(monkeypatch):
    """Every batch is quick and a task of its own, and no worker is ever ready in time."""
    monkeypatch.setattr("stallmap.tune.loading.pace.is_quick", lambda _: True)
    monkeypatch.setattr("stallmap.tune.loading.pace.task_units", lambda *_, **__: 0)
    monkeypatch.setattr(Worker, "has_replied", False)


def makers(shards=None, pipeline=None, **options):
    pipeline = (pipeline or Pipeline(range(40))).step(lambda _: os.getpid())
    with pipeline.loader(shards, batch_size=2, **options) as loader:
        return {"trainer" if pid == os.getpid() else "worker" for b in loader for pid in b}


@pytest.mark.parametrize("last", [steps.sometimes, steps.jitter_globally, steps.mix_up])
def test_batches_and_places_are_the_same_in_every_epoch(tmp_path, last):
    pipeline = Pipeline(range(40)).step(steps.expand, deterministic=True).step(steps.jitter)
    pipeline = pipeline.step(last, batched=last is steps.mix_up)
    pipeline.build(tmp_path, shards=3, jobs=1)

    def visit(loader):
        for number, most in [(0, 99), (1, 99), (2, 99), (7, 99), (8, 7), (9, 9), (10, 99)]:
            loader.set_epoch(number)
            batches = [
                (batch, loader.state_dict()["given"]) for batch in itertools.islice(loader, most)
            ]
            yield exact(batches)

    with pipeline.loader(tmp_path, workers=1, assist=True, batch_size=4) as loader:
        assert list(visit(loader)) == list(
            visit(pipeline.loader(tmp_path, workers=0, batch_size=4))
        )


def test_steps_stay_in_the_workers_unless_it_is_asked_for():
    assert makers(workers=1, assist=True) == {"trainer", "worker"}
    assert makers(workers=1) == {"worker"}


def test_it_leaves_slow_batches_to_the_workers(monkeypatch):
    monkeypatch.setattr("stallmap.tune.loading.pace.is_quick", lambda _: False)
    assert makers(workers=1, assist=True) == {"worker"}


def test_it_leaves_all_to_workers_that_keep_up(monkeypatch):
    monkeypatch.setattr(Worker, "has_replied", True)
    assert makers(workers=1, assist=True) == {"worker"}


def test_its_own_failure_is_raised_after_the_batches_before_it():
    fail = partial(steps.misbehave, how="raise", at=4)
    pipeline = Pipeline(range(40)).step(steps.expand).step(fail)
    given = []
    with pipeline.loader(workers=1, assist=True, batch_size=1, shuffle=False) as loader:
        with pytest.raises(StepError, match="bad pixel") as raised:
            given.extend(int(batch["id"][0]) for batch in loader)
        assert isinstance(raised.value.__cause__, ValueError)  # and no worker's traceback
    assert given == [0, 1, 2, 3]


def test_the_manifest_turns_it_on_for_the_tuned_workers_alone(tmp_path):
    pipeline = Pipeline(range(40)).step(steps.expand, deterministic=True)
    pipeline.build(tmp_path, jobs=1)
    file = tmp_path / "stallmap-shards.json"
    released = {key: own for key, own in json.loads(file.read_text()).items() if key != "assist"}
    file.write_text(json.dumps(released | {"workers": 1}))
    assert makers(tmp_path, pipeline) == {"worker"}
    file.write_text(json.dumps(released | {"workers": 1, "assist": True}))
    pipeline.build(tmp_path, jobs=1)  # a repair keeps what was tuned
    assert makers(tmp_path, pipeline) == {"trainer", "worker"}
    assert makers(tmp_path, pipeline, workers=1) == {"worker"}


@pytest.mark.usefixtures("without_race")
@pytest.mark.parametrize(("workers", "assist"), [([0, 1], True), ([1], False)])
def test_a_search_without_zero_workers_stores_that_it_is_off(workers, assist, tmp_path):
    pipeline = Pipeline(range(8)).step(steps.expand, deterministic=True)
    options = {"split": 1, "compression": "none", "repeats": 1, "jobs": 1}
    tuning = tune_pipeline(pipeline, workers=workers, build=tmp_path, **options)
    assert json.loads((tmp_path / "stallmap-shards.json").read_text())["assist"] is assist
    assert tuning.assist is assist
