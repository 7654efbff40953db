"""Only stallmap seeds a step, which lets a test slow down whichever loader it likes."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import stallmap
from stallmap import Pipeline, tune_pipeline
from stallmap.tune.search.peer import Peer, Setting, Work
from stallmap.tune.verdict import lost_race
from tests.tune import steps
from tests.tune.values import exact

SLOW_WHEN_SEEDED = """
import time
from stallmap import Pipeline

def step(n, rng):
    state = rng.bit_generator.state["state"]
    time.sleep(0.02 * (state["inc"] >> 64 == state["state"] % 2**64))
    return n

pipeline = Pipeline(range(8)).step(float, deterministic=True).step(step)
"""


@pytest.fixture(autouse=True)
def _brief_trials(monkeypatch):
    monkeypatch.setattr("stallmap.tune.search.lab.SHORTEST_TRIAL_NS", 1)
    monkeypatch.setattr("sys.path", list(sys.path))


def test_a_dataloader_that_wins_is_named_everywhere(cli, capsys, open_report):
    from stallmap.tune.command import _save, _show

    Path("mine.py").write_text(SLOW_WHEN_SEEDED)
    options = {"split": 1, "compression": "none", "workers": 0, "repeats": 2}
    tuning = tune_pipeline("mine.py", **options)
    assert set(tuning.race.select("loader", "data", "rounds").rows()[:2]) == {
        ("DataLoader", "source", 2),
        ("DataLoader", "list", 2),
    }
    title = tuning.findings[0].title
    assert title.startswith("The plain DataLoader wins")
    _show(tuning, as_json=False)
    assert "The plain DataLoader wins" in capsys.readouterr().out
    _show(tuning, as_json=True)
    printed = json.loads(capsys.readouterr().out)
    assert (printed["race"][0]["loader"], printed["findings"][0]["cause"]) == (
        "DataLoader",
        "dataloader",
    )
    tuning.write_html("tune.html")
    assert title in open_report(Path("tune.html").absolute()).inner_text("body")
    _save(tuning, "results", None)
    assert any(title in text for text in stallmap.load("results").warnings)


def test_a_pipeline_that_it_cannot_run_is_still_tuned():
    pipeline = Pipeline(range(9)).step(steps.expand).step(partial(steps.misbehave, how="raise"))
    tuning = tune_pipeline(pipeline, workers=0, repeats=1, skip_errors=True)
    assert tuning.race.is_empty()
    assert any("not raced: ValueError: bad pixel" in text for text in tuning.warnings)


def test_a_race_that_we_win_is_no_finding():
    assert lost_race(pl.DataFrame({"loader": ["stallmap", "DataLoader"]}), None) is None


@pytest.mark.parametrize("by_torch", [False, True])
@pytest.mark.parametrize("drops", [False, True])
def test_the_dataloader_does_the_same_work(by_torch, drops):
    source = Pipeline(range(12)).step(steps.expand)
    source = source.step(steps.drop_fifths).step(steps.windows) if drops else source
    pipeline = source.step(lambda sample: (sample["x"], {"id": sample["id"]}))
    work = Work(range(12), pipeline._recipe.steps, one_to_one=not drops)
    [(count, (x, rest))] = Peer(work, 99, Setting(0, by_torch))._loader
    [(our_x, ours)] = pipeline.loader(workers=0, shuffle=False, output="torch")
    order = rest["id"].argsort()
    assert (count, exact(x[order]), exact(rest["id"][order])) == (
        len(our_x),
        exact(our_x),
        exact(ours["id"]),
    )


def test_its_list_survives_a_batched_step_that_works_in_place():
    items = [np.zeros(n) for n in range(1, 5)]
    pipeline = Pipeline(items).step(lambda b: [np.add(x, 1, out=x) for x in b], batched=True)
    assert Peer(Work(items, pipeline._recipe.steps), 2, Setting(0, False)).epoch() == 4
    assert not np.concatenate(items).any()
