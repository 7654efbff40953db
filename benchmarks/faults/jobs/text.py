"""A small Transformer, in a hand-written loop or under Hugging Face's Trainer."""

import gc
import tempfile
from functools import partial

import torch
from torch.utils.data import DataLoader

from benchmarks.faults.jobs import parts

BATCH = 32


def train(on: set[str], steps: int, rank: int) -> None:
    torch.set_num_threads(1)
    model, rows = parts.Encoder(), parts.sentences(BATCH * steps)
    collate = partial(parts.pad, length=parts.LONGEST if "max-length" in on else None)
    if "by-token" in on:
        collate = parts.pad_token_by_token
    if "by-length" in on:
        rows.sort(key=lambda row: len(row["ids"]))
        chunks = [rows[BATCH * (7 * n % steps) :][:BATCH] for n in range(steps)]
        rows = [row for chunk in chunks for row in chunk]
    gc.freeze()
    if "trainer" in on:
        with_trainer(on, model, rows, collate)
        return
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    for batch in DataLoader(rows, BATCH, collate_fn=collate):
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()


def with_trainer(on, model, rows, collate) -> None:
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Weights(TrainerCallback):
        def on_step_end(self, args, state, control, **others):
            if "logging" in on and state.global_step % (10 if "rarely" in on else 1) == 0:
                parts.dump_weights(model)

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=BATCH,
            num_train_epochs=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            remove_unused_columns=False,
            use_cpu=True,
            dataloader_num_workers=int("workers" in on),
        )
        Trainer(model, arguments, collate, rows, callbacks=[Weights()]).train()
