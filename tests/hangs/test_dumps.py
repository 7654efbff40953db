"""Flight-recorder dumps lead to the rank at fault, and to no other."""

import json
import pickle
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import stallmap
from tests.hangs.simulation import Job, Op

RECORDED = Path(__file__).parent / "recorded"


def diagnose(path):
    return stallmap.diagnose(stallmap.load(path, jobs=1))


def verdicts(path):
    return [(f.cause, list(f.ranks)) for f in diagnose(path) if f.kind == "hang"]


@pytest.mark.corpus
def test_every_hang_of_the_corpus_gets_exactly_its_culprits(corpus):
    cases = sorted((corpus / "hangs").glob("*.expected.json"))
    assert cases
    for case in cases:
        expected, path = json.loads(case.read_text()), case.with_suffix("").with_suffix("")
        wanted = [(expected["kind"], expected["culprit_ranks"] or [])]
        found = verdicts(path if path.is_dir() else path.with_suffix(".txt"))
        assert found == ([] if expected["kind"] == "healthy" else wanted), case.name


def test_a_real_wait_is_followed_across_groups():
    [finding] = diagnose(RECORDED / "subgroup_spread")
    assert (finding.cause, finding.rank, finding.severity) == ("never_arrived", 3, "fatal")
    assert (finding.location.line, finding.location.function) == (101, "log_loss")
    assert "Rank 0 is only held up in turn, in other calls." in finding.evidence


def test_a_real_mismatch_shows_both_calls():
    [finding] = diagnose(RECORDED / "wrong_size")
    assert finding.evidence == (
        "Ranks 0, 2 and 3 called all_reduce of Float [1024] at train.py:93 in sync_grads.",
        "Rank 1 called all_reduce of Float [1536] at train.py:93 in sync_grads.",
    )


def test_a_real_dead_rank_and_a_real_wrapped_buffer(fixtures):
    assert verdicts(RECORDED / "dead_rank") == [("no_dump", [2])]
    assert verdicts(fixtures / "flight_recorder") == [("never_arrived", [0])]


def test_a_slow_rank_is_a_straggler_and_no_hang():
    [finding] = diagnose(RECORDED / "slow_rank_no_hang")
    assert (finding.kind, finding.rank, finding.severity) == ("straggler", 1, "slow")


def test_a_clock_that_is_ahead_is_no_straggler(tmp_path):
    for rank, dump in Job().dumps():
        for entry in dump["entries"]:
            entry["time_created_ns"] += 500_000 * (rank == 2)
        (tmp_path / f"trace_{rank}.json").write_text(json.dumps(dump))
    assert diagnose(tmp_path) == []


def stage(fault, job, rank):
    program, at = job.programs[rank], job.at(rank, line=15)
    if fault in ("never_arrived", "no_dump"):
        del program[at:]
    elif fault == "gpu_fault":
        job.frozen[rank] = job.at(rank, line=12)
        del program[at:]
    else:
        change = {"op": {"name": "broadcast"}, "size": {"size": 7}, "dtype": {"dtype": "Half"}}
        program[at] = replace(program[at], **change[fault.removesuffix("_mismatch")])


@pytest.mark.parametrize("only_open", [False, True])
@pytest.mark.parametrize(
    "fault",
    ["never_arrived", "no_dump", "gpu_fault", "op_mismatch", "size_mismatch", "dtype_mismatch"],
)
def test_a_staged_fault_is_found_in_any_layout(fault, only_open, tmp_path):
    seeded = random.Random(f"{fault} {only_open}")
    job = Job(tp=2, dp=seeded.choice([3, 4]), pp=seeded.choice([1, 2]))
    rank = seeded.randrange(job.size)
    stage(fault, job, rank)
    lost = [rank] * (fault == "no_dump")
    job.write(tmp_path, without=lost, only_open=only_open, ahead=seeded.randrange(8))
    assert verdicts(tmp_path) == [(fault, [rank])]


@pytest.mark.parametrize("only_open", [False, True])
def test_a_job_that_ended_is_healthy_though_its_sizes_differ(only_open, tmp_path):
    assert diagnose(Job(pp=2).write(tmp_path, only_open=only_open)) == []


def test_two_ranks_give_no_majority(tmp_path):
    job = Job(tp=1, dp=2)
    stage("size_mismatch", job, 0)
    [finding] = diagnose(job.write(tmp_path))
    assert (finding.cause, finding.ranks) == ("size_mismatch", ())
    assert "There is no majority. Ranks 0 and 1 remain under suspicion." in finding.evidence


def test_a_cycle_is_blamed_on_the_rank_that_changed_its_order(tmp_path):
    job = Job(steps=8)
    program, at = job.programs[3], job.at(3, line=15, step=7)
    program[at], program[at + 1] = program[at + 1], program[at]
    assert verdicts(job.write(tmp_path)) == [("wait_cycle", [3])]


def test_two_ranks_that_both_send_are_a_cycle_without_a_culprit(tmp_path):
    job = Job(tp=1, dp=2, steps=0)
    job.programs = {0: [Op("0", "send", peer=1)], 1: [Op("0", "send", peer=0)]}
    [finding] = diagnose(job.write(tmp_path))
    assert (finding.title, finding.ranks) == ("Deadlock: ranks 0 and 1 wait for each other", ())


def test_a_lost_dump_is_not_blamed_beside_a_rank_that_is_stuck(tmp_path):
    job = Job(dp=4)
    stage("never_arrived", job, 5)
    [finding] = diagnose(job.write(tmp_path, without=[2]))
    assert finding.ranks == (5,)
    assert "Rank 2 left no dump, and cannot be cleared." in finding.evidence


def test_a_few_dumps_of_a_big_job_decide_nothing(tmp_path):
    job = Job(dp=4)
    stage("never_arrived", job, 5)
    assert verdicts(job.write(tmp_path, without=range(2, 8))) == [("undecidable", [])]


def test_where_all_arrived_the_advice_is_about_the_network(tmp_path):
    job = Job(tp=1, dp=3)
    job.frozen = {rank: job.at(rank, line=15) for rank in range(3)}
    [finding] = diagnose(job.write(tmp_path))
    assert (finding.cause, "nccl-tests" in finding.advice) == ("undecidable", True)


def test_a_finished_batch_of_sends_is_no_wait(tmp_path):
    job = Job(tp=1, dp=1, pp=2)
    for rank, dump in job.dumps():
        dump["pg_status"], entries = {}, []
        for entry in dump["entries"]:
            if entry["is_p2p"]:
                entries.append(entry | {"state": "scheduled", "retired": False})
            entries.append(
                entry | {"profiling_name": "nccl:coalesced"} if entry["is_p2p"] else entry
            )
        (tmp_path / f"trace_{rank}").write_bytes(pickle.dumps(dump | {"entries": entries}))
    assert diagnose(tmp_path) == []


def test_a_folder_for_each_host_is_one_job(tmp_path):
    job = Job(dp=4)
    stage("never_arrived", job, 5)
    job.write(tmp_path / "host0", without=range(4, 8))
    job.write(tmp_path / "host1", without=range(4))
    assert verdicts(tmp_path) == [("never_arrived", [5])]


def test_a_dump_without_a_rank_in_its_name(tmp_path):
    shutil.copy(RECORDED / "dead_rank" / "trace_0", tmp_path / "dump.pickle")
    with pytest.raises(stallmap.InputError, match=r"dump\.pickle: a dump's rank is only in its"):
        stallmap.load(tmp_path)


def write_stall(folder, rank, *frames, **more):
    keys = ("filename", "line", "name")
    stall = {"stallmap_stall": 1, "rank": rank, "world_size": 4, "idle_ns": 60 * 10**9}
    stall |= {"last_step": 3, "frames": [dict(zip(keys, frame, strict=True)) for frame in frames]}
    (folder / f"stall.rank{rank}.json").write_text(json.dumps(stall | more))


WAITING = ("/venv/site-packages/torch/distributed/distributed_c10d.py", 2900, "all_reduce")
READING = ("/usr/lib/python3.11/queue.py", 171, "get"), ("/app/data.py", 40, "next_batch")


@pytest.mark.parametrize(("resumed", "severity"), [(False, "fatal"), (True, "slow")])
def test_the_stack_gives_the_line(resumed, severity, tmp_path):
    for rank in range(4):
        dump = RECORDED / "subgroup_spread" / f"trace_{rank}"
        shutil.copy(dump, tmp_path / f"stall.rank{rank}.pickle")
        write_stall(tmp_path, rank, *(READING if rank == 3 else [WAITING]), resumed=resumed)
    [finding] = diagnose(tmp_path)
    assert (finding.rank, finding.severity) == (3, severity)
    assert (finding.location.file, finding.location.line) == ("/app/data.py", 40)


def test_stacks_alone_name_the_rank_that_waits_for_no_peer(tmp_path):
    for rank in range(4):
        write_stall(tmp_path, rank, *(READING if rank == 1 else [WAITING]))
    [finding] = diagnose(tmp_path)
    assert finding.title == "Rank 1 stalled at data.py:40 in next_batch"


def test_the_waits_are_drawn(cli, open_report, tmp_path):
    assert cli("report", RECORDED / "subgroup_spread", "-o", "hang.html").code == 0
    page = open_report(tmp_path / "hang.html")
    assert page.locator(".waits .guilty").all_inner_texts() == ["rank 3\nnever arrived"]
    assert page.locator(".waits .wait").count() == 4
    assert page.locator(".waits .head").count() == 3


def test_a_group_that_has_left_a_wrapped_buffer_was_not_missed(tmp_path):
    job = Job(tp=2, dp=2, steps=0)
    for rank, program in job.programs.items():
        pair = job.group("tp", range(rank - rank % 2, rank - rank % 2 + 2))
        program += [Op("0"), *[Op(pair)] * (20 if rank < 2 else 3)]
    for rank, dump in job.dumps():
        entries = [entry | {"profiling_name": "gloo:all_reduce"} for entry in dump["entries"][-10:]]
        wrapped = dump | {"entries": entries, "pg_config": {"": {"ranks": "[]"}}}
        (tmp_path / f"trace_{rank}").write_bytes(pickle.dumps(wrapped))
    assert diagnose(tmp_path) == []


@pytest.mark.parametrize(
    ("case", "verdict"),
    [
        ("skipped_in_a_subgroup", ("wait_cycle", [2])),
        ("missed_the_first_call", ("never_arrived", [2])),
        ("last_rank_died", ("undecidable", [])),
    ],
)
def test_real_subgroups_whose_members_gloo_does_not_list(case, verdict):
    assert verdicts(RECORDED / case) == [verdict]


def test_the_world_size_shows_that_the_last_rank_died(tmp_path):
    shutil.copytree(RECORDED / "last_rank_died", tmp_path, dirs_exist_ok=True)
    write_stall(tmp_path, 0, WAITING)
    assert verdicts(tmp_path) == [("no_dump", [3])]
