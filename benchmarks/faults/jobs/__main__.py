"""`python -m benchmarks.faults.jobs STEPS JOB` runs a job.

A job is a script's name and the words that it turns on, joined by `+`.
"""

import importlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time

import torch
import torch._dynamo  # optimizers import it; here, the ranks share the cost
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

PATIENCE_S = 600


def run_rank(script, on: set[str], steps: int, rank: int, ranks: int, folder: str) -> None:
    signal.alarm(PATIENCE_S)
    torch.manual_seed(0)
    if ranks > 1:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_WORLD_SIZE=str(ranks))
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    if rank == 0 and "STEP_ENDS" in os.environ:
        ends = os.open(os.environ["STEP_ENDS"], os.O_WRONLY | os.O_APPEND)
        register_optimizer_step_post_hook(
            lambda *_: os.write(ends, f"{os.getpid()} {time.monotonic()}\n".encode())
        )
    script.train(on, steps, rank)
    if ranks > 1:
        dist.barrier()


def main(steps: str, job: str) -> None:
    name, *on = job.split("+")
    script = importlib.import_module(f"benchmarks.faults.jobs.{name}")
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
