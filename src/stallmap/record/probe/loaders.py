"""The DataLoaders that feed the job, and the form of their batches. No value in one is kept."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch

from .patches import Patches

if TYPE_CHECKING:
    from .patches import Observation

_MOST_LEAVES = 64
_DEEPEST = 3


class Loaders:
    def __init__(self, step: Callable[[], int]) -> None:
        self._step = step
        self._fed: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        """For each loader and step, a digest of each batch's shapes."""
        self._padding: dict[str, tuple[int, int]] = defaultdict(lambda: (0, 0))

    def attach(self, patches: Patches) -> None:
        patches.observe("torch.utils.data.dataloader:_BaseDataLoaderIter.__next__", self._next)

    def shapes(self) -> dict[int, int]:
        """For each step, a digest of the shapes that the main loader gave."""
        main: dict[int, set[int]] = max(self._fed.values(), key=len, default={})
        return {step: hash(frozenset(batches)) for step, batches in main.items()}

    def batches_vary(self) -> bool:
        """One odd batch may end an epoch."""
        return len(set(self.shapes().values())) > 2

    def settings(self) -> dict[str, object]:
        if not self._fed:
            return {}
        loaders = sorted(self._fed, key=lambda loader: -len(self._fed[loader]))
        padded, total = self._padding[loaders[0]]
        return {
            **{f"loader_{name}": value for name, value in json.loads(loaders[0]).items()},
            "loaders": f"[{', '.join(loaders)}]",
            "padding_share": round(padded / total, 4) if total else None,
        }

    def _next(self, iterator: Any) -> Observation:
        batch = yield
        loader, step = json.dumps(_arguments(iterator)), self._step()
        tensors = list(_tensors(batch))
        self._fed[loader][step].add(hash(tuple(tuple(tensor.shape) for _, tensor in tensors)))
        for name, tensor in tensors:
            if (padded := _padded(name, tensor)) is not None:
                before = self._padding[loader]
                self._padding[loader] = before[0] + padded, before[1] + tensor.numel()


def _arguments(iterator: Any) -> dict[str, object]:
    batches = iterator._index_sampler
    sampler = getattr(batches, "sampler", batches)
    workers = getattr(iterator, "_workers", None)
    size = getattr(batches, "batch_size", None)
    collate = iterator._collate_fn
    # Another sampler's length may be costly to ask for, or not exist.
    counted = all(
        type(own).__module__.startswith("torch.") and hasattr(own, "__len__")
        for own in (batches, sampler)
    )
    return {
        "dataset": type(iterator._dataset).__name__,
        "iterable": isinstance(iterator._dataset, torch.utils.data.IterableDataset),
        "batch_size": size if isinstance(size, int) else None,
        "batches": len(batches) if counted else None,
        "num_workers": iterator._num_workers,
        "persistent_workers": bool(iterator._persistent_workers),
        "prefetch_factor": getattr(iterator, "_prefetch_factor", None),
        "pin_memory": bool(iterator._pin_memory),
        "drop_last": bool(iterator._drop_last),
        "sampler": type(sampler).__name__,
        "collate_fn": str(getattr(collate, "__name__", type(collate).__name__)),
        "start_method": _start_method(workers[0]) if workers else None,
    }


def _start_method(worker: Any) -> str | None:
    return getattr(getattr(worker, "_popen", None), "method", None)


def _tensors(batch: object, name: object = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(batch, torch.Tensor):
        if not batch.is_nested:
            yield str(name), batch
    elif depth < _DEEPEST and isinstance(batch, Mapping):
        for key, _ in zip(batch, range(_MOST_LEAVES)):  # noqa: B905
            yield from _tensors(batch[key], key, depth + 1)
    elif depth < _DEEPEST and isinstance(batch, (list, tuple)):
        for part in batch[:_MOST_LEAVES]:
            yield from _tensors(part, name, depth + 1)


def _padded(name: str, mask: Any) -> int | None:
    """Reading a mask on a device would make the host wait, so only those on the host count."""
    marks_tokens, marks_padding = name.endswith("attention_mask"), name.endswith("key_padding_mask")
    if not (marks_tokens or marks_padding) or mask.ndim != 2 or mask.device.type != "cpu":
        return None
    if marks_tokens and mask.is_floating_point() and mask.numel() and mask.min() < 0:
        return None  # it is added to the scores, and zero means the opposite
    marked = int(mask.count_nonzero())
    return marked if marks_padding else mask.numel() - marked
