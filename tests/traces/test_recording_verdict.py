import pytest

from stallmap.topics.health.findings import notices
from tests.traces.timelines import Rank, profile_of


def warnings(profile):
    return list(map(str, notices(profile)))


MS = 1_000_000


def healthy(steps=3):
    rank = Rank().steps(*range(0, 100 * steps + 1, 100))
    for at in range(0, 100 * steps, 100):
        rank.kernel("gemm", at + 10, at + 90, call=(at + 1, at + 2))
    return rank


def with_lost_kernels():
    rank = healthy()
    for at in range(20, 60, 2):
        rank.call("cudaLaunchKernel", at, at + 1)
    return rank


def test_a_sound_recording_has_no_warning():
    assert warnings(profile_of(healthy(), healthy(), world_size=2, gpu_name="A100")) == []


def test_a_job_without_a_gpu_is_not_told_to_record_kernels():
    assert warnings(profile_of(Rank().steps(0, 10, 20).op("aten::mm", 1, 9), backend="gloo")) == []


@pytest.mark.parametrize(
    ("ranks", "facts", "words"),
    [
        ([healthy()], {"world_size": 2}, ["rank 1 is missing (1 of 2 are here)", "every rank"]),
        ([healthy()] * 2, {"numbers": [0, 3], "world_size": 8}, ["ranks 1–2 and 4–7 are missing"]),
        ([healthy()] * 2, {"numbers": [0, 2]}, ["rank 1 is missing"]),
        ([Rank().steps(0, 9, 20)], {"gpu_name": "A100"}, ["no kernels", "ProfilerActivity.CUDA"]),
        ([Rank().steps(0, 9, 20)], {"gpu_name": "A100", "producer": "nsys"}, ["--trace=cuda"]),
        ([healthy(), Rank().steps(0, 100, 200, 300)], {}, ["no kernels were captured on rank 1"]),
        ([healthy(1)], {}, ["one step only", "active=5"]),
        ([healthy(1).label("ProfilerStep#1", 100, 101)], {}, ["one step only"]),
        ([Rank().kernel("gemm", 5, 9, call=(1, 2))], {}, ["no steps are marked", "--step-name"]),
        ([healthy(), healthy(2)], {}, ["some of its 3 steps are missing on rank 1"]),
        ([healthy()], {"cut_off": True}, ["cut off", "finish writing"]),
        (
            [Rank().steps(0, 9, 20).kernel("gemm", 1, 2).kernel("gemm", 10, 12)],
            {},
            ["no launch calls", "Activity.CPU"],
        ),
        ([with_lost_kernels()], {}, ["left out: step 0, where the profiler lost"]),
        (
            [healthy().label("ProfilerStep#3", 300, 400).kernel("b", 9 * MS, 10 * MS, (301, 302))],
            {},
            ["although work is queued"],
        ),
    ],
)
def test_each_fault_is_named_with_its_remedy(ranks, facts, words):
    (warning,) = warnings(profile_of(*ranks, **facts))
    assert warning.startswith("job: ")
    assert [word for word in words if word not in warning] == []
