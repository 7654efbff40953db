"""Two ranks, under DDP or FSDP2."""

import gc
from contextlib import nullcontext

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.faults.jobs import parts

MICRO_BATCHES = 4


def batches(on: set[str], count: int, rank: int):
    size = 16 if "accumulate" in on else parts.BATCH
    if "big-batch" in on:
        size += (2 * rank - 1) * size // 2
    x, y = parts.stored_batches(1, 2 * parts.BATCH)[0]
    if "uneven" in on:
        sizes = (size + (size * 3 // 5) * (-1) ** (step + rank) for step in range(count))
        return [(x[:rows], y[:rows]) for rows in sizes]
    return DataLoader(Rows(x, y, count * size), size, collate_fn=tuple)


class Rows(TensorDataset):
    def __init__(self, x, y, length: int) -> None:
        super().__init__(x, y)
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitems__(self, indices):
        return [tensor[: len(indices)] for tensor in self.tensors]


def train(on: set[str], steps: int, rank: int) -> None:
    torch.set_num_threads(2 if "threads" in on else 1)
    model = parts.mlp()
    if "fsdp" in on:
        mesh = init_device_mesh("cpu", (2,))
        for part in (*model[1::4], model):
            fully_shard(part, mesh=mesh, reshard_after_forward=False)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    micro = MICRO_BATCHES if "accumulate" in on else 1
    gc.freeze()
    for count, (x, y) in enumerate(batches(on, steps * micro, rank), 1):
        quiet = "no-sync" in on and count % micro != 0
        if "fsdp" in on:
            model.set_requires_gradient_sync(not quiet)
        with model.no_sync() if quiet and "fsdp" not in on else nullcontext():
            logits = model(x)
            loss = cross_entropy(logits, y)
            if "pairs" in on and rank == 1:
                penalty = parts.penalty_at_once if "at-once" in on else parts.pair_penalty
                loss = loss + penalty(logits[:32])
            loss.backward()
        if count % micro == 0:
            optimizer.step()
            optimizer.zero_grad()
        if "metrics" in on and rank == 0 and count % (10 if "rarely" in on else 1) == 0:
            parts.log_metrics(logits, y)
