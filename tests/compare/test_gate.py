import json

import numpy as np
import pytest

import stallmap
from benchmarks.compare import HISTORY, Job, checkpoints_caught, judged, rate, settled
from stallmap.model.measure import Series
from stallmap.model.recording_format import CHECKPOINT_SAVE

BASE = {"gemm": 100}


@pytest.fixture
def recording(write_trace):
    """Twenty profiled steps, and the times of all steps, as `record` leaves them."""

    def write(name, later_ms, seed=0):
        folder = write_trace(f"{name}/rank0.trace.json", BASE, seed=seed, rank=0).parent
        lines = [{"stallmap_steps": 1, "rank": 0, "world_size": 1}]
        for step, ms in enumerate([300] * 4 + [100] * 20 + [900, 200, *later_ms], 1):
            times = {"end_ns": step * 10**9, "duration_ns": round(ms * 1e6)}
            lines.append({"step": step, **times, "profiled": 5 <= step < 25})
        (folder / "steps.rank0.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return folder

    return write


def times(ms, steps=500, seed=0, every=None, pause_ms=0):
    values = np.random.default_rng(seed).normal(ms, ms / 50, steps)
    if every:
        values[every - 1 :: every] += pause_ms
    return values


def outcome_of(before, after):
    return judged([Series("before", before)], [Series("after", after)])


def test_unprofiled_steps_decide_where_both_sides_have_them(recording):
    before, after = recording("a", times(80)), recording("b", times(88, seed=1), seed=1)
    result = stallmap.compare(before, after).to_dict()
    assert (result["verdict"], result["measure"]) == ("slower", "unprofiled step time")
    assert result["ratio"] == pytest.approx(1.1, abs=0.005)
    old = result["before"]
    assert (old["mean_ns"], old["compared_ns"]) == pytest.approx((100e6, 80e6), rel=0.01)
    assert old["samples"] == 500


def test_a_job_that_ends_with_its_capture_is_judged_by_its_trace(recording):
    before, after = recording("a", times(80)), recording("b", times(88, steps=10), seed=1)
    result = stallmap.compare(before, after).to_dict()
    assert (result["verdict"], result["measure"]) == ("same", "step time")


def test_checkpoints_beyond_the_capture_trip_the_gate_and_are_named(cli, recording):
    before = recording("a", times(80))
    after = recording("b", times(80, seed=1, every=150, pause_ms=1200), seed=1)
    outcome = cli("compare", before, after, "--fail-over", 5, "--json")
    result = json.loads(outcome.out)
    assert (outcome.code, result["ratio"]) == (1, pytest.approx(1.1, abs=0.005))
    first = result["changes"][0]
    assert (first["kind"], first["change_ns"]) == ("pause", pytest.approx(8e6, rel=0.01))
    assert "every 150 steps" in result["warnings"][-1]


def test_added_pauses_trip_the_gate_on_a_machine_that_drifts():
    drift = 1 + 0.2 * np.sin(np.arange(500) / 60)
    saving = times(80, seed=1, every=50, pause_ms=400) * drift[::-1]
    outcome = outcome_of(times(80) * drift, saving)
    assert (outcome.verdict, outcome.pause_ratio) == ("inconclusive", pytest.approx(1.1, abs=0.01))
    assert (outcome.slower_by_over(5), outcome.slower_by_over(15)) == (True, False)
    assert not outcome_of(times(80, every=50, pause_ms=400) * drift, saving).slower_by_over(0)
    unevenly = times(80) * drift
    unevenly[[7, 30, 99, 130, 210, 225, 300, 390, 410, 480]] += 400
    assert not outcome_of(unevenly, saving).slower_by_over(0)


def test_work_that_only_moved_into_pauses_is_no_slowdown():
    outcome = outcome_of(times(88), times(80, seed=1, every=50, pause_ms=400))
    assert (outcome.verdict, outcome.slower_by_over(0)) == ("same", False)


@pytest.mark.parametrize("steps", [290, 390, 410])
def test_where_a_recording_ends_does_not_change_what_its_pauses_cost(steps):
    before, after = (times(80, n, seed=n, every=100, pause_ms=2000) for n in (500, steps))
    assert outcome_of(before, after).verdict == "same"


@pytest.mark.parametrize(
    ("places", "recur"),
    [
        ([95, 200, 297, 402], True),
        ([40, 100, 200, 300, 400], True),
        ([100, 200, 300], False),
        ([30, 200, 260, 450], False),
        ([200, 400], False),
    ],
)
def test_pauses_recur_if_they_keep_a_beat_to_the_end(places, recur):
    after = times(80, seed=1)
    after[places] += 2000
    assert outcome_of(times(80), after).has_beats == recur


def test_two_beats_both_count():
    after = times(80, 1000, seed=1, every=50, pause_ms=200)
    after[120::300] += 1200
    assert outcome_of(times(80), after).ratio == pytest.approx(1.1, abs=0.003)


def test_two_labelled_pauses_are_enough(write_trace):
    after = write_trace("after.json", BASE | {"wait": ([0.01] * 9 + [100]) * 2}, seed=1)
    before = write_trace("before.json", BASE)
    assert stallmap.compare(before, after).needed == {"steps": 40}
    trace = json.loads(after.read_text())
    long = [e for e in trace["traceEvents"] if e["name"] == "wait" and e["dur"] > 1000]
    label = {"cat": "user_annotation", "name": CHECKPOINT_SAVE, "pid": 100, "tid": 100, "args": {}}
    trace["traceEvents"] += [event | label for event in long]
    after.write_text(json.dumps(trace))
    result = stallmap.compare(before, after)
    assert (result.verdict, result.ratio) == ("slower", pytest.approx(1.1, abs=0.02))


@pytest.mark.parametrize(("steps", "noise", "code"), [(20, 0.02, 0), (20, 0.25, 1), (2, 0.02, 1)])
def test_the_strict_gate_fails_for_lack_of_evidence(cli, write_trace, steps, noise, code):
    sides = [write_trace(f"{n}.json", BASE, steps=steps, noise=noise, seed=n) for n in (0, 1)]
    lenient, strict = (cli("compare", *sides, "--fail-over", 5, *on) for on in ([], ["--strict"]))
    assert (lenient.code, strict.code) == (0, code)
    assert ("steps on each side" in " ".join(strict.out.split())) == bool(code)
    assert cli("compare", *sides, "--strict").code == 2


def test_a_history_shows_slowdowns_and_checkpoints_of_ten_percent():
    assert rate(HISTORY, 0.1, trials=40) >= 0.95
    assert checkpoints_caught(HISTORY, 150, trials=40) >= 0.95


@pytest.mark.parametrize("job", [Job(correlation=0.8), Job(runs=3, run_noise=0.04)], ids=str)
def test_measuring_as_much_as_advised_settles_an_open_case(job):
    assert settled(job, 0.05, trials=40) >= 0.75
