"""GPU logs, and what a slow GPU has to do with its run."""

import json

import pytest

from tests.history.gpu_logs import dcgmi, dmon, pinned, query, samples
from tests.history.simulation import Log, steps


def bare(rows):
    return query(rows).partition("\n")[2]


def without_units(rows):
    text = query(rows)
    for unit in ("%", "MHz", "W", "MiB"):
        text = text.replace(f" {unit},", ",")
    return text


@pytest.mark.parametrize("printed", [query, dmon, dcgmi, bare, without_units])
def test_each_monitor_shows_the_pinned_gpu(printed, seen, log):
    log.write_text(printed(samples(pinned)))
    found = seen(log)
    (finding,) = found.report["findings"]
    assert (finding["kind"], finding["cause"], finding["device"]) == ("hardware", "slow_clock", 2)
    assert finding["gain"] == pytest.approx(1 - 1500 / 1935)
    memory = found.profile.counters.filter(name="gpu_memory_used", device=3)
    assert (memory.height, memory["value"].max()) == (120, 41000 * 2**20)


def test_a_power_cap_and_an_idle_gpu_are_normal(seen, log):
    rows = samples(lambda gpu, second: 1980 - 45 * gpu)
    log.write_text(
        query((at, gpu, 0, 345, *r[2:]) if gpu == 0 else (at, gpu, *r) for at, gpu, *r in rows)
    )
    assert not seen(log).findings


def test_gpus_of_different_models_are_not_compared(seen, log):
    header, *rows = query(samples(pinned)).splitlines()
    named = [f"{row}, {'A100' if ', 2, ' in row else 'H100'}" for row in rows]
    log.write_text("\n".join([f"{header}, name", *named]))
    assert not seen(log).findings


@pytest.mark.parametrize(("hours", "late", "tied"), [(0, 0, True), (2, 0, True), (0, 300, False)])
def test_a_throttled_gpu_is_tied_to_the_slowdown_at_its_time(hours, late, tied, seen, tmp_path):
    def hot(gpu, second):
        return gpu == 1 and second >= 1200

    rows = samples(lambda *at: 1400 if hot(*at) else 1950, 2000, 4, lambda *at: 32 * hot(*at), 10)
    (tmp_path / "gpus.csv").write_text(query(rows))
    times = steps(900)
    times[600:] *= 1.3
    Log().wait(hours * 3600 + late).run(times).save(tmp_path / "job.log")
    findings = seen(tmp_path).findings
    assert findings["throttled"]["title"].startswith("GPU 1 is throttled by heat and runs 28%")
    assert findings["shift"]["device"] == (1 if tied else None)
    assert ("at step 601" in " ".join(findings["throttled"]["evidence"])) == tied


@pytest.mark.parametrize(("slow_rank", "tied"), [(2, 2), (1, None)])
def test_a_slow_gpu_is_tied_to_the_rank_that_computes_longest(slow_rank, tied, seen, tmp_path):
    for rank in range(4):
        events = []
        for step in range(6):
            at = {"ph": "X", "ts": 30_000 * step}
            name, took = f"ProfilerStep#{step}", 26_000 if rank == slow_rank else 20_000
            events.append(
                at | {"cat": "user_annotation", "name": name, "pid": 9, "tid": 9, "dur": 30_000}
            )
            where = {"pid": rank, "tid": 7, "args": {"device": rank, "stream": 7}}
            events.append(at | where | {"cat": "kernel", "name": "gemm", "dur": took})
        trace = {"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": 4}}
        (tmp_path / f"{rank}.json").write_text(json.dumps(trace | {"traceEvents": events}))
    (tmp_path / "gpus.txt").write_text(dmon(samples(pinned)))
    assert seen(tmp_path).findings["slow_clock"]["rank"] == tied
