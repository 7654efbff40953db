"""One training under each of several stacks: `jobs.py NAME STEPS`.

The last line of rank 0's output holds its step times, its last loss and its peak memory.
"""

import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

BATCH, LENGTH, WIDTH, WORDS = 8, 96, 128, 1000
_MATRIX = np.ones((256, 256), np.float32)
starts: list[float] = []
ends: list[float] = []


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = torch.nn.Embedding(WORDS, WIDTH)
        self.layers = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
            for _ in range(2)
        )
        self.head = torch.nn.Linear(WIDTH, 2)

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        hidden = self.words(tokens)
        for layer in self.layers:
            hidden = layer(hidden)
        return torch.nn.functional.cross_entropy(self.head(hidden.mean(1)), labels)


def batches(steps: int, size: int = BATCH, length: int = LENGTH) -> DataLoader:
    rows = steps * size
    data = TensorDataset(torch.randint(WORDS, (rows, length)), torch.randint(2, (rows,)))
    return DataLoader(data, batch_size=size)


def tick() -> None:
    """Between steps, time a fixed piece of work that no profiler sees."""
    ends.append(time.perf_counter())
    for _ in range(4 * (sys.argv[1] != "tiny")):
        _MATRIX @ _MATRIX
    starts.append(time.perf_counter())


def loop(model: Any, loader: Iterable[Any], optimizer: Any = None, backward: Any = None) -> float:
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    for batch in loader:
        tick()
        loss = model(*batch)
        (backward or torch.Tensor.backward)(loss)
        optimizer.step()
        optimizer.zero_grad()
    return loss.item()


def plain(steps: int) -> float:
    return loop(Classifier(), batches(steps))


def tiny(steps: int) -> float:
    """Steps that are almost nothing, so that a fixed cost shows."""
    model = torch.nn.Bilinear(1, 1, 1)
    return loop(model, DataLoader([(torch.ones(1), torch.ones(1))] * steps))


def compiled(steps: int) -> float:
    return loop(torch.compile(Classifier(), backend="aot_eager"), batches(steps))


def ddp(steps: int) -> float:
    torch.distributed.init_process_group("gloo")
    return loop(torch.nn.parallel.DistributedDataParallel(Classifier()), batches(steps))


def fsdp2(steps: int) -> float:
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo")
    model = Classifier()
    for module in (*model.layers, model):
        fully_shard(module)
    return loop(model, batches(steps))


def accelerate(steps: int) -> float:
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), Classifier()
    optimizer = torch.optim.AdamW(model.parameters())
    model, optimizer, loader = accelerator.prepare(model, optimizer, batches(steps))
    return loop(model, loader, optimizer, accelerator.backward)


def deepspeed(steps: int) -> float:
    os.environ.update(DS_ACCELERATOR="cpu", TORCHDYNAMO_DISABLE="1")
    torch.distributed.init_process_group("gloo")
    import deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # it would need a compiler
    model = Classifier()
    groups = [{"params": [p for p in model.parameters() if p.ndim == n]} for n in (1, 2)]
    zero = {"stage": 2, "reduce_bucket_size": 10**6}
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(groups),
        dist_init_required=False,
        config={"train_micro_batch_size_per_gpu": BATCH, "zero_optimization": zero},
    )
    return loop(engine, batches(steps), engine, engine.backward)


def lightning(steps: int) -> float:
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = Classifier()

        def training_step(self, batch: Any) -> torch.Tensor:
            tick()
            loss = self.model(*batch)
            self.loss = loss.item()
            return loss

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters())

    module = Module()
    trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(module, batches(steps))
    return module.loss


def trainer(steps: int) -> float:
    """On this model the profiler fragments glibc's heap the most."""
    import transformers

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_: object, **__: object) -> None:
            tick()

    config = transformers.BertConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=4 * WIDTH,
    )
    mask = (torch.arange(128) < 40).long()
    rows = [
        {"input_ids": tokens, "attention_mask": mask, "labels": label}
        for tokens, label in batches(steps, 16, 128).dataset
    ]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=16,
            num_train_epochs=1,
            save_strategy="no",
            report_to="none",
            use_cpu=True,
        )
        model = transformers.BertForSequenceClassification(config)
        run = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Clock()])
        return run.train().training_loss


def main(name: str, steps: str) -> None:
    job: Callable[[int], float] = globals()[name]
    torch.set_num_threads(1)
    torch.manual_seed(0)
    loss = job(int(steps))
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    if os.environ.get("RANK", "0") == "0":
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print("\n" + json.dumps({"starts": starts, "ends": ends, "loss": loss, "peak": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
