"""Small inputs on which a cause or a gain is easily wrong. Each stands for a kind."""

import json

import pytest

import stallmap
from stallmap.timeline.run import run_timeline
from tests.conftest import TESTS

CASES = TESTS / "cases"


def findings(name):
    return [found for found in stallmap.diagnose(CASES / name) if found.kind != "efficiency"]


@pytest.mark.parametrize(
    ("name", "cause", "rank", "gain", "words"),
    [
        ("free_every_op", "allocator", None, 0.9, "`cudaFree`"),
        ("batched_p2p", "slow_rank", 2, 0.53, "Rank 2"),
        ("custom_allreduce_unseen", "exposed", None, 0.19, "all_reduce"),
        ("side_thread", "launch", None, 0.2, "launches kernels"),
        ("sync_calls_that_do_not_exist", "launch", None, 0.08, "launches kernels"),
    ],
)
def test_the_one_finding_has_the_right_cause_and_gain(name, cause, rank, gain, words):
    (found,) = findings(name)
    assert (found.cause, found.rank) == (cause, rank)
    assert found.gain == pytest.approx(gain, abs=0.015)
    assert words in found.title


def test_passes_inside_a_closure_are_not_the_optimizer():
    rows = run_timeline(stallmap.load(CASES / "lightning_closure")).windows
    assert rows["idle_optimizer_ns"].sum() < 0.4 * rows["span_ns"].sum()
    found = findings("lightning_closure")
    assert found[0].cause == "launch"
    assert not any("fused=True" in finding.advice for finding in found)


def test_a_copy_cannot_beat_its_link_or_hide_behind_work_that_is_not_there():
    found = findings("copy_gain_beats_the_link")[0]
    assert (found.cause, found.gain) == ("pageable_copy", pytest.approx(0.4, abs=0.03))
    assert 0.65 < found.gain_high <= 0.69


def test_running_compiled_code_is_not_compilation():
    (found,) = findings("compiled_call_is_not_compilation")
    assert (found.cause, "reduce-overhead" in found.advice) == ("host_code", True)


def test_an_operator_that_makes_data_is_not_a_loader():
    found = findings("cpu_op_called_loader")[0]
    assert found.title.startswith("`aten::randn` takes 90%")
    assert "num_workers" not in found.advice


def test_stacks_that_the_trace_has_are_used():
    found = findings("asks_for_stack_it_has")[0]
    assert (found.location.function, found.location.line) == ("decode_frames", 7)
    assert "8.80 ms" in found.evidence[1]


def test_a_benchmark_is_judged_against_the_links_of_its_hardware():
    (found,) = findings("slow_nccl_log_not_judged")
    assert found.cause == "slow_link"
    assert "1.50 GB/s" in found.title


def test_hypercubes_own_bandwidths_are_no_mistake():
    assert stallmap.build_report(CASES / "hypercube").warnings == []


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("pair", "cause"),
    [("cuda_graph_whole", "launch"), ("moe_syncless", "sync"), ("workers_autograd", "loader")],
)
def test_the_first_finding_is_what_the_author_fixed_and_its_range_holds(corpus, pair, cause):
    (about,) = (corpus / "pairs" / pair).glob("*.json")
    first = stallmap.diagnose(corpus / "pairs" / pair / "before")[0]
    assert first.cause == cause
    assert first.gain_low <= json.loads(about.read_text())["gain"] <= first.gain_high
