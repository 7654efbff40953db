"""Snapshots and traces: the bytes, what is alive at the peak, and leaks where they are."""

import gzip
import json
import pickle
import random
import shutil
from pathlib import Path

import polars as pl
import pytest

import stallmap
from stallmap.api.reporting import demo_path
from stallmap.topics.memory.analysis import usages
from stallmap.topics.memory.analysis.usage import shares
from tests.memory.allocator import FORWARD, KEPT, MIB, Allocator, leaking, stack, train
from tests.memory.test_messages import findings, message
from tests.strangers.samples import damaged, report_or_refusal

RECORDED = Path(__file__).parent / "recorded"


def totals(allocations, key):
    return dict(shares(allocations, key).select(key, "bytes").rows())


def check_snapshot(usage, figures, wanted):
    history = wanted["history"] or {"peak_bytes": None, "peak_reserved_bytes": None}
    sizes = {key: value for key, value in figures.items() if key.endswith("_bytes")}
    assert sizes == {key: (wanted | history)[key] for key in sizes}
    moments = {None: wanted["top_sites_at_end"]}
    if wanted["history"]:
        assert usage.peak["event"] == history["peak_event"]
        moments[history["peak_event"]] = history["top_sites_at_peak"]
    for event, sites in moments.items():
        found = totals(usage.alive(event), "site")
        assert [found[site["site"]] for site in sites] == [site["bytes"] for site in sites]


@pytest.mark.corpus
def test_the_corpus_has_its_bytes_and_only_its_staged_leaks(corpus):
    files = sorted((corpus / "memory").glob("*.gz"))
    assert files
    for file in files:
        expected = json.loads(
            file.with_name(f"{file.name.split('.')[0]}.expected.json").read_text()
        )
        profile = stallmap.load(file)
        report = stallmap.build_report(profile)
        leaks = [finding for finding in report.findings if finding.cause == "leak"]
        assert len(leaks) == bool(expected.get("leak")), file.name
        for usage, figures in zip(usages(profile), report.to_dict()["memory"], strict=True):
            if expected["format"] == "snapshot":
                check_snapshot(usage, figures, expected["devices"][str(usage.device)])
            else:
                assert figures["peak_bytes"] == expected["devices"]["0:-1"]["peak_total_allocated"]


@pytest.mark.parametrize("marks", [True, False])
def test_the_peak_is_told_apart_by_kind(marks, tmp_path):
    [usage] = usages(stallmap.load(train(3).write(tmp_path / "s", marks=marks)))
    assert totals(usage.alive(usage.peak["event"]), "role") == {
        "weights": 32 * MIB,
        "gradients": 32 * MIB,
        "optimizer state": 64 * MIB,
        "temporaries": 5 * MIB,
    }


def test_a_history_that_starts_late_still_counts_the_weights(cli, tmp_path):
    train(5).write(tmp_path / "memory.rank3.pickle", last=70)
    [figures] = cli("report", tmp_path, "--json").json["memory"]
    assert (figures["rank"], figures["device"]) == (3, 0)
    assert (figures["peak_bytes"], figures["allocated_bytes"]) == (133 * MIB, 96 * MIB)


@pytest.mark.parametrize("options", [{}, {"marks": False}, {"last": 300}])
def test_a_leak_has_its_line_and_its_rate(options, tmp_path):
    [finding] = findings(train(12, leaking).write(tmp_path / "s", **options))
    assert finding.title == "Memory leaks on device 0: 2 MiB a step, from train.py:50 in main"
    assert (finding.severity, finding.location.line) == ("fatal", 50)


def test_the_steps_left_follow_from_the_capacity(tmp_path):
    loaded = stallmap.load(train(10, leaking).write(tmp_path / "s"))
    tables = {
        name: loaded.table(name) for name in ("memory_events", "allocations", "memory_blocks")
    }
    fact = {"run": "s", "source": "s", "name": "gpu_memory_bytes", "value": str(1024 * MIB)}
    facts = pl.DataFrame([fact], loaded.facts.schema)
    [finding] = stallmap.diagnose(stallmap.Profile(tables | {"facts": facts}))
    left = (1024 - 133 - 9 * 2) // 2
    assert f"At this rate its 1 GiB last at most {left} more steps." in finding.evidence


def keeping(rule):
    kept = []

    def after_step(memory, step):
        kept.append(memory.alloc(2 * MIB, KEPT))
        for _ in range(rule(step, len(kept))):
            memory.free(kept.pop(0))

    return after_step


def uneven(memory, step):
    memory.free(*(at for at, (_, frames) in list(memory.live.items()) if frames is KEPT))
    memory.alloc(random.Random(step).randrange(1, 9) * MIB, KEPT)


@pytest.mark.parametrize(
    "after_step",
    [
        keeping(lambda step, count: count > 8),
        keeping(lambda step, count: count * (step % 10 == 9)),
        uneven,
        lambda memory, step: memory.alloc(4, KEPT),
        lambda memory, step: step == 15 and memory.alloc(64 * MIB, KEPT),
    ],
    ids=["a bounded queue", "cleared now and then", "uneven batches", "a scalar", "once"],
)
def test_growth_that_is_bounded_is_no_leak(after_step, tmp_path):
    assert findings(train(30, after_step).write(tmp_path / "s")) == []


def test_one_forward_pass_is_no_leak(tmp_path):
    memory = Allocator()
    for _ in range(50):
        memory.alloc(MIB, FORWARD)
    assert findings(memory.write(tmp_path / "s")) == []


def test_a_leak_explains_the_failure_that_it_led_to():
    [finding] = findings(RECORDED / "simulated_leak_oom.pickle.gz")
    assert finding.title.endswith("24 MiB a step, from train.py:35 in forward")
    assert "No steps are left: a request for 64 MiB failed." in finding.evidence


def test_fragmentation_is_judged_at_the_failure():
    [finding] = findings(RECORDED / "simulated_fragmented_oom.pickle.gz")
    assert (finding.cause, finding.location.line) == ("fragmentation", 81)


def failing(memory, step):
    if step == 2:
        memory.alloc(400 * MIB, FORWARD)
        memory.release(FORWARD)
        memory.note("oom", 100 * MIB, FORWARD, device_free=10 * MIB)


def test_a_full_device_gets_advice_for_what_fills_it(tmp_path):
    [finding] = findings(train(3, failing).write(tmp_path / "s"))
    assert (finding.cause, finding.advice[:25]) == ("full", "Most of it is activations")


def test_a_failure_that_the_job_outlived_is_not_fatal(tmp_path):
    assert findings(train(6, failing).write(tmp_path / "s")) == []


def test_the_log_shows_what_the_snapshot_cannot(tmp_path):
    train(3, failing).write(tmp_path / "s")
    (tmp_path / "log").write_text(message(0.1, free=0.01, allocated=0.48, idle=0))
    [finding] = findings(tmp_path)
    assert (finding.cause, finding.location.line) == ("outside_memory", 20)


def test_emptying_the_cache_in_every_step_is_churn(tmp_path):
    call = stack(60, ("cuda/memory.py", "empty_cache"))
    [finding] = findings(train(6, lambda memory, _: memory.release(call)).write(tmp_path / "s"))
    assert (finding.cause, finding.severity, finding.location.line) == ("churn", "slow", 60)
    seldom = train(40, lambda memory, step: step % 10 == 5 and memory.release(call))
    assert findings(seldom.write(tmp_path / "s")) == []


def test_events_that_do_not_add_up_are_warned_of(tmp_path):
    snapshot = train(2).snapshot()
    (tmp_path / "s").write_bytes(pickle.dumps(snapshot | {"segments": []}))
    assert "do not add up" in stallmap.load(tmp_path / "s").warnings[0]


def test_a_real_trace_leaks_where_it_was_staged_to():
    [finding] = findings(RECORDED / "events_cpu_leak.json.gz")
    assert finding.title == "Memory leaks on the host: 1 MiB a step, from aten::clone"
    assert findings(RECORDED / "events_cpu_steady.json.gz") == []


def test_a_snapshot_joins_the_trace_beside_it(tmp_path):
    shutil.copy(demo_path() / "recording" / "rank0.trace.json.gz", tmp_path)
    train(2).write(tmp_path / "memory.rank0.pickle")
    assert len(stallmap.load(tmp_path).runs) == 1


def test_damage_gives_a_report_or_our_error(tmp_path):
    seeded = random.Random(0)
    whole = gzip.decompress((RECORDED / "simulated_fragmented_oom.pickle.gz").read_bytes())
    for _ in range(20):
        (tmp_path / "s").write_bytes(damaged(whole, seeded))
        assert report_or_refusal(tmp_path / "s").startswith(("<!doctype", str(tmp_path)))


def test_a_snapshot_joins_the_one_trace_of_a_job_without_ranks(tmp_path):
    shutil.copy(RECORDED / "events_cpu_steady.json.gz", tmp_path)
    train(2).write(tmp_path / "snapshot.pickle")
    assert len(stallmap.load(tmp_path).runs) == 1
