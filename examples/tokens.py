"""Text for a language model: tokenise into chunks, and take a random window of each.

    stallmap tune examples/tokens.py FOLDER --build shards
    python examples/tokens.py FOLDER shards

`examples/tokens.py:make_batched` cuts a whole batch's windows at once.
"""

import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stallmap import Pipeline

VOCABULARY, CHUNK, WINDOW = 2**16, 320, 256
PLACES = np.arange(WINDOW + 1)


def tokenise(text: bytes) -> Iterator[np.ndarray]:
    """Words are hashed, so that no model is needed. The last chunk is padded with zeros."""
    ids = [1 + zlib.crc32(word) % (VOCABULARY - 1) for word in text.split()]
    yield from np.array(ids + [0] * (-len(ids) % CHUNK), np.uint16).reshape(-1, CHUNK)


def random_window(ids: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The inputs, and the token after each."""
    start = rng.integers(CHUNK - WINDOW)
    window = ids[start : start + WINDOW + 1].astype(np.int64)
    return window[:-1], window[1:]


def random_windows(ids: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    starts = np.arange(0, ids.size, CHUNK) + rng.integers(CHUNK - WINDOW, size=len(ids))
    windows = ids.take(starts[:, None] + PLACES)
    return windows[:, :-1].astype(np.int64), windows[:, 1:].astype(np.int64)


def chunks(folder: str) -> Pipeline:
    return (
        Pipeline.from_files(folder, "*.txt")
        .step(Path.read_bytes, "read", deterministic=True)
        .step(tokenise, deterministic=True)
    )


def make_pipeline(folder: str) -> Pipeline:
    return chunks(folder).step(random_window)


def make_batched(folder: str) -> Pipeline:
    return chunks(folder).step(random_windows, batched=True)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(f"usage: {sys.argv[0]} FOLDER [SHARDS]")
    pipeline = make_pipeline(sys.argv[1])
    with pipeline.loader(*sys.argv[2:], batch_size=32, shuffle="samples") as loader:
        print(f"{sum(len(inputs) for inputs, _ in loader):,} windows in one epoch")
