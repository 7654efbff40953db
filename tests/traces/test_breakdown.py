import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from stallmap.model.profile import Profile
from stallmap.timeline import breakdown
from stallmap.timeline.occupancy import IDLE_CAUSES
from stallmap.timeline.run import run_timeline
from stallmap.timeline.sites import is_own_code
from stallmap.topics.breakdown.analysis import summarise
from tests.traces.timelines import ORIGIN, Rank, profile_of

MS = 1_000_000
NAMES = {"compute": "gemm", "comm": "ncclKernel_AllReduce", "memory": "Memcpy HtoD"}


def causes(row):
    charged = {cause: row[f"idle_{cause}_ns"] for cause in IDLE_CAUSES}
    return {cause: time for cause, time in charged.items() if time}


def sites(rank, site):
    rows = summarise(run_timeline(profile_of(rank))).sites.filter(site=site)
    return dict(rows.select("name", "idle_ns").iter_rows())


@given(
    st.lists(
        st.tuples(st.sampled_from([*NAMES]), st.integers(0, 60), st.integers(1, 20)),
        min_size=1,
        max_size=12,
    ),
    st.tuples(st.integers(0, 60), st.integers(1, 20)),
)
def test_a_device_agrees_with_counting_every_nanosecond(work, wait):
    rank, ticks = Rank().loader(wait[0], sum(wait)), {kind: set() for kind in NAMES}
    for kind, start, length in work:
        rank.kernel(NAMES[kind], start, start + length)
        ticks[kind] |= set(range(start, start + length))
    busy = set().union(*ticks.values())
    idle = set(range(min(busy), max(busy) + 1)) - busy
    (row,) = breakdown.devices(profile_of(rank)).to_dicts()
    expected = {
        **ticks,
        "span": busy | idle,
        "busy": busy,
        "idle": idle,
        "comm_exposed": ticks["comm"] - ticks["compute"],
        "memory_exposed": ticks["memory"] - ticks["comm"] - ticks["compute"],
        "idle_input": idle & set(range(wait[0], sum(wait))),
    }
    assert {name: row[f"{name}_ns"] for name in expected} == {
        name: len(time) for name, time in expected.items()
    }
    assert sum(causes(row).values()) == row["idle_ns"]


def test_idle_time_is_charged_to_what_the_host_was_doing():
    rank = Rank().steps(0, 1000).loader(0, 100).op("aten::stack", 20, 60)
    rank.op("aten::mm", 100, 150).kernel("gemm", 170, 300, call=(130, 140))
    rank.call("cudaStreamSynchronize", 200, 340)
    rank.label("Optimizer.step#SGD.step", 400, 500).op("aten::add_", 410, 490)
    (row,) = breakdown.steps(profile_of(rank)).to_dicts()
    assert causes(row) == {
        "input": 100,
        "operators": 30,
        "launch": 10,
        "queued": 30,
        "sync": 40,
        "optimizer": 100,
        "other": 560,
    }
    assert sites(rank, "operator") == {
        "aten::add_": 80,
        "enumerate(DataLoader)#__next__": 60,
        "aten::stack": 40,
        "cudaStreamSynchronize": 40,
        "aten::mm": 30,
        "Optimizer.step#SGD.step": 20,
        "cudaLaunchKernel": 10,
    }


def test_idle_time_is_charged_to_the_innermost_function_of_the_users_own():
    rank = Rank().steps(0, 100).kernel("gemm", 80, 100).frame("train.py(40): main", 0, 100)
    rank.frame("data/augment.py(7): crop", 10, 60).frame("torch/functional.py(9): split", 20, 50)
    assert sites(rank, "line") == {"data/augment.py(7): crop": 50, "train.py(40): main": 30}


def test_frameworks_and_the_standard_library_are_not_the_users_code():
    assert is_own_code("$train.py:12 step")
    others = ["threading.py(3): wait", "<built-in method item>", "a/site-packages/b.py(1): f"]
    assert not any(map(is_own_code, others))


def test_a_thread_that_prefetches_is_not_blamed_but_autograds_is():
    rank = Rank().steps(0, 100).loader(0, 100, thread="prefetch")
    rank.op("MmBackward0", 20, 50, thread="autograd")
    rank.kernel("gemm", 50, 100, call=(40, 50), thread="autograd")
    (row,) = breakdown.steps(profile_of(rank)).to_dicts()
    assert causes(row) == {"other": 20, "operators": 20, "launch": 10}


def test_a_step_lasts_until_its_kernels_have_run():
    rank = Rank().steps(0, 10, 20, 300)
    rank.kernel("gemm", 5, 100, call=(1, 2)).kernel("gemm", 100, 230, call=(11, 12))
    steps = breakdown.steps(profile_of(rank))
    assert (steps["start_ns"] - ORIGIN).to_list() == [0, 100, 230]
    assert steps.select("span_ns", "compute_ns").rows() == [(100, 95), (130, 130), (70, 0)]


def test_a_backlog_from_before_the_recording_is_not_the_first_steps_idle_time():
    rank = Rank().steps(0, 10 * MS).kernel("gemm", 50 * MS, 60 * MS, call=(1, 2))
    assert breakdown.steps(profile_of(rank)).select("span_ns", "idle_ns").row(0) == (10 * MS, 0)


def test_each_device_of_a_rank_has_its_own_unions():
    rank = Rank().kernel("gemm", 0, 10).kernel("gemm", 30, 40).kernel("gemm", 5, 35, device=1)
    devices = breakdown.devices(profile_of(rank))
    assert devices.select("device", "busy_ns", "idle_ns").rows() == [(0, 20, 20), (1, 30, 0)]


def test_without_a_device_the_training_thread_is_broken_down():
    rank = Rank().steps(0, 100).loader(0, 20).op("aten::stack", 5, 15).op("aten::mm", 20, 60)
    rank.label("gloo:all_reduce", 50, 90, thread="gloo")
    profile = profile_of(rank)
    (row,) = breakdown.steps(profile).to_dicts()
    assert (row["compute_ns"], row["comm_ns"], row["comm_exposed_ns"]) == (40, 40, 30)
    assert causes(row) == {"input": 20, "other": 10}
    assert breakdown.devices(profile).is_empty()


def test_the_marker_that_the_profiler_opens_as_it_stops_is_kept_but_not_averaged():
    profile = profile_of(Rank().steps(0, 100, 300, 302).kernel("gemm", 10, 20, call=(1, 2)))
    timeline = run_timeline(profile)
    assert breakdown.steps(profile).height == 3
    assert (timeline.steps.stub, timeline.steps.numbers, timeline.step_ns) == (2, [0, 1], 150)


def test_a_short_step_after_a_long_warm_up_is_a_real_step():
    profile = profile_of(Rank().steps(0, 1000, 1010).kernel("gemm", 1003, 1009, call=(1001, 1002)))
    assert run_timeline(profile).steps.numbers == [1]


def test_spans_laid_end_to_end_and_empty_profiles_have_no_breakdown():
    laid_out = profile_of(Rank().kernel("gemm", 0, 10), timeline="sequential")
    for profile in (laid_out, Profile()):
        assert breakdown.devices(profile).is_empty()
        assert "comm_exposed_ns" in breakdown.devices(profile).columns


def test_steps_become_timers_whose_phases_add_up():
    rank = Rank().steps(0, 100, 250).loader(0, 10).loader(100, 140)
    rank.kernel("gemm", 20, 90, call=(11, 12)).kernel("gemm", 150, 220, call=(141, 142))
    timings = profile_of(rank).timings
    samples = dict(timings.group_by("function").agg("duration_ns").iter_rows())
    assert samples == {
        "step": [100, 150],
        "compute": [70, 70],
        "waiting for input": [10, 40],
        "idle": [20, 40],
        "duration": [10, 40],
    }
    assert timings.select(pl.col("config", "source").unique()).row(0) == ("rank 0", "job.json")
