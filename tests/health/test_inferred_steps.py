import random

import polars as pl
import pytest

import stallmap
from stallmap.timeline.run import run_timeline
from tests.conftest import CORPUS, TESTS
from tests.health.events import events_of, profile_from
from tests.traces.timelines import _SCHEMA, Rank, profile_of

MARKED = [
    "kineto/tb_resnet50_workers0",
    "kineto/tb_resnet50_workers4",
    "kineto/hta_negative_queue",
    "pairs/cuda_graph_whole/before",
    "pairs/cuda_graph_whole/after",
    "pairs/workers_autograd/before",
    "pairs/workers_autograd/after",
]
US = 1_000


def ratio_without(path, labels):
    ranks, world_size = events_of(path)
    stripped = {rank: e.remove(pl.col("name").str.contains(labels)) for rank, e in ranks.items()}
    marked, inferred = (run_timeline(profile_from(r, world_size)) for r in (ranks, stripped))
    return inferred.step_ns / marked.step_ns


@pytest.mark.parametrize("labels", ["^ProfilerStep", "^ProfilerStep|^Optimizer"])
@pytest.mark.parametrize(
    "path",
    [
        TESTS / "fixtures/faults/2-ddp-straggler",
        *(pytest.param(CORPUS / name, marks=pytest.mark.corpus, id=name) for name in MARKED),
    ],
)
def test_without_its_markers_a_trace_has_the_same_step_time(path, labels):
    assert ratio_without(path, labels) == pytest.approx(1, abs=0.05)


def launching(names):
    rank = Rank()
    for place, name in enumerate(names):
        at = place * 100 * US
        rank.kernel(name, at + 10 * US, at + 90 * US, call=(at, at + 5 * US))
    return rank


def lengths(rank):
    """In kernels."""
    return [round(ns / 100 / US) for ns in rank.tables()["steps"]["duration_ns"]]


LAYER = ["norm", "qkv", "attention", "project", "norm", "up", "gelu", "down"]
TOKEN = ["indexSelectSmallIndex", *LAYER * 12, "logits", "ArgMaxOps"]


def test_each_token_is_a_step_and_no_layer_is():
    assert lengths(launching(["load", "warm", *TOKEN * 6])) == pytest.approx([99] * 6, abs=1)


def test_micro_batches_are_one_step_and_rare_logging_is_none():
    step = [*TOKEN * 4, "multi_tensor_apply_kernel<FusedAdam>"]
    assert lengths(launching((step * 3 + ["mean"]) * 4))[:4] == pytest.approx([397] * 4, abs=1)


def test_replays_of_a_graph_are_steps():
    rank = Rank()
    for at in range(0, 5_000 * US, 1_000 * US):
        link = len(rank.call("cudaGraphLaunch", at, at + 5 * US).rows)
        for place, name in enumerate(LAYER, 1):
            start = at + place * 100 * US
            rank._add(name, "kernel", "stream 7", 0, start, start + 99 * US, link)
    assert run_timeline(profile_of(rank)).step_ns == pytest.approx(1_000 * US, rel=0.05)


@pytest.mark.parametrize("names", [TOKEN, ["embed", *LAYER * 24, "pool"], ["gemm"] * 50])
def test_a_single_pass_has_no_steps(names):
    assert lengths(launching(names)) == []


@pytest.mark.parametrize("seed", range(20))
def test_work_without_repetition_has_no_steps(seed):
    dice = random.Random(seed)
    names = [f"kernel{n}" for n in range(dice.choice([3, 10, 100]))]
    assert lengths(launching(dice.choices(names, k=dice.choice([30, 600])))) == []


def test_a_cold_start_is_set_apart_and_the_steps_are_said_to_be_inferred():
    rank = launching(TOKEN * 5)
    rank.op("Runtime Triggered Module Loading", -900_000 * US, -US, "overhead")
    report = stallmap.build_report(profile_of(rank, step_source="repetition"))
    assert report.to_dict()["replays"][0]["step_ns"] == pytest.approx(9_900 * US, rel=0.01)
    assert "startup" not in [finding.kind for finding in report.findings]
    assert "5 were inferred" in report.warnings[0]


def test_optimizer_calls_with_no_pass_between_them_are_one_step():
    rank = Rank()
    for at in range(0, 4000, 1000):
        rank.op("aten::linear", at, at + 300).op("AddmmBackward0", at + 300, at + 700)
        for group in range(700, 1000, 100):
            rank.label("Optimizer.step#AdamW.step", at + group, at + group + 100)
    assert rank.tables()["steps"]["duration_ns"].to_list() == [1000] * 4


def test_ranks_that_begin_a_step_apart_are_numbered_alike():
    events = pl.DataFrame(
        launching([*TOKEN, "ncclKernel_AllReduce"] * 8).rows, orient="row", schema=_SCHEMA
    )
    later = events.filter(pl.col("start_ns") >= events["start_ns"].min() + 2 * 10_000 * US)
    timeline = run_timeline(profile_from({0: events, 1: later}, 2))
    assert (timeline.clocks.offsets.tolist(), len(timeline.steps.numbers)) == ([0, 0], 6)


@pytest.mark.corpus
def test_jax_on_a_cpu_is_followed_on_the_thread_that_calls_it(corpus):
    path = corpus / "xla" / "jax_cpu_2dev_generated.trace.json.gz"
    marked, ((rank, events),) = stallmap.load(path), events_of(path)[0].items()
    markers = marked.spans.filter(category="step")["name"].implode()
    inferred = profile_from({rank: events.remove(pl.col("name").is_in(markers))})
    assert run_timeline(inferred).step_ns == pytest.approx(run_timeline(marked).step_ns, rel=0.05)
