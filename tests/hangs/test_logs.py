"""Timeouts in logs: silence is evidence only where everything else was heard."""

import shutil

import stallmap
from stallmap.io.search import lines_with
from stallmap.io.source import Source
from tests.hangs.test_dumps import RECORDED, diagnose, verdicts


def timeout(rank, seq=90, op="ALLREDUCE", size=64, local=None, group="0(default_pg)", hour=10):
    local = rank if local is None else local
    start = f"[rank{rank}]:[E301 {hour}:00:00.123456789 ProcessGroupNCCL.cpp:600]"
    return (
        f"{start} [Rank {local}] Watchdog caught collective operation timeout: WorkNCCL("
        f"SeqNum={seq}, OpType={op}, NumelIn={size}, NumelOut={size}, Timeout(ms)=600000) ran for "
        f"600012 milliseconds before timing out.\n"
        f"{start} [PG ID 1 PG GUID {group} Rank {local}]  failure detected by watchdog at work "
        f"sequence id: {seq} PG status: last enqueued work: {seq}, last completed work: {seq - 1}\n"
    )


def log(folder, *parts, name="job.log"):
    folder.mkdir(exist_ok=True, parents=True)
    (folder / name).write_text("".join(parts))
    return folder


def test_the_silent_rank_is_named_with_its_last_error(fixtures):
    [finding] = diagnose(fixtures / "watchdog_log" / "nccl" / "job.log")
    assert (finding.cause, finding.rank) == ("never_arrived", 2)
    assert "The log of rank 2 says: OSError: [Errno 116] Stale file handle" in finding.evidence


def test_gloo_timeouts_count_too(fixtures):
    [finding] = diagnose(fixtures / "watchdog_log" / "gloo.txt")
    assert (finding.cause, finding.rank, "silence" in finding.caveat) == ("never_arrived", 1, True)


def test_a_filtered_log_decides_nothing(tmp_path):
    log(tmp_path, "+ torchrun --nproc_per_node=2 --local-ranks-filter 0 train.py\n", timeout(0))
    [finding] = diagnose(tmp_path)
    assert (finding.cause, "stallmap record" in finding.advice) == ("undecidable", True)


def test_one_hosts_log_does_not_accuse_the_other_host(tmp_path):
    assert verdicts(log(tmp_path, *map(timeout, range(4, 8)))) == [("undecidable", [])]


def test_the_launcher_tells_of_a_last_rank_that_is_silent(tmp_path):
    log(tmp_path, *map(timeout, range(3)), "  rank      : 3 (local_rank: 3)\n")
    assert verdicts(tmp_path) == [("never_arrived", [3])]


def test_a_rank_that_waits_elsewhere_is_a_victim(tmp_path):
    data = [timeout(rank, local=rank // 2, group="5(dp)") for rank in (1, 3, 7)]
    assert verdicts(log(tmp_path, *data, *map(timeout, (0, 2, 4, 6)))) == [("never_arrived", [5])]


def test_the_minority_call_is_at_fault(tmp_path):
    log(tmp_path, timeout(0, op="BROADCAST"), timeout(1), timeout(2))
    assert verdicts(tmp_path) == [("op_mismatch", [0])]


def test_a_rank_that_holds_what_the_others_finished(tmp_path):
    assert verdicts(log(tmp_path, timeout(0, 91), timeout(1, 90), timeout(2, 91))) == [
        ("gpu_fault", [1])
    ]


def test_the_desync_report_is_believed(tmp_path):
    report = (
        "\t     [1, 2] finished collective #89, but didn't join collective #90 (count from 1)\n"
    )
    log(tmp_path, "world_size=4\n", timeout(0), report)
    assert verdicts(tmp_path) == [("never_arrived", [1, 2])]


def test_an_old_release_after_a_progress_bar(tmp_path):
    old = (
        " 40%|####  | 4/10\r[E ProcessGroupNCCL.cpp:828] [Rank {}] Watchdog caught collective "
        "operation timeout: WorkNCCL(SeqNum=7, OpType=ALLGATHER, Timeout(ms)=1800000) ran for "
        "1800500 milliseconds before timing out.\n"
    )
    assert verdicts(log(tmp_path, *map(old.format, (0, 2, 3)))) == [("never_arrived", [1])]


def test_each_hang_of_a_restarted_job_has_its_own_culprit(tmp_path):
    log(tmp_path, *map(timeout, (0, 2, 3)), *(timeout(rank, 500, hour=14) for rank in (0, 1, 3)))
    assert verdicts(tmp_path) == [("never_arrived", [1]), ("never_arrived", [2])]


def test_a_folder_for_each_rank_is_one_job(tmp_path):
    for rank in (0, 1, 3):
        log(tmp_path / str(rank), timeout(rank))
    assert verdicts(tmp_path) == [("never_arrived", [2])]


def test_dumps_overrule_the_log_beside_them(tmp_path):
    shutil.copytree(RECORDED / "wrong_size", tmp_path, dirs_exist_ok=True)
    log(tmp_path, *map(timeout, (1, 2, 3)))
    assert verdicts(tmp_path) == [("size_mismatch", [1])]
    assert len(stallmap.load(tmp_path).runs) == 1


def test_a_line_is_found_once_wherever_a_block_ends(tmp_path):
    for shift in range(0, 24, 3):
        log(tmp_path, "x\n" * (2**19 - 10), " " * shift, "before NEEDLE after\n", "y\n" * 2**19)
        found = lines_with(Source.of(tmp_path / "job.log"), [b"NEEDLE", b"after"])
        assert [line.strip() for line in found] == ["before NEEDLE after"]


def test_groups_that_share_a_printed_name_are_not_mixed(tmp_path):
    first = [timeout(rank, 90, group="1") for rank in (0, 1)]
    second = [timeout(rank, 95, size=8, local=rank - 2, group="1") for rank in (2, 3)]
    assert verdicts(log(tmp_path, *first, *second)) == [("undecidable", [])]


def test_peers_that_lose_a_rank_that_crashed(tmp_path):
    lost = "[rank{}]: RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer\n"
    log(tmp_path, "[rank2]: KeyError: 'label'\n", *map(lost.format, (1, 3)))
    assert verdicts(tmp_path) == [("never_arrived", [2])]
