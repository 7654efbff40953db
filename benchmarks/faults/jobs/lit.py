"""Training under Lightning."""

import gc

import lightning
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from benchmarks.faults.jobs import parts


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = parts.mlp()

    def training_step(self, batch, index):
        return cross_entropy(self.model(batch[0]), batch[1])

    def validation_step(self, batch, index):
        return cross_entropy(self.model(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-4, fused=True)


def train(on: set[str], steps: int, rank: int) -> None:
    torch.set_num_threads(1)
    images = parts.Images(max(steps, 50), decoded="images" not in on)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_steps=steps,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        limit_val_batches=8 * ("evaluation" in on),
        val_check_interval=50 if "rarely" in on else 5,
    )
    gc.freeze()
    loader = DataLoader(images, None, num_workers=int("workers" in on))
    trainer.fit(Classifier(), loader, DataLoader(parts.Images(8, decoded=True), None))
