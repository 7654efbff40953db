"""Web pages for a language model: extract the text, tokenise it into windows, embed.

    stallmap tune examples/text.py FOLDER --build shards
    python examples/text.py FOLDER shards

Words are hashed into a fixed random table, so that no model is needed. To use a real tokeniser or
embedding, name its files in the step's `depends_on`. `examples/text.py:make_batched` embeds a
whole batch at once.
"""

import functools
import html
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stallmap import Pipeline

VOCABULARY, WIDTH, WINDOW = 2**14, 128, 256
MARKUP = re.compile(r"<(script|style)\b.*?</\1>|<[^>]*>", re.DOTALL | re.IGNORECASE)
TOKEN = re.compile(r"\w+|[^\w\s]")


def extract(page: bytes) -> str:
    return " ".join(html.unescape(MARKUP.sub(" ", page.decode(errors="replace"))).split())


def tokenise(text: str) -> Iterator[np.ndarray]:
    """A page gives as many windows as it fills; the last is padded with zeros."""
    ids = [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in TOKEN.findall(text.lower())]
    yield from np.array(ids + [0] * (-len(ids) % WINDOW), np.uint16).reshape(-1, WINDOW)


@functools.cache
def table() -> np.ndarray:
    return np.random.default_rng(0).random((VOCABULARY, WIDTH), np.float32) - 0.5


def embed(ids: np.ndarray) -> np.ndarray:
    return table().take(ids, axis=0)


def windows(folder: str) -> Pipeline:
    return (
        Pipeline.from_files(folder, "*.html", "*.htm", "*.txt")
        .step(Path.read_bytes, "read", deterministic=True)
        .step(extract, deterministic=True)
        .step(tokenise, deterministic=True)
    )


def make_pipeline(folder: str) -> Pipeline:
    return windows(folder).step(embed, deterministic=True)


def make_batched(folder: str) -> Pipeline:
    return windows(folder).step(embed, deterministic=True, batched=True)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(f"usage: {sys.argv[0]} FOLDER [SHARDS]")
    pipeline = make_pipeline(sys.argv[1])
    with pipeline.loader(*sys.argv[2:], batch_size=32, shuffle="samples") as loader:
        print(f"{sum(len(batch) for batch in loader):,} windows in one epoch")
