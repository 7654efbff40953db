"""A script with steps of about 100 ms, a slow loader and a plain optimizer, to paste fixes into."""

import os
import time

import torch
from torch.utils.data import DataLoader

from benchmarks.faults.jobs import parts

torch.set_num_threads(1)
model = parts.mlp(768)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
loader = DataLoader(parts.Images(1000), None)
for x, y in loader:
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x[:128]), y[:128]).backward()
    optimizer.step()
    if "STEP_ENDS" in os.environ:
        with open(os.environ["STEP_ENDS"], "a") as ends:
            ends.write(f"{os.getpid()} {time.monotonic()}\n")
