"""Wrote the files beside it: a real training loop whose batch doubles at step 400.

It evaluates every 100 steps. Run it with tqdm and tensorboard installed, and keep standard error.
"""

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 512))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
with SummaryWriter(".") as writer:
    for step in tqdm(range(1, 801), mininterval=0.5):
        batch = torch.randn(1024 if step >= 400 else 512, 512)
        loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        writer.add_scalar("train/loss", loss.item(), step)
        if step % 100 == 0:
            with torch.no_grad():
                batches = tqdm(torch.randn(16, 4096, 512), leave=False, mininterval=1)
                losses = [(model(batch) - batch).square().mean().item() for batch in batches]
            writer.add_scalar("eval/loss", sum(losses) / len(losses), step)
