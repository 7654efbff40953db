"""Unmodified PyTorch scripts under `stallmap record`, from start to report."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time

import pytest

import stallmap
from stallmap.model.tables.settings import settings_of

pytest.importorskip("torch")
PATIENCE_S = 240


def steps_by_rank(profile):
    return dict(profile.steps.sort("step").group_by("rank").agg("step").iter_rows())


def test_torchrun_gives_each_rank_the_same_steps_and_a_report(script, start_record, tmp_path):
    path = script(
        """
        torch.distributed.init_process_group("gloo")
        train(9)
        time.sleep(0.2)  # PyTorch can deadlock if it ends while gloo still holds a tensor
        os.write(1, b"done\\n")
        """,
        torch=True,
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    process = start_record("--warmup=3", "--steps=4", *torchrun, path, env=os.environ | loopback)
    out, err = process.communicate(timeout=PATIENCE_S)
    assert (process.returncode, out) == (0, "done\ndone\n"), err
    assert "Report: out/stallmap-report.html" in err
    profile = stallmap.load(tmp_path / "out")
    assert (profile.runs, profile.warnings) == (("out",), ())
    assert steps_by_rank(profile) == {0: [3, 4, 5, 6], 1: [3, 4, 5, 6]}
    assert profile.collectives.filter(op="all_reduce").height == 8
    assert {"cpu_busy", "memory_used", "network_read"} <= set(profile.counters["name"])


def test_ctrl_c_interrupts_the_script_and_keeps_its_steps(script, start_record, tmp_path):
    path = script(
        """
        def each(step):
            if step == 8:
                print("ready", flush=True)
                time.sleep(600)
        try:
            train(100, each)
        finally:
            print("cleaned up")
        """,
        torch=True,
    )
    process = start_record("--no-report", "--", sys.executable, path)
    assert process.stdout.readline() == "ready\n"
    os.killpg(process.pid, signal.SIGINT)
    out, err = process.communicate(timeout=PATIENCE_S)
    assert (process.returncode, out) == (-signal.SIGINT, "cleaned up\n")
    assert err.startswith("Traceback")
    assert err.count("KeyboardInterrupt") == 1
    assert "after 3 of the 20 steps" in err
    assert steps_by_rank(stallmap.load(tmp_path / "out")) == {0: [5, 6, 7]}


def test_every_kind_of_death_keeps_what_it_can(script, tmp_path, capfd):
    path = script(
        """
        import multiprocessing
        import torch._dynamo  # once, and not in each child

        def die(rank, how):
            os.environ.update(RANK=str(rank), WORLD_SIZE="4")
            train(100, lambda step: step == 7 and how())

        def kill(number):
            return lambda: (os.kill(os.getpid(), number), time.sleep(600))

        deaths = [lambda: 1 / 0, lambda: os._exit(9), kill(signal.SIGTERM), kill(signal.SIGKILL)]
        for death in enumerate(deaths):
            child = multiprocessing.get_context("fork").Process(target=die, args=death)
            child.start()
            child.join()
            print(child.exitcode)
        """,
        torch=True,
    )
    recorded = stallmap.record_command([sys.executable, path], tmp_path / "out")
    assert capfd.readouterr().out.split() == ["1", "9", "-15", "-9"]
    assert [trace.name[:5] for trace in recorded.traces] == ["rank0", "rank1", "rank2"]
    assert sorted(warning.partition(", the ")[0] for warning in recorded.warnings) == [
        "on rank 3",
        "on ranks 0, 1 and 2",
    ]
    report = stallmap.build_report(recorded.folder)
    assert steps_by_rank(report.profile) == {rank: [5, 6] for rank in range(4)}
    assert any("died before it could write its trace" in warning for warning in report.warnings)
    report.write_html(tmp_path / "report.html")


FORKED_RANKS = """
import multiprocessing, torch._dynamo
import torch.distributed as dist

def launch(job, ranks):
    def main(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        dist.init_process_group("gloo", f"file://{__file__}.store", rank=rank, world_size=ranks)
        job(rank)
        dist.barrier()
        time.sleep(0.2)

    fork = multiprocessing.get_context("fork")
    for rank in range(ranks):
        fork.Process(target=main, args=(rank,)).start()
"""


def test_a_hung_job_is_left_running_and_its_report_names_the_rank_and_line(
    script, start_record, tmp_path
):
    path = script(
        FORKED_RANKS
        + textwrap.dedent("""
        def fetch(rank, step):
            while (rank, step) == (2, 4) and not os.path.exists("go"):
                time.sleep(0.05)  # stuck
        launch(lambda rank: train(7, lambda step: fetch(rank, step)), 4)
        """),
        torch=True,
    )
    process = start_record(
        "--no-report", "--stall-after=2", "--warmup=2", "--steps=4", "--", sys.executable, path
    )
    assert "The job is left running" in process.stderr.readline()

    def stalls():
        return [json.loads(file.read_text()) for file in (tmp_path / "out").glob("stall.*.json")]

    deadline = time.monotonic() + PATIENCE_S
    while [(own["last_step"], own.get("resumed")) for own in stalls()] != [(3, None)] * 4:
        assert time.monotonic() < deadline
        time.sleep(0.2)
    time.sleep(0.5)  # each dump follows its stack
    top = stallmap.diagnose(tmp_path / "out")[0]
    assert (top.cause, top.ranks, top.severity) == ("never_arrived", (2,), "fatal")
    assert (top.location.file, top.location.function) == (str(path), "fetch")
    assert "# stuck" in "".join(path.read_text().splitlines()[top.location.line - 1 :][:2])
    (tmp_path / "go").touch()
    assert process.wait(PATIENCE_S) == 0
    assert [own.get("resumed") for own in stalls()] == [True] * 4


def test_ddp_and_fsdp_say_how_they_reduce(script, tmp_path):
    path = script(
        FORKED_RANKS
        + textwrap.dedent("""
        from torch.distributed.fsdp import fully_shard
        import contextlib, stallmap

        def run(folder, model, without_reducing):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            with stallmap.recording(folder, warmup=2, steps=2):
                dist.barrier()
                for micro in range(3 * 6):
                    with without_reducing(micro % 3 == 0):
                        model(torch.ones(2, 4)).sum().backward()
                    if micro % 3 == 2:
                        optimizer.step()

        def job(rank):
            ddp = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4), bucket_cap_mb=2)
            run("ddp", ddp, lambda skip: ddp.no_sync() if skip else contextlib.nullcontext())
            fsdp = fully_shard(torch.nn.Linear(4, 4))
            fsdp.set_modules_to_forward_prefetch([fsdp])
            sync = fsdp.set_requires_gradient_sync
            run("fsdp2", fsdp, lambda skip: contextlib.nullcontext(sync(not skip)))
            job.kept = ddp
        launch(job, 2)
        """),
        torch=True,
    )
    subprocess.run([sys.executable, path], cwd=tmp_path, check=True, timeout=PATIENCE_S)
    sharded = {"fsdp_units": 1, "fsdp_forward_prefetch": True}
    for name, own in (("ddp", {"ddp_bucket_bytes": 2 << 20}), ("fsdp2", sharded)):
        profile = stallmap.load(tmp_path / name)
        expected = {"data_parallel": name, "backwards_per_step": 3, "reductions_per_step": 2, **own}
        assert expected.items() <= settings_of(profile.facts, rank=1).items()
        assert (len(profile.runs), profile.warnings) == (1, ())
        assert profile.collectives.height > profile.collectives["bytes"].null_count() == 0


def test_sigterm_ends_a_process_whose_profiler_waits_for_a_device(script, tmp_path):
    path = script(
        """
        torch.autograd.profiler.profile.__exit__ = lambda *_: time.sleep(10 * 240)
        train(100, lambda step: step == 7 and os.kill(os.getpid(), signal.SIGTERM))
        """,
        torch=True,
    )
    recorded = stallmap.record_command([sys.executable, path], tmp_path / "out")
    assert recorded.exit_code == -signal.SIGTERM
    assert "times of 2 steps" in recorded.warnings[0]
