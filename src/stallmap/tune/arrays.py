"""NumPy arrays and torch tensors, handled as one thing without importing torch."""

import sys
from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stallmap.model.errors import import_extra

Array = NDArray[Any]
BFLOAT16 = np.dtype([("bfloat16", "<i2")])
"""Stands in for the one common tensor type that NumPy lacks."""


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(value: Any) -> Array | None:
    """The value's memory as an array, if it is a dense array or tensor of plain elements."""
    if type(value) is np.ndarray or isinstance(value, np.memmap):
        return None if value.dtype.hasobject else np.asarray(value)
    if not is_tensor(value):
        return None
    torch = sys.modules["torch"]
    try:
        if value.dtype == torch.bfloat16:
            return np.asarray(value.view(torch.int16).numpy(force=True)).view(BFLOAT16)
        return np.asarray(value.numpy(force=True))
    except TypeError:  # sparse, quantised and 8-bit float tensors
        return None


def load_torch() -> Any:
    return sys.modules.get("torch") or import_extra("torch", "torch", "Giving tensors")


def as_tensor(array: Array) -> Any:
    torch = load_torch()
    if array.dtype.names:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def memory_order(array: Array) -> list[int]:
    """The axes, from the one with the longest stride to the one with the shortest."""
    if array.flags.c_contiguous:
        return list(range(array.ndim))
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def raw_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def views(
    shapes: Iterable[Any], dtypes: Iterable[Any], memory: Array, offsets: Iterable[int]
) -> list[Any]:
    view: Any = np.ndarray
    return [*map(view, shapes, dtypes, repeat(memory), offsets)]


def aligned(offset: int) -> int:
    """The next multiple of a cache line."""
    return -(-offset // 64) * 64
