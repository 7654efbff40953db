"""Learns the pitch of noisy tones, more slowly than it should. It needs torch, and no GPU."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

PITCHES, WIDTH, BATCH, STEPS = 2000, 256, 128, 300
TIME = np.linspace(0, 2 * np.pi, 6000, endpoint=False)


class Tones:
    def __len__(self) -> int:
        return STEPS * BATCH

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return make_spectrum(index), index % PITCHES


def make_spectrum(index: int) -> np.ndarray:
    noise = np.random.default_rng(index).uniform(-1, 1, len(TIME))
    wave = np.sin(TIME * (1 + index % PITCHES)) + noise
    return np.abs(np.fft.rfft(wave, norm="ortho")[1 : 1 + PITCHES]).astype(np.float32)


def log_metrics(step: int, logits: torch.Tensor, labels: torch.Tensor) -> None:
    hits = 0
    for scores, label in zip(logits.tolist(), labels.tolist(), strict=True):
        hits += label in sorted(range(PITCHES), key=lambda pitch: -scores[pitch])[:5]
    print(f"step {step}: top-5 accuracy {hits / BATCH:.0%}")


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(PITCHES, WIDTH), nn.ReLU(), nn.Linear(WIDTH, PITCHES))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    loader = DataLoader(Tones(), batch_size=BATCH, shuffle=True)
    for step, (spectra, labels) in enumerate(loader):
        optimizer.zero_grad()
        logits = model(spectra)
        nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        log_metrics(step, logits.detach(), labels)


if __name__ == "__main__":
    main()
