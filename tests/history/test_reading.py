"""Step times, from each kind of log and however it was printed."""

import json
from pathlib import Path

import pytest

import stallmap
from stallmap.io import long_logs
from stallmap.topics.history.reader import scan
from tests.history.simulation import LINES, Log, steps

RECORDED = Path(__file__).parent / "recorded"


@pytest.mark.parametrize("dialect", LINES)
def test_each_dialect_gives_the_step_time(dialect, seen, log):
    found = seen(Log(dialect).run(steps(120, 6.0)).save(log))
    assert found.history["dialect"] == dialect
    assert found.history["attempts"] == [[1, 120]]
    assert found.history["median_step_ns"] == pytest.approx(6e9, rel=0.01)
    assert not found.findings
    assert not found.report["warnings"]


@pytest.mark.parametrize("label", ["[rank{}]:", "{}: ", "node-{}: ", ""])
@pytest.mark.parametrize("buffered", [1, 25])
@pytest.mark.parametrize("dialect", ["torchtitan", "nanoGPT"])
def test_ranks_that_print_the_same_steps_are_no_restarts(dialect, buffered, label, seen, log):
    lines = Log(dialect).run(steps(100)).lines
    mixed = [
        label.format(rank) + line
        for start in range(0, 100, buffered)
        for rank in range(3)
        for line in lines[start : start + buffered]
    ]
    found = seen(Log(lines=mixed).save(log))
    assert found.history["attempts"] == [[1, 100]]
    assert found.history["wall_ns"] == pytest.approx(200e9, rel=0.01)


def test_steps_after_megabytes_of_other_text_and_bytes_that_are_no_utf8(seen, log):
    steps_text = "\n".join(Log().run(steps(30)).lines).encode()
    log.write_bytes(b'print(f"iter {n}: time {t}ms") caf\xe9\n' * 60_000 + steps_text)
    assert seen(log).history["attempts"] == [[1, 30]]


def test_a_bar_of_quick_steps_in_whole_seconds(seen, log):
    times = steps(6000, 0.05)
    times[3000:] *= 1.3
    history = seen(Log("tqdm", total=6000).run(times).save(log)).history
    (shift,) = history["change_points"]
    assert (shift["before_ns"], shift["after_ns"]) == pytest.approx((50e6, 65e6), rel=0.02)
    assert shift["step"] == pytest.approx(3000, abs=200)


def test_a_bar_for_each_epoch_is_one_attempt(seen, log):
    lines = []
    for epoch in range(3):
        bar = Log("tqdm", total=40).run(steps(40, 5.0)).lines
        lines += [f"\rEpoch {epoch}: {line[1:]}" for line in bar]
        lines += [f"\rValidation: {line[1:]}" for line in Log("tqdm", total=40).run([1] * 40).lines]
    history = seen(Log(lines=lines).save(log)).history
    assert (history["attempts"], history["median_step_ns"]) == ([[1, 120]], 5e9)


def test_stamps_without_a_date_pass_midnight(seen, log):
    job = Log("time-stamped lines").wait(14.9 * 3600).run(steps(200, 7.0))
    found = seen(Log(lines=[f"I0302 {line[11:]}" for line in job.lines]).save(log))
    assert found.history["wall_ns"] == pytest.approx(1400e9, rel=0.01)


@pytest.mark.parametrize("name", ["events.out.tfevents.0", "tqdm.err"])
def test_a_real_loop_whose_batch_doubles_and_which_evaluates(name, seen):
    found = seen(RECORDED / name)
    assert found.history["periodic"][0]["every"] == pytest.approx(100, abs=2)
    assert {finding["kind"] for finding in found.report["findings"]} == {"pause", "slowdown"}
    if name.startswith("events"):  # the bar's 40 readings cannot tell a shift from a drift
        shift = found.history["change_points"][0]
        assert shift["step"] == pytest.approx(400, abs=20)
        assert shift["after_ns"] / shift["before_ns"] == pytest.approx(2, rel=0.2)


def test_a_live_event_file_ends_within_a_record(seen, log):
    log.write_bytes((RECORDED / "events.out.tfevents.0").read_bytes()[:10_001])
    found = seen(log)
    assert found.report["sources"][0]["skipped_records"] == 1
    assert 150 < found.history["attempts"][0][1] < 250


@pytest.mark.parametrize(
    ("header", "cell", "options"),
    [
        ("step_time_ms", lambda n: 1500, {}),
        ("Step time (s)", lambda n: 1.5, {}),
        ("duration", lambda n: "1500 ms", {}),
        ("step_time", lambda n: 1500, {"unit": "ms"}),
        ("time", lambda n: 1.5 + (n % 3 - 1) / 100, {}),
        ("timestamp", lambda n: 1_770_000_000_000 + 1500 * n, {}),
        ("elapsed", lambda n: f"0:{int(1.5 * n) // 60:02}:{1.5 * n % 60:04.1f}", {}),
    ],
)
def test_columns_are_found_by_name(header, cell, options, seen, log):
    log.write_text(f"loss,Step,{header}\n" + "".join(f"2.5,{n},{cell(n)}\n" for n in range(1, 61)))
    assert seen(log, **options).history["median_step_ns"] == pytest.approx(1.5e9, rel=0.001)


def test_a_time_without_a_unit_is_warned_of(seen, log):
    log.write_text("step,step_time\n1,5\n2,5\n3,5\n4,5\n")
    assert "taken to be in seconds" in seen(log).report["warnings"][0]


def test_a_trainer_state_gives_only_a_mean(seen, log):
    entries = [{"step": 50, "loss": float("nan")}, {"step": 100, "train_runtime": 250.0}]
    log.write_text(json.dumps({"global_step": 100, "log_history": entries}))
    history = seen(log).history
    assert (history["median_step_ns"], history["mean_step_ns"]) == (None, 2.5e9)
    log.write_text(json.dumps({"global_step": 50, "log_history": entries[:1]}))
    with pytest.raises(stallmap.InputError, match="no times until training has ended"):
        seen(log)


def test_mlperf_blocks_without_the_evaluations_between_them(seen, log):
    def event(key, seconds, samples, value=None):
        line = {"time_ms": 1_770_000_000_000 + seconds * 1000, "key": key, "value": value}
        return ":::MLLOG " + json.dumps(line | {"metadata": {"samples_count": samples}})

    lines = [event("global_batch_size", 0, 0, 32)]
    for block in range(8):
        at, samples = block * 250, block * 3200
        lines += [event("block_start", at, samples), event("block_stop", at + 200, samples + 3200)]
        lines += [event("eval_start", at + 200, samples), event("eval_stop", at + 250, samples)]
    found = seen(Log(lines=lines).save(log))
    assert found.history["attempts"] == [[0, 800]]
    assert found.seconds("evaluation") == pytest.approx(350)


@pytest.mark.parametrize(
    "pattern",
    [r"batch (?P<step>\d+) took (?P<ms>[\d.]+)", r"(?<=batch )(?P<step>\d+) took (?P<ms>\d+)"],
)
def test_a_pattern_of_ones_own(pattern, cli, log):
    log.write_text("".join(f"batch {n} took 250 ms\n" for n in range(30)))
    assert "no profile was found" in cli("report", log).err
    (history,) = cli("report", log, "--json", "--log-pattern", pattern).json["histories"]
    assert history["median_step_ns"] == 250e6


@pytest.mark.parametrize(
    ("pattern", "said"),
    [(r"batch (\d+)", "needs a group named step"), (r"x(?P<step>\d+)", "finds fewer")],
)
def test_a_pattern_that_cannot_work_is_refused(pattern, said, cli, log):
    log.write_text("".join(f"batch {n} took 250 ms\n" for n in range(30)))
    outcome = cli("report", log, "--log-pattern", pattern)
    assert (outcome.code, said in outcome.err) == (2, True)


@pytest.mark.parametrize(
    "line",
    [
        "Step {n}/20 : RUN pip install torch",
        "2026-03-02 09:00:{n:02} INFO step {n} of the migration",
        "Loading checkpoint shards:  5%|#   | {n}/20 [00:{n:02}<00:22,  1.00s/it]",
        "step, duration = next(rows)  # {n}",
        "query = index, utilization.gpu, power.draw  # {n}",
        "step,loss,accuracy\n{n},2.5,0.5",
    ],
)
def test_other_text_is_refused(line, cli, log):
    log.write_text("".join(line.format(n=n) + "\n" for n in range(1, 21)))
    outcome = cli("report", log)
    assert (outcome.code, "no profile was found" in outcome.err) == (2, True)


@pytest.mark.parametrize("dialect", ["nanoGPT", "torchtitan", "tqdm", "JSON lines"])
def test_a_long_log_is_thinned_and_says_the_same(dialect, seen, log, monkeypatch):
    times = steps(6000)
    times[4000:] *= 1.1
    times[500::500] += 30
    Log(dialect).run(times[:3000]).wait(600).run(times[2500:], first=2501).save(log)
    whole = seen(log).history
    monkeypatch.setattr(long_logs, "BLOCK_BYTES", log.stat().st_size // 7)
    monkeypatch.setattr(scan, "MOST_RECORDS", 1000)
    thin = seen(log)
    assert thin.profile.table("history").height < 1600
    assert thin.history["attempts"] == whole["attempts"] == [[1, 3000], [2501, 6000]]
    assert thin.history["wall_ns"] == pytest.approx(whole["wall_ns"], rel=0.002)
    assert thin.history["change_points"][0]["step"] == pytest.approx(4001, abs=20)
    assert thin.history["periodic"][0]["every"] == 500


def test_a_garbled_line_is_counted_and_no_break_spaces_are_spaces(seen, log):
    job = Log("nanoGPT").run(steps(30))
    job.lines[0] = job.lines[0].replace(" ", "\xa0")
    job.lines[9] = "iter 10: loss 2.91[W302 socket.cpp] retrying"
    found = seen(job.save(log))
    assert found.history["attempts"] == [[1, 30]]
    assert found.report["sources"][0]["skipped_records"] == 1


def test_steps_that_start_again_at_each_unnamed_epoch_are_no_restarts(seen, log):
    log.write_text("step,step_time_s\n" + "".join(f"{n % 40},1.5\n" for n in range(150)))
    assert seen(log).history["attempts"] == [[0, 149]]
