"""The tuned split, in the plain forms that other loaders take."""

from pathlib import Path
from typing import Any

import numpy as np

from stallmap.tune.pipeline import Pipeline
from stallmap.tune.search.peer import Work
from stallmap.tune.shards.store import Shards, Store

BATCH = 32


class Ragged:
    """Arrays that differ in length, end to end in one."""

    def __init__(self, values: np.ndarray, lengths: list[int]) -> None:
        self._values, self._edges = values, np.cumsum([0, *lengths]).tolist()

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self._values[self._edges[index] : self._edges[index + 1]]


def _mapped(samples: list[np.ndarray], file: Path) -> Any:
    """As a plain array, which is quicker to index than a `numpy.memmap`."""
    ragged = len({sample.shape for sample in samples}) > 1
    np.save(file, np.concatenate(samples) if ragged else np.stack(samples))
    values = np.asarray(np.load(file, mmap_mode="r"))
    file.unlink()
    return Ragged(values, [*map(len, samples)]) if ragged else values


def works(pipeline: Pipeline, folder: Path) -> dict[str, Work]:
    recipe = pipeline._recipe
    shards = Shards.open(folder, recipe)
    store, rest = Store(shards), recipe.steps[shards.split :]
    samples = [store.sample(at)[1] for at in range(shards.records)]
    mapped = _mapped(samples, folder.with_suffix(".npy"))
    return {"a list": Work(samples, rest), "a memory map": Work(mapped, rest)}
