"""Real recordings: the fault comes first, at its line, with the gain that its twin measured."""

import gzip
import json
import re

import pytest

import stallmap
from benchmarks.faults.keep import FOLDER, KEPT
from stallmap.api.reporting import demo_path
from stallmap.topics.replay.analysis import replay
from stallmap.topics.replay.graph.tasks import HOST_WORK, Task


@pytest.mark.parametrize("case", KEPT, ids=lambda case: case.job)
def test_the_top_finding_is_the_fault_at_its_function(case):
    top = stallmap.diagnose(FOLDER / case.job)[0]
    assert (top.cause, top.basis) == (case.cause, "simulated")
    assert case.rank in (None, top.rank)
    if case.function:
        assert (top.location.function, case.function in top.title) == (case.function, True)


@pytest.mark.parametrize("job", [case.job for case in KEPT])
def test_the_gain_is_near_the_twins(job):
    real = json.loads((FOLDER / "gains.json").read_text())[job]
    assert stallmap.diagnose(FOLDER / job)[0].gain == pytest.approx(real, abs=0.1)


@pytest.mark.parametrize("job", ["plain+scaled", "plain+metrics", "plain+made-in-loop"])
def test_a_function_saves_no_more_than_its_title_says_it_takes(job):
    top = stallmap.diagnose(FOLDER / job)[0]
    share = int(re.search(r"takes (\d+)%", top.title)[1]) / 100
    assert 0.9 * share - 0.01 <= top.gain <= share + 0.01


def test_a_long_function_with_tiny_operators_in_it_is_named_once_and_made_rarer():
    [finding] = stallmap.diagnose(FOLDER / "plain+metrics")
    assert "if step % 10 == 0: log_metrics(...)" in finding.advice


def test_a_function_that_runs_briefly_between_operators_is_named():
    top, *others = stallmap.diagnose(FOLDER / "plain+scaled")
    assert (top.cause, top.location.function) == ("host_code", "layer_scale")
    profile = stallmap.load(FOLDER / "plain+scaled")
    job = replay(profile).job
    stretches = job.gain(job.without(job.recorded, Task.STRETCH))
    between = stallmap.what_if(profile, without="launch").gain + stretches
    assert top.gain + sum(own.gain for own in others) <= between + 0.01


def test_a_loop_in_one_ranks_loss_is_named_once_with_its_backward_pass():
    """Three steps of the lab's job. Its twin gains 0.37."""
    [finding] = stallmap.diagnose(FOLDER / "parallel+pairs")
    assert (finding.cause, finding.rank) == ("slow_rank", 1)
    assert finding.location.function == "pair_penalty"
    assert finding.advice.startswith("The loss depends on it")
    assert "Its backward pass takes" in finding.evidence[0]
    assert any('"That loop as operations on whole tensors"' in line for line in finding.evidence)
    assert finding.gain == pytest.approx(0.37, abs=0.05)


def test_even_batches_may_be_no_quicker_a_sample_than_the_small_ones_are():
    profile = stallmap.load(FOLDER / "parallel+big-batch")
    replayed = replay(profile)
    small, large = replayed.facts.times(*HOST_WORK)
    [tried] = [own for own in replayed.experiments if own.cause.name == "slow_rank"]
    at_that_pace = (large - 2 * small) / replayed.job.timeline.step_ns
    assert tried.cause.reach(tried.gain)[0] == pytest.approx(at_that_pace)


@pytest.mark.parametrize(("name", "cause"), [("anomaly", "anomaly_mode"), ("unfused", "optimizer")])
def test_a_setting_is_named_only_where_it_is_on(fixtures, name, cause):
    found = stallmap.diagnose(fixtures / "faults" / f"small-{name}")
    assert {finding.cause for finding in found} & {"anomaly_mode", "optimizer"} == {cause}


# Recordings of the first release, in which timed waits stand in for a device.
@pytest.mark.parametrize(
    ("name", "kind", "rank", "twin", "removed"),
    [
        ("1-ddp-garbage", "pause", 0, "1-ddp-frozen", 1),
        ("2-ddp-input", "input", 1, "2-ddp-workers", 1),
        ("2-ddp-checkpoint", "pause", 0, "2-ddp-healthy", 0.9),
        ("2-ddp-straggler", "straggler", 1, "2-ddp-healthy", 1),
        ("2-ddp-communication", "communication", None, "2-ddp-healthy", 0.5),
        ("2-ddp-stall", "pause", 1, "2-ddp-healthy", 1),
        ("2-ddp-imbalance", "imbalance", None, "2-ddp-healthy", 1),
    ],
)
def test_waiting_across_ranks_is_predicted(fixtures, name, kind, rank, twin, removed):
    faulty, fixed = (stallmap.load(fixtures / "faults" / run) for run in (name, twin))
    top = stallmap.diagnose(faulty)[0]
    assert (top.kind, top.rank, top.basis) == (kind, rank, "simulated")
    real = 1 - fixed.steps["duration_ns"].mean() / faulty.steps["duration_ns"].mean()
    assert top.gain == pytest.approx(removed * real, abs=0.05)
    report = stallmap.build_report(fixed)
    assert (list(report.findings), report.warnings) == ([], [])


def test_a_faster_operator_gains_what_its_twin_did(fixtures):
    slow, twin = (
        stallmap.load(fixtures / "faults" / f"1-ddp-{n}") for n in ("attention", "healthy")
    )
    real = 1 - twin.steps["duration_ns"].mean() / slow.steps["duration_ns"].mean()
    assert stallmap.diagnose(slow) == []
    assert stallmap.what_if(slow, faster={"Attention": 2}).gain == pytest.approx(real, abs=0.05)


def test_kept_recordings_name_no_machine(fixtures):
    files = [
        path for top in (fixtures / "faults", FOLDER, demo_path()) for path in top.rglob("*.gz")
    ]
    assert files
    for file in files:
        text = gzip.decompress(file.read_bytes())
        assert b"host_name" not in text
        assert b'"/' not in text
