"""The models, data and bookkeeping that the scripts share. Nothing here waits: it all computes."""

import io
import json
import math
import random
import zlib

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset, IterableDataset

WIDTH, CLASSES, BATCH = 512, 100, 512
VOCABULARY, LONGEST = 2000, 96


def mlp(width: int = WIDTH, layers: int = 6) -> nn.Module:
    hidden = (part for _ in range(layers) for part in (nn.Linear(width, width), nn.ReLU()))
    return nn.Sequential(nn.Linear(WIDTH, width), *hidden, nn.Linear(width, CLASSES))


def layer_scale(depth: int) -> float:
    return sum(math.sin(depth * turn) ** 2 for turn in range(2000)) / 2000


class Scaled(nn.Module):
    """Each layer's share is worked out in Python, in well under a millisecond."""

    def __init__(self, scale=layer_scale) -> None:
        super().__init__()
        self.scale, self.first, self.last = scale, nn.Linear(WIDTH, 64), nn.Linear(64, CLASSES)
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(40))

    def forward(self, x):
        x = self.first(x)
        for depth, layer in enumerate(self.layers):
            x = x + self.scale(depth) * layer(x).relu()
        return self.last(x)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 128)
        layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(128, CLASSES)

    def forward(self, input_ids, attention_mask, labels):
        states = self.layers(self.embed(input_ids), src_key_padding_mask=attention_mask == 0)
        logits = self.head(states[:, 0])
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


def stored_batches(count: int, size: int = BATCH) -> list[tuple[torch.Tensor, torch.Tensor]]:
    few = [(torch.randn(size, WIDTH), torch.randint(CLASSES, (size,))) for _ in range(4)]
    return [few[index % 4] for index in range(count)]


def decode_image(packed: bytes) -> np.ndarray:
    pixels = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(-1, WIDTH)
    return np.median(pixels, axis=0).astype(np.float32) / 255


class Images(Dataset):
    """Each item is a batch. `decoded` stands for a set that was preprocessed ahead of time."""

    def __init__(self, batches: int, *, decoded: bool = False) -> None:
        self.batches, self.decoded = batches, decoded
        self.packed = zlib.compress(np.random.default_rng(0).integers(0, 40, 16 * WIDTH, np.uint8))
        self.ready = stored_batches(1)[0]

    def __len__(self) -> int:
        return self.batches

    def __getitem__(self, index: int):
        if self.decoded:
            return self.ready
        rows = np.stack([decode_image(self.packed) for _ in range(BATCH // 4)])
        return torch.from_numpy(rows).repeat(4, 1), self.ready[1]


class Indexed(Images):
    """Each worker builds an index before its first batch, as with sharded record files."""

    def __init__(self, batches: int) -> None:
        super().__init__(batches, decoded=True)
        self.index = None

    def __getitem__(self, index: int):
        self.index = self.index or {f"record-{n}": n for n in range(400_000)}
        return super().__getitem__(index)


def hash_words(text: str) -> np.ndarray:
    counts = [0.0] * WIDTH
    for word in text.split():
        counts[zlib.crc32(word.encode()) % WIDTH] += 1
    return np.array(counts, np.float32)


class Documents(IterableDataset):
    def __iter__(self):
        text, labels = " ".join(f"word{n}" for n in range(300)), torch.randint(CLASSES, (BATCH,))
        while True:
            yield torch.from_numpy(np.stack([hash_words(text) for _ in range(BATCH)])) / 9, labels


def sentences(count: int, longest: int = LONGEST) -> list[dict]:
    dice = random.Random(0)
    lengths = (dice.randint(longest // 4, longest // 2) for _ in range(count))
    return [{"ids": dice.choices(range(1, VOCABULARY), k=n), "label": n} for n in lengths]


def pad(rows: list[dict], length: int | None = None) -> dict[str, torch.Tensor]:
    length = length or max(len(row["ids"]) for row in rows)
    ids = torch.tensor([row["ids"] + [0] * (length - len(row["ids"])) for row in rows])
    labels = torch.tensor([row["label"] % CLASSES for row in rows])
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}


def pad_token_by_token(rows: list[dict]) -> dict[str, torch.Tensor]:
    ids = torch.zeros(len(rows), max(len(row["ids"]) for row in rows), dtype=torch.long)
    mask, labels = torch.zeros_like(ids), torch.tensor([row["label"] % CLASSES for row in rows])
    for place, row in enumerate(rows):
        for position, token in enumerate(row["ids"]):
            ids[place, position] = token
            mask[place, position] = 1
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def make_batch() -> tuple[torch.Tensor, torch.Tensor]:
    rows = [[random.random() for _ in range(WIDTH)] for _ in range(BATCH)]
    return torch.tensor(rows), torch.randint(CLASSES, (BATCH,))


def log_metrics(logits: torch.Tensor, labels: torch.Tensor) -> float:
    """The mean area under each class's curve."""
    areas = []
    for wanted, scores in enumerate(logits.detach().T.tolist()):
        for _ in range(2):
            ranked = sorted(zip(scores, labels.tolist(), strict=True))
            areas.append(sum(place for place, (_, got) in enumerate(ranked) if got == wanted))
    return sum(areas) / len(areas)


def pair_penalty(logits: torch.Tensor) -> torch.Tensor:
    total = 0
    for row in logits:
        for other in logits:
            total = total + (row - other).pow(2).mean()
    return total / len(logits) ** 2


def penalty_at_once(logits: torch.Tensor) -> torch.Tensor:
    return (logits[:, None] - logits).pow(2).mean()


def dump_weights(model: nn.Module) -> None:
    json.dump(
        {name: p.flatten()[:6000].tolist() for name, p in model.named_parameters()}, io.StringIO()
    )


def evaluate(model: nn.Module, batches) -> float:
    model.eval()
    with torch.no_grad():
        right = sum((model(x).argmax(1) == y).sum().item() for x, y in batches)
    model.train()
    return right


def save_checkpoint(model: nn.Module, average: torch.Tensor, path: str) -> None:
    torch.save({"model": model.state_dict(), "average": average}, path)
