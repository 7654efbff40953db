"""A hand-written loop in one process."""

import functools
import gc
import itertools
import tempfile

import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from benchmarks.faults.jobs import parts


def batches(on: set[str], steps: int):
    workers = int("workers" in on)
    if "images" in on:
        return DataLoader(parts.Images(steps), None, num_workers=workers)
    if "documents" in on:
        return DataLoader(parts.Documents(), None, num_workers=1) if workers else parts.Documents()
    if "short-epochs" in on:
        return DataLoader(parts.Indexed(5), None, num_workers=1, persistent_workers="persist" in on)
    if "varying" in on:
        return [
            (x[: 256 + n], y[: 256 + n]) for n, (x, y) in enumerate(parts.stored_batches(steps))
        ]
    return parts.stored_batches(steps, 32 if "deep" in on else parts.BATCH)


def build(on: set[str]) -> torch.nn.Module:
    if "scaled" in on:
        return (
            parts.Scaled(functools.cache(parts.layer_scale)) if "cached" in on else parts.Scaled()
        )
    model = parts.mlp(96, 150) if "deep" in on else parts.mlp()
    if "compile" in on:
        torch._dynamo.config.recompile_limit = 1000
        return torch.compile(model, backend="aot_eager", dynamic="dynamic" in on)
    return model


def train(on: set[str], steps: int, rank: int) -> None:
    torch.set_num_threads(8 if "threads" in on else 1)
    torch.autograd.set_detect_anomaly("anomaly" in on)
    model, data = build(on), batches(on, steps)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused="unfused" not in on or None)
    held_out = parts.stored_batches(8)
    average = torch.ones(30_000_000 if "checkpoint" in on else 1)
    index = [{"id": [n]} for n in range(600_000 if "heap" in on else 0)]
    gc.collect()
    if "heap" not in on or "freeze" in on:
        gc.freeze()
    rarely, step = 10 if "rarely" in on else 1, 0
    with tempfile.NamedTemporaryFile() as file:
        while step < steps:
            for x, y in itertools.islice(data, steps - step) if "documents" in on else data:
                if "made-in-loop" in on:
                    x, y = parts.make_batch()
                optimizer.zero_grad()
                logits = model(x)
                loss = cross_entropy(logits, y)
                if "pairs" in on:
                    penalty = parts.penalty_at_once if "at-once" in on else parts.pair_penalty
                    loss = loss + penalty(logits[:32])
                loss.backward()
                optimizer.step()
                step += 1
                if "metrics" in on and step % rarely == 0:
                    parts.log_metrics(logits, y)
                if "logging" in on and step % rarely == 0:
                    parts.dump_weights(model)
                if step % (5 * rarely) == 2:
                    interrupt(on, model, held_out, average, file.name)
    del index


def interrupt(on, model, held_out, average, path) -> None:
    if "evaluation" in on:
        parts.evaluate(model, held_out)
    if "checkpoint" in on:
        parts.save_checkpoint(model, average, path)
    if "heap" in on:
        gc.collect()
