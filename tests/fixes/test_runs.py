"""Fixes take effect in real scripts, and a run leaves nothing behind."""

import importlib
import json
import os
import socket
import sys

import numpy as np
import psutil
import pytest

from stallmap.record.probe.trial import fixes
from stallmap.record.probe.trial.fixes import Job

SLOPPY = {
    "torch_version": "2.13.0",
    "allowed_cores": 2.0,
    "intra_op_threads": 3,
    "loader_dataset": "TensorDataset",
    "loader_num_workers": 0,
    "optimizer": "AdamW",
    "optimizer_implementation": "for_loop",
    "optimizer_count": 1,
    "parameter_dtype": "float32",
    "parameter_device": "cpu",
    "anomaly_mode": True,
}


def proposed(settings, causes=(), operators=(), modules=fixes.EXACT, **changes):
    job = Job(settings, frozenset(causes), frozenset(operators), 0.3, 0.1, (1, 1), 1)
    return [
        own._replace(fix=name)
        for name in modules
        for own in importlib.import_module(f"{fixes.__name__}.{name}").propose(
            job._replace(**changes)
        )
    ]


def orders(proposals):
    return [(own.fix, dict(own.options)) for own in proposals]


def names(*arguments, **options):
    return [own.name for own in proposed(*arguments, **options)]


def test_a_job_with_every_fix_in_place_gets_none():
    tuned = SLOPPY | {
        "intra_op_threads": 1,
        "loader_num_workers": 4,
        "loader_persistent_workers": True,
        "optimizer_implementation": "fused",
        "anomaly_mode": False,
        "gc_frozen": True,
        "data_parallel": "ddp",
        "backwards_per_step": 4,
        "reductions_per_step": 1,
        "ddp_gradient_as_bucket_view": True,
    }
    assert names(tuned, ["garbage_collection", "worker_restart"], input_share=0.01) == []


def test_fixes_fit_the_library_and_the_data():
    def code(module, **settings):
        return [own.code for own in proposed(SLOPPY | settings, modules=[module], workers=(4, 3))]

    assert code("workers") == [
        f"DataLoader(..., num_workers={count}, persistent_workers=True)" for count in (3, 4)
    ]
    assert code("workers", loader_iterable=True, framework="trainer") == [
        "TrainingArguments(..., dataloader_num_workers=1, dataloader_persistent_workers=True)"
    ]
    assert code("optimizer", torch_version="2.1.2") == ["torch.optim.AdamW(..., foreach=True)"]
    assert code("optimizer", optimizer="RMSprop", optimizer_implementation="foreach") == []
    accumulating = {"backwards_per_step": 4, "reductions_per_step": 4, "data_parallel": "fsdp2"}
    assert "set_requires_gradient_sync" in code("no_sync", **accumulating)[0]
    assert code("no_sync", **accumulating, optimizer_count=2) == []


def test_fixes_for_a_gpu_are_proposed_only_on_one_and_marked():
    def marked(device):
        settings = SLOPPY | {"parameter_device": device, "loader_pin_memory": False}
        every = proposed(settings, [], ["aten::convolution"], fixes.EXACT + fixes.BOLD)
        return {own.name for own in every if own.needs_gpu}

    assert (marked("cpu"), marked("cuda")) == (set(), {"pin_memory", "cudnn.benchmark", "TF32"})


ONE_PROCESS = """
    import gc, json, torch
    from torch.nn.utils import clip_grad_norm_
    from torch.utils.data import DataLoader, TensorDataset

    torch.set_num_threads(3)
    torch.autograd.set_detect_anomaly(True)
    torch.backends.cudnn.benchmark = False
    torch.compile = lambda code: lambda x: compiled.append(1) or code(x)
    compiled, types = [], []
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten())
    model[0].register_forward_hook(lambda _, __, out: types.append(str(out.dtype)))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    loader, other = DataLoader(TensorDataset(torch.ones(99, 3, 4, 4)), 2), DataLoader([1])
    for (x,) in loader:
        model(x).square().mean().backward()
        with torch.profiler.profile() as clipping:
            clip_grad_norm_(model.parameters(), 1, foreach=False)
        optimizer.step()
        print("STATE", json.dumps({
            "workers": [loader.num_workers, loader.persistent_workers, other.num_workers],
            "fused": optimizer.defaults["fused"],
            "clips_at_once": any(e.name == "aten::_foreach_norm" for e in clipping.events()),
            "threads": torch.get_num_threads(),
            "anomaly": torch.is_anomaly_enabled(),
            "frozen": gc.get_freeze_count() > 10_000,
            "autotuned": torch.backends.cudnn.benchmark,
            "precision": [torch.get_float32_matmul_precision(), types[-1]],
            "channels_last": model[0].weight.is_contiguous(memory_format=torch.channels_last),
            "compiled": bool(compiled),
        }))
"""


def test_each_fix_takes_effect_in_a_script_that_chose_otherwise(script, run_briefly):
    operators = ["stallmap::clip_grad", "aten::linalg_vector_norm", "aten::conv2d"]
    chosen = proposed(SLOPPY, ["garbage_collection"], operators, fixes.EXACT + fixes.BOLD)
    of_a_gpu = [("tf32", {}), ("cudnn_benchmark", {})]
    run, printed = run_briefly(script(ONE_PROCESS), steps=2, fixes=orders(chosen) + of_a_gpu)
    assert run.failure is None
    states = [line[5:] for line in printed.splitlines() if line.startswith("STATE")]
    assert len(states) == 3
    assert json.loads(states[-1]) == {
        "workers": [1, True, 0],
        "fused": True,
        "clips_at_once": True,
        "threads": 1,
        "anomaly": False,
        "frozen": True,
        "autotuned": True,
        "precision": ["high", "torch.bfloat16"],
        "channels_last": True,
        "compiled": True,
    }


TWO_RANKS = """
    import os, signal, subprocess, torch
    from multiprocessing import shared_memory
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
    from torch.utils.data import DataLoader

    torch.distributed.init_process_group("gloo")
    signal.signal(signal.SIGTERM, lambda *_: print("SAVED"))
    memory = shared_memory.SharedMemory(create=True, size=10)
    orphan = subprocess.check_output("setsid sleep 600 >/dev/null & echo $!", shell=True, text=True)
    os.write(1, f"LEFT {memory.name} {os.getpid()} {orphan}".encode())
    model = torch.nn.Linear(4, 4)
    ddp = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    os.write(1, f"DDP {ddp.gradient_as_bucket_view} {ddp.find_unused_parameters}\\n".encode())
    counted = lambda _, bucket: os.write(1, b"REDUCE\\n") and allreduce_hook(None, bucket)
    ddp.register_comm_hook(None, counted)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    try:
        for count, x in enumerate(DataLoader(torch.randn(900, 4), 3, num_workers=1), 1):
            ddp(x).square().mean().backward()
            if count % 3 == 0:
                optimizer.step()
                optimizer.zero_grad()
    finally:
        print("SAVED")
"""


def test_ranks_stop_in_step_under_torchrun_and_leave_nothing(script, run_briefly):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *place]
    command = [*launcher, script(TWO_RANKS)[-1]]
    ddp = {
        "data_parallel": "ddp",
        "backwards_per_step": 3,
        "reductions_per_step": 3,
        "optimizer_count": 1,
        "ddp_gradient_as_bucket_view": False,
        "ddp_find_unused_parameters": True,
    }
    plain, before = run_briefly(command)
    fixed, after = run_briefly(command, fixes=orders(proposed(ddp)))

    assert [(own.rank, len(own.ends_ns)) for own in fixed.ranks] == [(0, 10), (1, 10)]
    assert (before.count("REDUCE"), after.count("REDUCE")) == (60, 20)
    assert ("DDP False True" in before, "DDP True False" in after) == (True, True)
    assert fixed.ranks[0].losses == pytest.approx(plain.ranks[0].losses, rel=1e-4)
    assert np.ptp(plain.ranks[0].losses) > 0.1
    assert "SAVED" not in before + after
    left = [line.split()[1:] for line in after.splitlines() if line.startswith("LEFT")]
    assert len(left) == 2
    for memory, *pids in left:
        assert not os.path.exists(f"/dev/shm/{memory}")
        alive = [psutil.Process(pid) for pid in map(int, pids) if psutil.pid_exists(pid)]
        assert {process.status() for process in alive} <= {psutil.STATUS_ZOMBIE}


@pytest.mark.parametrize(
    ("body", "kind", "cause"),
    [
        ("raise ValueError('bad batch')", "crashed", "ValueError: bad batch"),
        ("import sys; sys.exit('no data')", "crashed", "it ended with code 1: no data"),
        ("bytearray(1 << 60)", "out_of_memory", "MemoryError"),
        ("import os; os.kill(os.getpid(), 9)", "out_of_memory", "it ended with signal 9"),
    ],
)
def test_a_failure_is_told_with_its_cause(body, kind, cause, script, run_briefly):
    run, _ = run_briefly(script(body))
    assert (run.failure.kind, run.failure.cause) == (kind, cause)


def test_a_run_that_hangs_is_ended(script, run_briefly):
    run, _ = run_briefly(script("import signal; signal.pause()"), limit_s=0.3)
    assert run.failure.kind == "timed_out"
