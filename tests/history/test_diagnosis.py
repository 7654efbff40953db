"""What is found in a run's steps, against the faults that were put in."""

import shutil

import numpy as np
import pytest

from stallmap.topics.history.analysis.trend import trend
from tests.history.simulation import Log, noise, recorded_steps, steps

VALIDATED = " validation loss at iteration 0 | lm loss value: 2.9 |"
SAVED = "  successfully saved checkpoint from iteration 0 to /checkpoints"


def test_a_shift_has_its_step_size_and_cost(seen, log):
    times = steps(1000)
    times[600:] *= 1.25
    finding = seen(Log().run(times).save(log)).findings["shift"]
    assert finding["title"] == "Steps became 25% slower at step 601 and stayed so"
    assert finding["gain"] == pytest.approx(200 / 2200, rel=0.02)
    assert "went from 400" in finding["evidence"][1]
    assert "stallmap record -o DIR --warmup 611" in finding["advice"]


def test_shifts_are_found_in_correlated_noise_and_not_made_up():
    random, found, false = np.random.default_rng(0), 0, 0
    for _ in range(15):
        times = noise(random, 2000, 0.03, 0.8)
        false += bool(trend(times).shifts)
        times[random.integers(400, 1600) :] *= 1.05
        found += len(trend(times).shifts) == 1
    assert (false, found >= 14) == (0, True)


def test_a_drift_is_no_shift(seen, log):
    found = seen(Log().run(steps(1000) * np.linspace(1, 1.2, 1000)).save(log))
    assert list(found.findings) == ["drift"]
    assert found.findings["drift"]["gain"] == pytest.approx(0.1 / 1.1, rel=0.05)


def test_a_drift_that_begins_late_costs_only_from_there(seen, log):
    times = steps(1000)
    times[500:] *= np.linspace(1, 1.3, 500)
    found = seen(Log().run(times).save(log))
    assert found.findings["drift"]["title"].endswith("from about step 501")
    assert found.history["drift"]["cost_ns"] == pytest.approx(150e9, rel=0.03)


def test_a_spell_that_passes_is_no_shift(seen, log):
    times = steps(1000)
    times[400:550] *= 1.5
    found = seen(Log().run(times).save(log))
    assert not found.history["change_points"]
    assert "steps 401 to 550" in found.findings["unexplained"]["evidence"][1]
    assert found.seconds("stalls") == pytest.approx(150, rel=0.03)


def test_a_larger_batch_is_no_slowdown(seen, log):
    job = Log().run(np.append(steps(200), steps(200, 3.8)))
    job.lines[200:] = [line.replace("size:    64", "size:   128") for line in job.lines[200:]]
    found = seen(job.save(log))
    assert len(found.history["change_points"]) == 1
    assert not found.findings


def test_timers_say_what_grew(seen, log):
    job = Log().run(np.append(steps(100), steps(100, 2.6)))
    for index in range(200):
        waited = 5 + 600 * (index >= 100)
        job.lines[index] += (
            f"\ntime (ms) | forward-compute: {600 + waited} | backward-compute: 1300"
        )
        job.lines[index] += f" | batch-generator: {waited}"
    finding = seen(job.save(log)).findings["shift"]
    assert "data loading went from 5.00 ms to 605.00 ms" in finding["evidence"][1]
    assert finding["advice"].startswith("Check the storage and the loader")


@pytest.mark.parametrize("every", [1, 10])
def test_the_wall_time_is_accounted_for(every, seen, log):
    times = steps(1000, spread=0.002)
    times[100::100] += 20
    times[500] += 70
    times[333] += 55
    said = dict.fromkeys(range(101, 1000, 100), VALIDATED) | {501: f"{VALIDATED}\n{SAVED}"}
    job = Log().say("starting").wait(300).run(times, before=said, every=every)
    job.wait(240).run(steps(200, spread=0.002), first=901, every=every).wait(30).say("done")
    found = seen(job.save(log))
    expected = {"useful": 2200, "start_up": 300, "evaluation": 180, "checkpoints": 70, "stalls": 55}
    expected |= {"redone": 200, "restarting": 240, "after_last_step": 30, "between_steps": 0}
    assert {part: found.seconds(part) for part in expected} == pytest.approx(expected, abs=2)
    assert found.history["useful_share"] == pytest.approx(2200 / 3275, abs=0.002)
    assert [(p["every"], p["cause"]) for p in found.history["periodic"]] == [(100, "evaluation")]
    assert found.findings["restart"]["gain"] == pytest.approx(440 / 3275, abs=0.002)


def test_a_pause_outside_the_programs_timer_shows_on_its_clock(seen, log):
    job = Log()
    for first in range(1, 500, 100):
        job.run(steps(100), first=first).wait(40).lines.append(VALIDATED)
    (beat,) = seen(job.save(log)).history["periodic"]
    assert (beat["every"], beat["extra_ns"]) == (100, pytest.approx(40e9, abs=1e9))


def test_a_beat_that_falls_between_the_lines_of_the_log(seen, log):
    times = steps(5000)
    times[463::463] += 30
    (beat,) = seen(Log().run(times, every=10).save(log)).history["periodic"]
    assert (beat["every"], beat["cause"]) == (pytest.approx(463, abs=1), "unexplained")


@pytest.mark.parametrize("count", [4, 30, 200])
def test_stalls_at_random_keep_no_beat(count, seen, log):
    times = steps(3000)
    times[np.random.default_rng(count).choice(3000, count, replace=False)] += 40
    found = seen(Log("nanoGPT").run(times).save(log))
    assert not found.history["periodic"]
    assert found.seconds("stalls") == pytest.approx(40 * count, rel=0.03)


def test_work_that_is_lost_twice_counts_once_for_each_time_it_was_done(seen, log):
    job = Log("nanoGPT").run(steps(150)).run(steps(30), first=101).run(steps(100), first=101)
    found = seen(job.save(log))
    assert (found.seconds("redone"), found.seconds("useful")) == pytest.approx((160, 400), rel=0.01)
    assert "the time that the job was down is unknown" in found.findings["restart"]["evidence"][2]


def test_a_job_after_one_that_ended_is_another_run(seen, log):
    found = seen(Log(total=50).run(steps(50)).wait(99).run(steps(50, 3.0)).save(log))
    assert [history["attempts"] for history in found.report["histories"]] == [[[1, 50]]] * 2
    assert not found.findings


def test_a_folders_logs_are_ranks_attempts_or_other_jobs(seen, tmp_path):
    first = Log().run(steps(120))
    shutil.copy(first.save(tmp_path / "a.rank0.out"), tmp_path / "a.rank1.out")
    Log(now=first.now).wait(500).run(steps(50), first=101).save(tmp_path / "resumed.out")
    Log().run(steps(80, 3.0)).save(tmp_path / "other.out")
    found = seen(tmp_path)
    attempts = sorted(history["attempts"] for history in found.report["histories"])
    assert attempts == [[[1, 80]], [[1, 120], [101, 150]]]
    assert found.findings["restart"]["gain"] == pytest.approx(540 / 840, abs=0.005)


def profiled(count):
    times = steps(count, 0.5)
    times[5:25] *= 1.6
    times[[4, 25]] += 20
    return times


def test_a_recording_does_not_blame_its_profiler(seen, tmp_path):
    times = profiled(300)
    times[26:] *= 1.3
    recorded_steps(tmp_path / "steps.rank0.jsonl", times, range(5, 25))
    recorded_steps(tmp_path / "steps.rank1.jsonl", times, rank=1)
    found = seen(tmp_path)
    assert (found.findings, found.report["warnings"], found.seconds("stalls")) == ({}, [], 0)
    assert found.profile.steps.is_empty()


def test_a_recording_has_its_history_in_the_run_of_its_trace(seen, fixtures, tmp_path):
    shutil.copytree(fixtures / "recording", tmp_path, dirs_exist_ok=True)
    alone = seen(tmp_path)
    times = profiled(600)
    times[300:] *= 1.2
    times[10::10] += 1  # the trace covers this beat
    recorded_steps(tmp_path / "steps.rank0.jsonl", times, range(5, 25))
    found = seen(tmp_path)
    assert len(found.profile.runs) == len(alone.profile.runs)
    assert found.findings.keys() - alone.findings.keys() == {"shift"}
    assert found.history["periodic"][0]["every"] == 10


def test_two_logs_are_compared(cli, tmp_path):
    pauses = np.tile([40] + [0] * 99, 6)
    before = Log().run(steps(600) + pauses).save(tmp_path / "before.log")
    after = Log("nanoGPT").run(steps(600, 2.24, seed=1) + pauses).save(tmp_path / "after.log")
    outcome = cli("compare", before, after, "--json").json
    assert (outcome["verdict"], outcome["ratio"]) == ("slower", pytest.approx(1.1, abs=0.005))


def test_the_chart_marks_the_events(cli, fixtures, open_report, tmp_path):
    assert cli("report", fixtures / "training_log" / "slurm-4711.out", "-o", "a.html").code == 0
    legend = open_report(tmp_path / "a.html").locator(".legendtext").all_text_contents()
    assert legend == ["Step time", "Level", "Evaluation", "Shift", "Restart"]


def test_one_log_holds_steps_a_timeout_and_a_lack_of_memory(seen, log):
    job = Log().run(np.append(steps(100), steps(100, 2.6)))
    job.lines += [
        "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 "
        "has a total capacity of 79.10 GiB of which 1.20 GiB is free. Of the allocated memory "
        "74.00 GiB is allocated by PyTorch, and 2.00 GiB is reserved by PyTorch but unallocated.",
        "[rank0]:[E302 09:20:00.000000000 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught "
        "collective operation timeout: WorkNCCL(SeqNum=201, OpType=ALLREDUCE, NumelIn=1024, "
        "NumelOut=1024, Timeout(ms)=600000) ran for 600012 milliseconds before timing out.",
    ]
    found = seen(job.save(log))
    assert len(found.profile.runs) == 1
    assert {f["kind"] for f in found.report["findings"]} == {"slowdown", "hang", "memory"}
