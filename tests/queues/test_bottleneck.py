from random import Random

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stallmap
from stallmap.ingest.assembly import assemble
from stallmap.model.reading import Reading
from tests.queues import pipelines as made
from tests.queues.pipelines import DRY, FULL, Node, chain, operator, write_pipeline


@pytest.mark.parametrize(
    ("recording", "kind", "stage"),
    [
        ("slow_map", "slow-stage", 2),
        ("cpu_bound_map", "slow-stage", 1),
        ("zip_slow_source", "slow-stage", 5),
        ("slow_consumer", "slow-consumer", None),
    ],
)
def test_the_only_finding_names_the_planted_cause(fixtures, recording, kind, stage):
    [finding] = stallmap.diagnose(fixtures / "mindspore" / recording)
    assert (finding.kind, finding.stage) == (kind, stage)
    assert " is the " in finding.title


@st.composite
def trees(draw):
    """Nodes, root first and with ids in any order, and the slow one (None: the consumer)."""
    count = draw(st.integers(1, 12))
    ids = draw(st.permutations(range(count)))
    nodes = [Node(id_, draw(st.floats(0.45, 1))) for id_ in ids]
    for place, node in enumerate(nodes[1:], 1):
        nodes[draw(st.integers(max(0, place - 3), place - 1))].children.append(node)
    for node in nodes:
        if node.children and draw(st.booleans()) and draw(st.booleans()):
            node.rate = None
    slow = draw(st.sampled_from([*(node for node in nodes if node.rate), None]))
    if slow:
        slow.rate = 0.3
    return nodes, slow


@given(tree=trees(), seed=st.integers(0, 10**6))
def test_the_slowest_operator_of_a_simulated_tree_is_found(tmp_path_factory, tree, seed):
    nodes, slow = tree
    operators = made.simulate(nodes, 0.6 if slow else 0.3, Random(seed))
    [pipeline] = stallmap.queues(
        write_pipeline(tmp_path_factory.mktemp("tree"), operators)
    ).pipelines
    assert pipeline.verdict.stage == (slow and slow.id)
    assert pipeline.verdict.sure


def test_a_slow_last_operator_differs_from_a_slow_consumer(tmp_path):
    [last] = stallmap.diagnose(write_pipeline(tmp_path, chain(DRY, FULL, FULL)))
    [consumer] = stallmap.diagnose(write_pipeline(tmp_path, chain(FULL, FULL, FULL)))
    assert (last.kind, last.stage) == ("slow-stage", 0)
    assert (consumer.kind, consumer.stage) == ("slow-consumer", None)


def test_one_sample_is_not_enough_to_be_sure(fixtures):
    result = stallmap.queues(fixtures / "mindspore" / "short_run")
    assert result.findings[0].title.startswith("MapOp 1 may be")
    assert result.pipelines[0].verdict.doubts == ("few-samples",)
    assert "too few samples" in result.warnings[0]


def test_a_bottleneck_that_moves_names_its_rival(tmp_path):
    path = write_pipeline(tmp_path, chain(DRY, DRY, [16] * 22 + [0] * 18))
    [finding] = stallmap.diagnose(path)
    assert finding.title.startswith("MapOp 1 may be")
    assert "MapOp 2 in 45.0%" in finding.evidence[1]


def test_a_second_dry_branch_of_a_zip_is_mentioned(tmp_path):
    zipped = [operator(1, None, [2, 3], "ZipOp"), operator(2, [1] * 40), operator(3, DRY)]
    [finding] = stallmap.diagnose(write_pipeline(tmp_path, [operator(0, DRY, [1]), *zipped]))
    assert finding.stage == 3
    assert any("MapOp 2 runs dry too" in line for line in finding.evidence)


def test_no_samples_is_a_warning_and_not_a_clean_bill(tmp_path):
    result = stallmap.queues(write_pipeline(tmp_path, chain([], [])))
    assert result.findings == []
    assert result.pipelines[0].verdict is None
    assert "no queue was sampled" in result.warnings[0]


@pytest.mark.parametrize(
    ("workers", "used", "idle", "advice"),
    [
        (1, 3, 0, "More workers should help"),
        (1, 98, 70, "More workers will help"),
        (1, 98, 2, "More workers will not help"),
        (4, 100, 70, "More threads will not help"),
    ],
)
def test_cpu_figures_say_whether_workers_help(tmp_path, workers, used, idle, advice):
    write_pipeline(tmp_path, chain(DRY, DRY, FULL, workers=workers))
    made.write_cpu(tmp_path, 1, used, idle)
    assert stallmap.diagnose(tmp_path)[0].advice.startswith(advice)


def test_the_gain_is_bounded_by_the_consumers_wait(tmp_path):
    write_pipeline(tmp_path, chain(DRY, FULL))
    made.write_batches(tmp_path, fetch_ms=40, ready=0)
    [finding] = stallmap.diagnose(tmp_path)
    assert (finding.gain, finding.basis) == (pytest.approx(0.4), "bound")


def test_low_queues_that_keep_nobody_waiting_blame_no_operator(tmp_path):
    write_pipeline(tmp_path, chain([4] * 40, FULL))
    made.write_batches(tmp_path, fetch_ms=0, ready=4)
    [finding] = stallmap.diagnose(tmp_path)
    assert finding.title.startswith("The consumer may be")


def test_a_queueless_root_is_slow_if_the_consumer_waits_behind_full_queues(tmp_path):
    write_pipeline(tmp_path, chain(None, FULL))
    assert stallmap.diagnose(tmp_path)[0].kind == "slow-consumer"
    made.write_batches(tmp_path, fetch_ms=90, ready=0)
    assert stallmap.diagnose(tmp_path)[0].stage == 0


def test_a_dry_device_queue_behind_a_full_host_queue_blames_the_transfer(tmp_path):
    write_pipeline(tmp_path, chain(FULL, FULL))
    made.write_batches(tmp_path, fetch_ms=0, ready=16, name="device_queue_profiling_0.txt")
    made.write_device_waits(tmp_path, wait_ms=30, ready=0)
    [finding] = stallmap.diagnose(tmp_path)
    assert (finding.kind, finding.gain) == ("transfer", pytest.approx(0.3))


def test_ranks_that_share_a_cause_share_a_finding(tmp_path):
    for rank in range(3):
        write_pipeline(tmp_path, chain(FULL, FULL) if rank != 1 else chain(DRY, DRY), rank)
    starved, fed = stallmap.diagnose(tmp_path)
    assert (starved.kind, starved.rank, starved.stage) == ("slow-stage", 1, 1)
    assert (fed.kind, fed.rank) == ("slow-consumer", None)
    assert "ranks 0 and 2" in fed.evidence[-1]


def test_steps_without_queues_are_judged_by_their_times():
    stages = {"id": [0, 1, 2], "parent": [None, 0, 1], "name": ["crop", "decode", "read"]}
    times = {"stage": [0, 1, 2] * 2, "name": "stage_time", "value": [1e6, 4e6, 6e6] * 2}
    tables = {
        "stages": pl.DataFrame(stages | {"workers": [1, 1, 2]}),
        "counters": pl.DataFrame(times),
    }
    result = stallmap.queues(assemble([("made", Reading(source="p", tables=tables))]))
    assert result.pipelines[0].operators["op_type"].to_list() == stages["name"]
    [finding] = result.findings
    assert (finding.kind, finding.stage) == ("slow-stage", 1)
    assert finding.evidence == ("It takes 4.00 ms an item, 50.0% of all operators' time.",)
