import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stallmap
from stallmap.model.trace import Reducer
from stallmap.topics.replay.analysis import replay, replay_of
from stallmap.topics.replay.graph.rank_graph import RankGraph
from stallmap.topics.replay.job.engine import DROPPED, Graph
from stallmap.topics.replay.section import sections
from stallmap.topics.replay.summary import summaries
from tests.replay.simulation import Cluster


@given(seed=st.integers(0, 10**6), events=st.integers(2, 400), density=st.floats(0.3, 4))
def test_the_engine_finds_longest_paths_in_narrow_and_wide_graphs(seed, events, density):
    random = np.random.default_rng(seed)
    pairs = np.sort(random.integers(events, size=(int(events * density), 2)), axis=1)
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    lengths, earliest = random.uniform(-1, 9, len(pairs)), random.uniform(0, 3, events)
    lengths[::7] = DROPPED
    expected = earliest.copy()
    for (source, target), length in sorted(zip(map(tuple, pairs), lengths, strict=True)):
        expected[target] = max(expected[target], expected[source] + length)
    renamed = random.permutation(events)

    graph = Graph(renamed[pairs[:, 0]], renamed[pairs[:, 1]], np.zeros(events))

    assert graph.replay(earliest[np.argsort(renamed)], lengths)[renamed] == pytest.approx(expected)


def test_a_cycle_is_broken_at_its_earliest_event():
    graph = Graph(np.array([0, 1, 2, 2]), np.array([1, 2, 1, 3]), np.arange(4.0))
    times = graph.replay(np.array([0, DROPPED, DROPPED, DROPPED]), np.ones(4))
    assert times[[2, 3]].tolist() == [2, 3]


def random_job(seed, ranks=2):
    random = np.random.default_rng(seed)
    job = Cluster(ranks, random.uniform(-50, 50, ranks))
    actions = [
        *[lambda ms: job.kernel("k", ms / 4, dispatch=random.uniform(0, 0.4))] * 12,
        lambda ms: job.all_reduce(ms[0] + 0.2, wait=random.random() < 0.5),
        lambda ms: job.item(),
        job.upload,
        job.load,
        job.idle,
    ]
    for _ in range(3):
        with job.step():
            for action in random.choice(actions, 60):
                action(random.exponential(1, ranks) + 0.03)
    return job


@pytest.mark.parametrize("seed", range(4))
def test_any_program_replays_to_its_recording_at_any_block_size(seed, tmp_path):
    run = stallmap.load(random_job(seed).save(tmp_path))
    lengths, tasks = [], []
    for block_size in (1, 1000):
        found = replay_of(
            run,
            run.reduce(Reducer(lambda t, block_size=block_size: RankGraph(t, block_size).tables())),
        )
        assert found.job.error < 0.005
        lengths.append(found.job.replayed_steps)
        tasks.append(found.job.tasks.height)
    assert tasks[0] > 1.2 * tasks[1]
    assert lengths[0] == pytest.approx(lengths[1], rel=1e-3)


def ddp(skews, steps=4, late=(0, 0, 5)):
    job = Cluster(3, skews)
    for _ in range(steps):
        with job.step():
            job.kernel("gemm", 10 + np.array(late))
            job.all_reduce(2)
            job.kernel("adam", 1)
            job.item()
    return job


@pytest.mark.parametrize("skews", [[0, 0, 0], [0, 0.5, -1], [0, 86_400_000, -900]])
def test_clocks_are_aligned_and_waiting_is_split_from_transfer(skews, tmp_path):
    (summary,) = summaries(stallmap.load(ddp(skews).save(tmp_path)))
    ranks = pl.DataFrame(summary["arrivals"]).sort("rank")
    assert ranks["clock_offset_ns"].to_list() == pytest.approx(np.array(skews) * 1e6, abs=100)
    assert ranks["wait_ns"].to_list() == pytest.approx([5e6, 5e6, 0], abs=1e4)
    assert ranks["transfer_ns"].to_list() == pytest.approx([2e6] * 3, abs=1e4)
    assert ranks["last"].to_list() == [0, 0, 4]


def test_a_gloo_range_that_closes_after_the_host_went_on_is_cut_short(tmp_path):
    job = Cluster(2)
    for _ in range(4):
        with job.step():
            job.work("aten::mm", 30)
            job.gloo(20)
            job.work("aten::add_", 0.2)
    for event in job.events[0]:
        event["dur"] += 4_000 * (event["name"] == "gloo:all_reduce")
    (finding,) = stallmap.diagnose(job.save(tmp_path))
    assert finding.gain == pytest.approx(20 / job.step_ms, abs=0.005)


def test_a_tie_makes_no_rank_the_last(tmp_path):
    (summary,) = summaries(stallmap.load(ddp(0.0, late=(0, 0, 0)).save(tmp_path)))
    assert [rank["last"] for rank in summary["arrivals"]] == [0, 0, 0]


def test_a_lost_collective_spoils_only_its_own_step(tmp_path):
    job = Cluster(2)
    for _ in range(4):
        with job.step():
            for _ in range(2):
                job.kernel("gemm", np.array([5, 9]))
                job.all_reduce(1)
            job.item()
    link = next(event for event in job.events[0] if "nccl" in event["name"])["args"]["correlation"]
    job.events[0] = [e for e in job.events[0] if e["args"].get("correlation") != link]
    calls = replay(stallmap.load(job.save(tmp_path))).job.calls
    assert calls.filter(~pl.col("met"))["step"].to_list() == [0, 0, 0]


def test_without_steps_ranks_that_start_recording_apart_are_lined_up(tmp_path):
    job = ddp(0.0, steps=6)
    job.events = [[e for e in events if "Step" not in e["name"]] for events in job.events]
    job.events[1] = [event for event in job.events[1] if event["ts"] > 1_030_000]
    profile = stallmap.load(job.save(tmp_path))
    (finding, *_) = stallmap.diagnose(profile)
    assert (finding.kind, finding.rank, finding.basis) == ("straggler", 2, "simulated")
    assert replay(profile).job.timeline.clocks.offsets.tolist() == [0, 0, 0]


def test_time_that_nothing_explains_is_an_error_and_makes_gains_bounds(tmp_path):
    job = Cluster()
    for _ in range(4):
        with job.step():
            job.load(20)
            for name in ("gemm", "lost", "gemm"):
                job.kernel(name, 10)
            job.item()
    job.events[0] = [event for event in job.events[0] if event["name"] != "lost"]
    report = stallmap.build_report(job.save(tmp_path))
    assert stallmap.what_if(report.profile).replay_error == pytest.approx(0.2, abs=0.01)
    assert [(f.kind, f.basis) for f in report.findings] == [("input", "bound")]
    assert report.findings[0].gain == pytest.approx(0.4, abs=0.01)
    assert any(
        "off by 19.9%" in warning or "off by 20.0%" in warning for warning in report.warnings
    )


def test_a_host_held_by_a_full_launch_queue_is_not_the_limit(tmp_path):
    job, ends = Cluster(), []
    for _ in range(3):
        with job.step():
            for _ in range(900):
                job.kernel("gemm", 0.2, dispatch=0.001, room=ends[-600] if len(ends) >= 600 else 0)
                ends.append(job.streams[7])
    profile = stallmap.load(job.save(tmp_path))
    assert stallmap.diagnose(profile) == []
    assert stallmap.what_if(profile, faster={"gemm": 2}).gain == pytest.approx(0.5, abs=0.02)


def test_a_rank_with_other_steps_is_left_out_with_a_warning(tmp_path):
    job = ddp(0.0)
    for event in job.events[1]:
        event["name"] = event["name"].replace("Step#", "Step#9")
    report = stallmap.build_report(job.save(tmp_path))
    assert replay(report.profile).job.ranks == [0, 2]
    assert any("leaves out rank 1" in warning for warning in report.warnings)


def scrambled(seed):
    """A job with events lost, moved and stretched."""
    random = np.random.default_rng(seed)
    job = random_job(seed, ranks=int(random.integers(1, 4)))
    for _ in range(random.integers(4)):
        with job.step():
            job.gloo(random.exponential(3))
            job.work("gc.collect", random.exponential(30), "user_annotation")
    for rank, events in enumerate(job.events):
        gone = random.choice(["kernel", "cuda_runtime", "user_annotation", "cpu_op", "", "", ""])
        share = random.choice([0.02, 0.3, 1, 1])
        job.events[rank] = [e for e in events if e["cat"] != gone and random.random() < share]
        job.events[rank].append(events[-1])
        for event in random.choice(job.events[rank], random.integers(12)):
            event[random.choice(["ts", "dur"])] *= random.choice([0, 0.99, 1.01, 50, 1e6])
    return job


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6))
def test_a_scrambled_trace_gives_sound_findings_or_none(seed, tmp_path_factory):
    profile = stallmap.load(scrambled(seed).save(tmp_path_factory.mktemp("job")), cache=False)
    for finding in stallmap.diagnose(profile):
        assert finding.gain is None or 0 <= finding.gain <= 1
    assert len(sections(profile)) <= 1
