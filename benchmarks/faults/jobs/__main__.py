"""`python -m benchmarks.faults.jobs STEPS JOB...` runs jobs in turn, and prints their step times.

A job is a script's name and the words that it turns on, joined by `+`. Each runs in fresh
processes.
"""

import importlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time

import torch
import torch._dynamo  # optimizers import it; here, the forked jobs share the cost
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

PATIENCE_S = 240


def run_rank(script, on: set[str], steps: int, rank: int, ranks: int, folder: str) -> None:
    signal.alarm(PATIENCE_S)
    torch.manual_seed(0)
    if ranks > 1:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_WORLD_SIZE=str(ranks))
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    ends = []
    register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter()))
    script.train(on, steps, rank)
    if rank == 0:
        print("STEPS", json.dumps(ends), flush=True)
    if ranks > 1:
        dist.barrier()


def main(steps: str, *jobs: str) -> None:
    for job in jobs:
        name, *on = job.split("+")
        script = importlib.import_module(f"benchmarks.faults.jobs.{name}")
        if "trainer" in on:
            importlib.import_module("transformers.trainer")
        ranks = 2 if name == "parallel" else 1
        with tempfile.TemporaryDirectory() as folder:
            started = [
                multiprocessing.get_context("fork").Process(
                    target=run_rank, args=(script, set(on), int(steps), rank, ranks, folder)
                )
                for rank in range(ranks)
            ]
            for process in started:
                process.start()
            for process in started:
                process.join()
        if any(process.exitcode for process in started):
            sys.exit(f"{job} failed")


if __name__ == "__main__":
    main(*sys.argv[1:])
